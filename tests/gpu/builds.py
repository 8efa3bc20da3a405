"""Builds kernels with Triton's real compiler, for a card that this machine need not have."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import pytest

triton = pytest.importorskip("triton", reason="the kernels need Triton, which is not installed")

from triton.backends.compiler import GPUTarget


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
        return GPUTarget("cuda", self.capability, 32)


@contextmanager
def noted_launches():
    """Yields a list that gets each launch's kernel, arguments and options. No kernel runs."""
    launches = []

    def note(kernel, *arguments, grid, warmup, **options):
        launches.append((kernel, arguments, options))

    with mock.patch.object(triton.JITFunction, "run", note):
        yield launches


def build(launches, capability):
    """Each distinct kernel that the launches need, as a card of that capability would get it."""
    driver = triton.runtime.driver
    own_driver = driver.active
    driver.set_active(NoCard(capability))
    try:
        built = [
            kernel.warmup(*arguments, grid=(1,), **options)
            for kernel, arguments, options in launches
        ]
    finally:
        driver.set_active(own_driver)
    distinct = {kernel.hash: kernel for kernel in built}
    return [
        Built(kernel.name, _stack_bytes(kernel), kernel.metadata.shared, kernel.asm["ptx"])
        for kernel in distinct.values()
    ]


def _stack_bytes(kernel):
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])
