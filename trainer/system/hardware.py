"""Choosing the device and precision, and setting this process up for speed."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainer.system.errors import UserError
from trainer.system.processes import usable_cores

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    def autocast(self) -> torch.autocast:
        enabled = self.precision != "fp32"
        return torch.autocast(
            self.device.type, DTYPES[self.precision] if enabled else None, enabled
        )

    def describe(self) -> str:
        kind = self.device.type
        name = torch.cuda.get_device_name(self.device) if kind == "cuda" else kind
        return f"{name}, {self.precision}"

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def device_type(device: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if device == "auto":
        return next(name for name, there in present.items() if there)
    if not present.get(device):
        raise UserError(f"device={device} is not available to this PyTorch; use device=auto")
    return device


def native_precisions(kind: str) -> list[str]:
    """Those that the hardware computes itself, best first. Emulated ones are slower than fp32."""
    if kind == "cuda":
        major = torch.cuda.get_device_capability()[0]
        return ["bf16"] * (major >= 8) + ["fp16"] * (major >= 7) + ["fp32"]
    if kind == "mps":
        return ["fp32", "fp16"]
    has_bf16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return ["bf16"] * has_bf16 + ["fp32"]


def choose_runtime(device: str, precision: str) -> Runtime:
    """Changes nothing in the process; `tune_process` does."""
    kind = device_type(device)
    native = native_precisions(kind)
    if precision not in ("auto", *native):
        raise UserError(
            f"this {kind} has no hardware for precision={precision}; use precision=auto"
        )
    chosen = torch.device(kind)
    if kind == "cuda":
        # A scheduler may show each rank only its own GPU.
        index = int(os.environ.get("LOCAL_RANK", "0")) if torch.cuda.device_count() > 1 else 0
        if index >= torch.cuda.device_count():
            raise UserError(f"local rank {index} has no GPU; start one process for each GPU")
        chosen = torch.device(kind, index)
    return Runtime(chosen, native[0] if precision == "auto" else precision)


def tune_process(runtime: Runtime, deterministic: bool = False) -> None:
    if "OMP_NUM_THREADS" not in os.environ:  # torch does not see a container's quota
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    if runtime.device.type == "cpu":
        keep_freed_memory()
    if runtime.device.type == "cuda":
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(deterministic)
        torch.cuda.set_device(runtime.device)
        torch.backends.cudnn.benchmark = not deterministic
        torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32


def place(model: nn.Module, device: torch.device) -> nn.Module:
    # The type stubs of torch 2.11 lack this form.
    return model.to(device).to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, which zeroes the pages again for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


class Uploader:
    """Host tensors -> the device. On CUDA the copy runs beside the previous step's kernels."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, tensor: Tensor) -> Tensor:
        if self.stream is None:
            return tensor.to(self.device)
        current = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self.stream):
            copy = tensor.pin_memory().to(self.device, non_blocking=True)
        current.wait_stream(self.stream)
        copy.record_stream(current)
        return copy
