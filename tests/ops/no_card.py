"""Builds the kernels that training launches for a GPU, on a machine that need not have one."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch import nn

from tests.ops.twins import distinct_networks, loss_of
from tests.runs import settings
from trainer.data.transforms.raw_images import RawImages
from trainer.models.build import meta_model
from trainer.models.fusion import use_kernels
from trainer.ops import kernels


class Built(NamedTuple):
    name: str
    spilled_bytes: int
    shared_bytes: int
    ptx: str


class NoCard:
    """A Triton driver that can only name its target."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps a target for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.capability, 32)


@cache
def launches(dtype):
    """Each kernel and its arguments, for a step of every network at a real size."""
    import triton

    found = []

    def note(kernel, *arguments, grid, warmup):
        found.append((kernel, arguments))

    for words in [*distinct_networks(), "model=alexnet model.pool=blur"]:
        config = settings(*words.split()).model
        model = meta_model(config, 10, with_aux=True)
        for layer in model.modules():
            if isinstance(layer, nn.Linear):  # the meta device has no autocast
                layer.to(dtype)
        use_kernels(model, dtype, side_streams=False)
        with torch.device("meta"):
            # Augmented pixels are floats.
            kind = torch.float32 if "fast" in words else torch.uint8
            pixels = torch.empty(256, config.size, config.size, 3, dtype=kind)
            images = RawImages(pixels, torch.empty(3), torch.empty(3))
        with mock.patch.object(triton.JITFunction, "run", note):
            loss_of(model(images)).backward()
    return found


def build_all(capability, dtype):
    import triton

    triton.runtime.driver.set_active(NoCard(capability))
    built = [kernel.warmup(*arguments, grid=(1,)) for kernel, arguments in launches(dtype)]
    distinct = {kernel.hash: kernel for kernel in built}
    return [
        Built(kernel.name, _stack_bytes(kernel), kernel.metadata.shared, kernel.asm["ptx"])
        for kernel in distinct.values()
    ]


def defined_kernels():
    sources = [path.read_text() for path in Path(kernels.__file__).parent.glob("*.py")]
    return set(re.findall(r"@kernel\ndef (\w+)", "".join(sources)))


def _stack_bytes(kernel):
    import triton

    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])
