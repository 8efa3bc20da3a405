"""Importing this puts torch on the simulated cards. startup.py does so after torch has loaded."""

import warnings

import torch

from . import device, operators, randomness

_compile = torch.compile


def _compile_without_inductor(*args, **kwargs):
    return _compile(*args, **kwargs | {"backend": "aot_eager", "mode": None, "options": None})


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # torch warns that its kernels are overridden
    _registrations = operators.replace_kernels()
randomness.patch_graphs()
torch.compile = _compile_without_inductor
torch.cuda._sleep = device.sleep
# These libraries' kernels have no twins on the CPU.
torch.backends.cudnn.enabled = False
torch.backends.cuda.enable_flash_sdp(False)
torch.backends.cuda.enable_mem_efficient_sdp(False)
torch.backends.cuda.enable_cudnn_sdp(False)
torch.cuda._lazy_call(device.start)
