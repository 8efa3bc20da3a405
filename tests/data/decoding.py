"""What the GPU decoder's tests run in a child process.

Triton chooses between its interpreter and its compiler when it is imported.
"""

import re
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch

import trainer
from tests.runs import stopped_at_pause
from trainer.data.loading import gpu_check, source
from trainer.data.loading.loader import Loader


def crops(index, requests, device="cpu", workers=0):
    """Each batch's pixels and failures from the GPU source."""
    with ExitStack() as stack:
        if device == "cpu":
            stack.enter_context(no_stray_access())
        loader = stack.enter_context(Loader(workers))
        batches = source.GpuSource(loader, torch.device(device)).batches(index, requests)
        return [(batch.pixels.cpu().numpy(), batch.failures) for batch in batches]


@contextmanager
def no_stray_access():
    """Fails on any load or store outside the kernel's arguments, which get no spare room."""
    from triton.language.semantic import TritonSemantic
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    from trainer.data.codecs import gpu_decoder

    spans = []
    launch = GridExecutor.__call__

    def noting_spans(self, *arguments, **options):
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        spans[:] = [(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors]
        return launch(self, *arguments, **options)

    def checked(name, mask_position):
        access = getattr(InterpreterBuilder, name)

        def check(self, pointers, *arguments, **options):
            mask = np.broadcast_to(arguments[mask_position].data, pointers.data.shape)
            addresses = pointers.data[mask.astype(bool)]
            if addresses.size:
                low, high = int(addresses.min()), int(addresses.max())
                assert any(start <= low and high < end for start, end in spans), "stray access"
            return access(self, pointers, *arguments, **options)

        return patch.object(InterpreterBuilder, name, check)

    with (
        patch.object(GridExecutor, "__call__", noting_spans),
        checked("create_masked_load", 0),
        checked("create_masked_store", 1),
        # It takes a third of the time, and the interpreter does nothing with its result.
        patch.object(TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *_: None),
        patch.object(gpu_decoder, "TILE_ROOM", 1),
        patch.object(source, "BUFFER_STEP", 1),
    ):
        yield


def crops_with_a_wrong_stride(index, requests):
    """Proves that `no_stray_access` can fail."""
    from trainer.data.codecs import jobs

    place = jobs._place_pixels

    def wrongly(table, images, free):
        end = place(table, images, free)
        table["stride"] *= 2
        return end

    with patch.object(jobs, "_place_pixels", wrongly):
        return crops(index, requests)


def fault(index, sampler, broken=None):
    from trainer.data.codecs import jpeg_tables

    matrices = jpeg_tables.inverse_dct_matrices
    replacement = {
        None: matrices,
        "wrong": lambda quality: -matrices(quality),
        "raising": lambda quality: 1 / 0,
    }[broken]
    with patch.object(jpeg_tables, "inverse_dct_matrices", replacement):
        return gpu_check.gpu_decoding_fault(index, sampler, torch.device("cpu"))


def train_with_and_without_a_stop(words, unbroken, stopped):
    """Returns how many batches the GPU source decoded."""
    decoded = source.GpuSource._decoded
    with patch.object(source.GpuSource, "_decoded", autospec=True, side_effect=decoded) as counted:
        trainer.train(*words, output=str(unbroken))
        with stopped_at_pause(1):
            trainer.train(*words, output=str(stopped))
        trainer.train(*words, output=str(stopped))
    return counted.call_count


def build_for(capability):
    """Compiles every kernel as a card would get it. Returns each one's bytes of stack."""
    import triton
    from triton.backends.compiler import GPUTarget

    from trainer.data.codecs import gpu_decoder, jobs

    class NoCard:
        get_current_device = staticmethod(lambda: capability)  # Triton caches by device
        get_current_stream = staticmethod(lambda device: 0)
        get_current_target = staticmethod(lambda: GPUTarget("cuda", capability, 32))

    stacks = {}
    run = triton.JITFunction.run

    def build(self, *arguments, grid, warmup, **options):
        built = run(self, *arguments, grid=grid, warmup=True, **options)
        with tempfile.NamedTemporaryFile() as file:
            file.write(built.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
            usage = subprocess.check_output(command, text=True)
        stacks[built.name] = int(re.search(r"STACK:(\d+)", usage)[1])

    triton.runtime.driver.set_active(NoCard())
    decoder = gpu_decoder.GpuDecoder(90, torch.device("cpu"))
    plan = jobs.Plan(host_bytes=1000, buffer_bytes=2000, tiles=100, weights=100, any_direct=True)
    out = torch.empty(2, 224, 224, 3, dtype=torch.uint8)
    with (
        patch.object(triton.JITFunction, "run", build),
        patch.object(gpu_decoder, "_tiling", lambda *_: gpu_decoder.ON_A_CARD),
    ):
        decoder(torch.empty(2000, dtype=torch.uint8), plan, out)
    return stacks
