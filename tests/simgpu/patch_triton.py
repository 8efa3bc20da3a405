"""Importing this puts Triton on the simulated cards. startup.py does so after Triton has loaded."""

import torch
import triton.compiler
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from .kernels import Kernel

_compile_for_a_card = triton.compiler.compile


class _Driver:
    def get_current_device(self):
        return torch.cuda.current_device()

    def get_current_stream(self, device):
        return 0  # `launch` finds the stream for itself

    def get_current_target(self):
        major, minor = torch.cuda.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, 32)


def _compile(source, target=None, options=None, **more):
    """Simulates a launch's kernel. Other callers, and other drivers, get a real build."""
    is_launch = isinstance(options, dict) and "backend_name" in options
    if is_launch and isinstance(driver.active, _Driver):
        return Kernel(source, target, options)
    return _compile_for_a_card(source, target=target, options=options, **more)


driver.set_active(_Driver())
triton.compiler.compile = _compile
