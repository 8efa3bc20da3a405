"""Whether Triton can build and run kernels here. Nothing in this module imports it."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

import torch

# Triton supports no older card.
OLDEST_CAPABILITY = (8, 0)


def triton_obstacle(device: torch.device) -> str | None:
    """Why our Triton kernels cannot run on `device`, as a phrase for a message."""
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    if not is_nvidia or torch.cuda.get_device_capability(device) < OLDEST_CAPABILITY:
        return "the kernels need an NVIDIA GPU of compute capability 8.0 or later"
    return missing_toolchain()


def missing_toolchain() -> str | None:
    """What Triton lacks on this machine, as a phrase for a message."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and {' or '.join(compilers)} is not on PATH"
    # Debian's own scheme names a folder under /usr/local that has no headers.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    include = sysconfig.get_path("include", scheme)
    if not Path(include, "Python.h").is_file():
        return f"Triton needs Python.h, which is not in {include} (install python3-dev)"
    return None
