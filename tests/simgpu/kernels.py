"""Triton's kernels, with a card's own tiles and specialisations, run as C on the streams.

A dry run builds each for the simulated card instead, and runs none.
"""

import ctypes
import struct
import subprocess
from functools import cache
from pathlib import Path

import torch
import triton
from triton._C.libtriton import ir
from triton.compiler import compile as compile_for_a_card

from . import builds, translation
from .device import launch
from .dry import IS_DRY

_SHARED_KB = {70: 96, 75: 64, 80: 163, 90: 227, 100: 227}
_OTHER_SHARED_KB = 99
_LARGEST_GRID_YZ = 65535
_FLAGS = (
    "-O2",
    "-ftree-vectorize",
    "-march=native",
    "-fwrapv",  # integers wrap, as on a card
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-w",
    "-shared",
    "-fPIC",
)


class Kernel:
    """Takes the place of Triton's `CompiledKernel`."""

    function = None
    packed_metadata = None

    def __init__(self, source, target, options):
        self.name = source.name
        self.types = tuple(source.signature.values())
        if IS_DRY:
            _check_that_it_builds(source, target, options)
        else:
            self.program = _load_program(source, target, options)

    def launch_metadata(self, *_):
        return None

    def run(self, x, y, z, stream, function, packed, metadata, on_enter, on_exit, *args):
        values = list(_runtime_arguments(args, self.types))
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        index = torch.cuda.current_device()
        _check_launch(tensors, index, (x, y, z))
        words = (ctypes.c_long * len(values))(*map(_as_word, values))
        bounds = _bounds_of(tensors)
        grid = (ctypes.c_int * 3)(x, y, z)

        def work():
            if not IS_DRY and self.program(words, bounds, grid):
                raise RuntimeError("an illegal memory access: a load or store left its storage")

        launch(f"triton {self.name}", work, index, tensors)


def _check_that_it_builds(source, target, options):
    needed = compile_for_a_card(source, target=target, options=options).metadata.shared
    limit = _SHARED_KB.get(target.arch, _OTHER_SHARED_KB) * 1024
    if needed > limit:
        raise triton.OutOfResources(needed, limit, "shared memory")


def _load_program(source, target, options):
    """Returns the C function that runs the kernel's whole grid."""

    def build(library):
        code = translation.to_c(_first_ir(source, target, options))
        command = ["gcc", *_FLAGS, "-xc", "-", "-o", library, "-lm"]
        subprocess.run(command, input=code, text=True, check=True)

    content = source.hash(), str(target), *_toolchain()
    return ctypes.CDLL(str(builds.cached(source.name, content, build))).run


@cache
def _toolchain():
    """All but the kernel that decides what is built. Two kinds of CPU may share a home folder."""
    translator = sorted(Path(translation.__file__).parent.glob("*.*"))
    cpu = Path("/proc/cpuinfo").read_text().splitlines()
    features = next((line for line in cpu if line.startswith("flags")), "")
    return triton.__version__, features, *_FLAGS, *(path.read_text() for path in translator)


def _first_ir(source, target, options):
    """The kernel in Triton's own IR, before any step that is particular to a GPU."""
    backend = triton.compiler.make_backend(target)
    options = backend.parse_options(options)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, codegen, backend.get_module_map(), context)
    return str(backend.make_ttir(module, {}, options, target.arch))


def _runtime_arguments(values, types):
    """The arguments that were not compiled in, with tuples flattened."""
    for value, kind in zip(values, types, strict=True):
        if isinstance(kind, tuple):
            yield from _runtime_arguments(value, kind)
        elif kind != "constexpr":
            yield value


def _check_launch(tensors, index, grid):
    if any(not (tensor.is_cuda or tensor.is_pinned()) for tensor in tensors):
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    if any(tensor.is_cuda and tensor.device.index != index for tensor in tensors):
        raise ValueError("Triton launches on the current device, and a tensor is on another")
    if max(grid[1:]) > _LARGEST_GRID_YZ:
        raise RuntimeError(f"Triton Error [CUDA]: invalid argument (grid {grid})")


def _as_word(value):
    """An argument as 64 bits: an address, an integer, or the bits of a double."""
    if isinstance(value, float):
        return struct.unpack("q", struct.pack("d", value))[0]
    return value.data_ptr() if isinstance(value, torch.Tensor) else int(value)


def _bounds_of(tensors):
    """The start and end of each tensor's storage, and then a zero."""
    bounds = []
    for tensor in tensors:
        if tensor.numel():
            storage = tensor.untyped_storage()
            bounds += [storage.data_ptr(), storage.data_ptr() + storage.nbytes()]
    return (ctypes.c_long * (len(bounds) + 1))(*bounds, 0)
