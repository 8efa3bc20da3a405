"""Choosing the device and precision, and setting this process up for speed."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor, nn

from trainer.system.environment import local_rank, local_world_size, requested_threads
from trainer.system.errors import UserError
from trainer.system.processes import owns_process, setting_flag, usable_cores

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
        if major >= 8:
            return ["bf16", "fp16", "fp32"]
        return ["fp16", "fp32"] if major == 7 else ["fp32"]
    if kind == "mps":
        return ["fp32", "fp16"]
    has_bf16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return ["bf16", "fp32"] if has_bf16 else ["fp32"]


def choose_runtime(device: str, precision: str) -> Runtime:
    """Changes nothing in the process; `tuned` does."""
    kind = device_type(device)
    native = native_precisions(kind)
    if precision not in ("auto", *native):
        raise UserError(
            f"this {kind} has no hardware for precision={precision}; use precision=auto"
        )
    chosen = torch.device(kind)
    if kind == "cuda":
        # A scheduler may show each rank only its own GPU.
        index = local_rank() if torch.cuda.device_count() > 1 else 0
        if index >= torch.cuda.device_count():
            raise UserError(f"local rank {index} has no GPU; start one process for each GPU")
        chosen = torch.device(kind, index)
    return Runtime(chosen, native[0] if precision == "auto" else precision)


@contextmanager
def tuned(runtime: Runtime, deterministic: bool = False, search: bool = False) -> Iterator[None]:
    """Sets the process up for `runtime`. A Python caller gets it back as it was.

    `search` lets cuDNN time its methods, which gains 9% and costs 10 to 17 s for each input shape.
    """
    if owns_process():
        _tune_host(runtime)
    if runtime.device.type != "cuda":
        yield
        return
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with ExitStack() as stack:
        stack.enter_context(torch.cuda.device(runtime.device))
        stack.enter_context(setting_flag(cudnn, "benchmark", search and not deterministic))
        stack.enter_context(setting_flag(cudnn, "deterministic", deterministic))
        # fp32 means fp32, so that a score is the same on every machine.
        stack.enter_context(setting_flag(cudnn, "allow_tf32", False))
        stack.enter_context(setting_flag(matmul, "allow_tf32", False))
        if deterministic and not torch.are_deterministic_algorithms_enabled():
            # An operation with no deterministic form names itself in a warning, and still runs.
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
        yield


def _tune_host(runtime: Runtime) -> None:
    if requested_threads() is None:
        # Beside a GPU, torch's threads only compete with the loader's workers. On a CPU, torch
        # does not see a container's quota.
        wanted = 1 if runtime.device.type == "cuda" else usable_cores()
        torch.set_num_threads(min(torch.get_num_threads(), wanted))
    if runtime.device.type == "cpu":
        keep_freed_memory()


@contextmanager
def own_random_state(device: torch.device) -> Iterator[None]:
    """Whatever is seeded or drawn inside, the caller's generators go on as if nothing was."""
    if device.type == "cpu":
        with torch.random.fork_rng([]):
            yield
    else:
        with torch.random.fork_rng([device], device_type=device.type):
            yield


def seed_device(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total // local_world_size()


def place(model: nn.Module, device: torch.device) -> nn.Module:
    if not getattr(model, "channels_last", True):  # a user's network may need the usual layout
        return model.to(device)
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
