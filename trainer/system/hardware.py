"""Choosing the device and precision, and setting this process up for speed."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor, nn

from trainer.system.environment import (
    local_rank,
    local_world_size,
    requested_threads,
    restored_environment,
)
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
        return f"{facts_of(self.device).name}, {self.precision}"

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def device_type(device: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if device == "auto":
        return next(name for name, there in present.items() if there)
    if not present.get(device):
        raise UserError(f"device={device} is not available to this PyTorch", "use device=auto")
    return device


class DeviceFacts(NamedTuple):
    name: str
    # Those that the hardware computes itself, best first. Emulated ones are slower than fp32.
    precisions: tuple[str, ...]
    memory: int


def facts_of(device: torch.device) -> DeviceFacts:
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        first_generation = {"bf16": 8, "fp16": 7, "fp32": 0}
        native = tuple(name for name, major in first_generation.items() if card.major >= major)
        return DeviceFacts(card.name, native, card.total_memory)
    memory = psutil.virtual_memory().total // local_world_size()
    if device.type == "mps":
        return DeviceFacts("mps", ("fp32", "fp16"), memory)
    has_bf16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return DeviceFacts("cpu", ("bf16", "fp32") if has_bf16 else ("fp32",), memory)


def common_precision(devices: Sequence[DeviceFacts], asked: str) -> str:
    """The precision that was asked for, or for `auto` the best that every device has."""
    if asked == "auto":
        is_common = set.intersection(*(set(device.precisions) for device in devices))
        return next(precision for precision in devices[0].precisions if precision in is_common)
    for device in devices:
        if asked not in device.precisions:
            raise UserError(
                f"this {device.name} has no hardware for precision={asked}", "use precision=auto"
            )
    return asked


def own_device(device: str) -> torch.device:
    """The device of this rank."""
    kind = device_type(device)
    if kind != "cuda":
        return torch.device(kind)
    # A scheduler may show each rank only its own GPU.
    index = local_rank() if torch.cuda.device_count() > 1 else 0
    if index >= torch.cuda.device_count():
        raise UserError(f"local rank {index} has no GPU", "start one process for each GPU")
    return torch.device(kind, index)


def choose_runtime(device: str, precision: str) -> Runtime:
    """Changes nothing in the process; `tuned` does."""
    chosen = own_device(device)
    return Runtime(chosen, common_precision([facts_of(chosen)], precision))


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
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.enter_context(torch.cuda.device(runtime.device))
        stack.enter_context(setting_flag(cudnn, "benchmark", search and not deterministic))
        stack.enter_context(setting_flag(cudnn, "deterministic", deterministic))
        stack.enter_context(_without_tf32())
        if deterministic:
            stack.enter_context(restored_environment())
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        if deterministic and not torch.are_deterministic_algorithms_enabled():
            # An operation with no deterministic form names itself in a warning, and still runs.
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Makes fp32 mean fp32, so that a score is the same on every machine.

    PyTorch has an older and a newer set of switches for this, and refuses to read the older while
    the two disagree. So both are set.
    """
    backends: Any = torch.backends
    newer = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn
    newer_values = [switch.fp32_precision for switch in newer]
    # A caller who has used the newer ones is taken to have left the older at their defaults.
    in_products, in_convolutions = "highest", True
    with suppress(RuntimeError):
        in_products = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        in_convolutions = backends.cudnn.allow_tf32

    def set_all(products: str, convolutions: bool, values: list[str]) -> None:
        torch.set_float32_matmul_precision(products)
        backends.cudnn.allow_tf32 = convolutions
        for switch, value in zip(newer, values, strict=True):
            switch.fp32_precision = value

    set_all("highest", False, ["ieee"] * len(newer))
    try:
        yield
    finally:
        set_all(in_products, in_convolutions, newer_values)


def _tune_host(runtime: Runtime) -> None:
    if requested_threads() is None:
        # Beside a GPU, torch's threads only compete with the loader's workers. On a CPU, torch
        # does not see a container's quota.
        wanted = 1 if runtime.device.type == "cuda" else usable_cores()
        torch.set_num_threads(min(torch.get_num_threads(), wanted))
    if runtime.device.type == "cpu":
        keep_freed_memory()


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
