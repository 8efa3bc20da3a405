"""Triton's kernels, with a card's own tiles and specialisations, translated to C and run on the streams.

A dry run builds each for the simulated card instead, and runs none.
"""

import ctypes
import hashlib
import os
import struct
import subprocess
from pathlib import Path

import torch
import triton.compiler
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from . import translate
from .device import DRY, launch

_FOLDER = Path(os.environ["SIMGPU_BUILDS"])
_SHARED_KB = {70: 96, 75: 64, 80: 163, 90: 227, 100: 227}
_FLAGS = "-O2 -ftree-vectorize -march=native -fwrapv -fno-strict-aliasing -fno-math-errno -w -shared -fPIC"
_compile_for_a_card = triton.compiler.compile


class _Driver:
    get_current_device = staticmethod(torch.cuda.current_device)
    get_current_stream = staticmethod(lambda index: 0)

    def get_current_target(self):
        major, minor = torch.cuda.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, 32)


def _ir_of(source, target, options):
    backend = triton.compiler.make_backend(target)
    options, context = backend.parse_options(options), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = source.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    return str(backend.make_ttir(module, {}, options, target.arch))


def _built(source, target, options):
    versions = source.hash() + str(target) + triton.__version__ + Path(translate.__file__).read_text()
    path = _FOLDER / f"{source.name}-{hashlib.md5(versions.encode()).hexdigest()}.so"
    if not path.exists():
        code, part = translate.Translation(_ir_of(source, target, options)).source, f"{path}.{os.getpid()}"
        command = ["gcc", *_FLAGS.split(), "-xc", "-", "-o", part, "-lm"]
        subprocess.run(command, input=code, text=True, check=True)
        os.replace(part, path)
    return ctypes.CDLL(str(path)).run


def _flat(values, kinds):
    for value, kind in zip(values, kinds, strict=True):
        if isinstance(kind, tuple):
            yield from _flat(value, kind)
        elif kind != "constexpr":
            yield value


def _word(value):
    if isinstance(value, float):
        return struct.unpack("q", struct.pack("d", value))[0]
    return value.data_ptr() if isinstance(value, torch.Tensor) else int(value)


class _Kernel:
    function = packed_metadata = None

    def __init__(self, source, target, options):
        self.name, self.kinds = source.name, tuple(source.signature.values())
        if DRY:
            needed = _compile_for_a_card(source, target=target, options=options).metadata.shared
            if needed > (limit := _SHARED_KB.get(target.arch, 99) * 1024):
                raise triton.OutOfResources(needed, limit, "shared memory")
        self.program = None if DRY else _built(source, target, options)

    def launch_metadata(self, *_):
        return None

    def run(self, x, y, z, stream, function, packed, metadata, on_enter, on_exit, *args):
        values, index = list(_flat(args, self.kinds)), torch.cuda.current_device()
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        if any(not (tensor.is_cuda or tensor.is_pinned()) for tensor in tensors):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if any(tensor.is_cuda and tensor.device.index != index for tensor in tensors):
            raise ValueError("Triton launches on the current device, and a tensor is on another")
        if max(y, z) > 65535:
            raise RuntimeError(f"Triton Error [CUDA]: invalid argument (grid {x, y, z})")
        storages = [tensor.untyped_storage() for tensor in tensors if tensor.numel()]
        bounds = [end for s in storages for end in (s.data_ptr(), s.data_ptr() + s.nbytes())]
        words = (ctypes.c_long * len(values))(*map(_word, values))
        buffers, grid = (ctypes.c_long * (len(bounds) + 1))(*bounds), (ctypes.c_int * 3)(x, y, z)

        def work():
            if not DRY and self.program(words, buffers, grid):
                raise RuntimeError("an illegal memory access: a load or store left its tensor's storage")

        launch(f"triton {self.name}", work, index, tensors)


def _compile(source, target=None, options=None, **more):
    """Triton's own launches pass these as keywords and as a dict; other callers want a real build."""
    if isinstance(options, dict) and "backend_name" in options:
        return _Kernel(source, target, options)
    return _compile_for_a_card(source, target=target, options=options, **more)


driver.set_active(_Driver())
triton.compiler.compile = _compile
