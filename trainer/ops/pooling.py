"""Average pooling whose gradient is right, and repeatable, on CUDA.

PyTorch's `avg_pool2d` has given wrong gradients there with padding in channels_last
(pytorch#188344) and, once compiled, with `ceil_mode` (pytorch#198119). `adaptive_avg_pool2d` adds
its gradient up with atomics, which `deterministic=true` refuses.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Window(NamedTuple):
    """How a pool or a convolution moves along one axis."""

    kernel: int
    stride: int
    padding: int = 0
    ceil: bool = False

    def output_size(self, size: int) -> int:
        span = size + 2 * self.padding - self.kernel
        if not self.ceil:
            return span // self.stride + 1
        count = (span + self.stride - 1) // self.stride + 1
        # PyTorch drops a last window that would start past the input.
        return count - 1 if (count - 1) * self.stride >= size + self.padding else count

    def edges(self, size: int) -> tuple[int, int]:
        """How far the windows reach before the input and past it."""
        end = (self.output_size(size) - 1) * self.stride + self.kernel - self.padding
        return self.padding, max(end - size, 0)


class Pooling(NamedTuple):
    """A square pool. An average counts all that lies outside the input as zeros."""

    window: Window
    is_max: bool

    def output_size(self, size: Sequence[int]) -> tuple[int, int]:
        return self.window.output_size(size[0]), self.window.output_size(size[1])


def safe_pooling(device: torch.device) -> AbstractContextManager[object]:
    """Inside it, any network's average pools on `device` take the forms below."""
    return SafePooling() if device.type == "cuda" else nullcontext()


class SafePooling(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.avg_pool2d:
            return avg_pool2d(*args, **kwargs)
        if func is F.adaptive_avg_pool2d:
            return adaptive_avg_pool2d(*args, **kwargs)
        return func(*args, **kwargs)


def zero_padded_average(x: Tensor, down: Window, across: Window) -> Tensor:
    """Average pooling in which all that lies outside the input counts as zeros."""
    edges = (*across.edges(x.shape[-1]), *down.edges(x.shape[-2]))
    if edges != (0, 0, 0, 0):
        x = F.pad(x, edges)
    return F.avg_pool2d(x, (down.kernel, across.kernel), (down.stride, across.stride))


def avg_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Equals `F.avg_pool2d`, but never asks it to pad or to round up."""
    kernel = _pair(kernel_size)
    step = _pair(stride or kernel_size)
    pad = _pair(padding)
    if pad == (0, 0) and not ceil_mode:
        return F.avg_pool2d(input, kernel, step, divisor_override=divisor_override)
    down = Window(kernel[0], step[0], pad[0], ceil_mode)
    across = Window(kernel[1], step[1], pad[1], ceil_mode)
    y = zero_padded_average(input, down, across)
    area = down.kernel * across.kernel
    if divisor_override is not None:
        return y * (area / divisor_override)
    if count_include_pad and not ceil_mode:
        return y
    heights = _counted(down, input.shape[-2], count_include_pad, input.device)
    widths = _counted(across, input.shape[-1], count_include_pad, input.device)
    counts = (heights[:, None] * widths).to(torch.promote_types(y.dtype, torch.float32))
    return (y * (area / counts)).to(y.dtype)


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Equals `F.adaptive_avg_pool2d`, with a gradient that is summed in a fixed order."""
    height, width = input.shape[-2:]
    wanted = _pair(output_size)
    rows = wanted[0] or height
    columns = wanted[1] or width
    if rows == 1 and columns == 1:  # PyTorch takes a plain mean here
        return F.adaptive_avg_pool2d(input, 1)
    if height % rows == 0 and width % columns == 0:
        return F.avg_pool2d(input, (height // rows, width // columns))
    down = _adaptive_windows(height, rows, input)
    across = _adaptive_windows(width, columns, input)
    sums = down @ input @ across.T
    return (sums / (down.sum(1)[:, None] * across.sum(1))).to(input.dtype)


def _pair(value: Any) -> tuple[Any, Any]:
    return (value[0], value[-1]) if isinstance(value, (tuple, list)) else (value, value)


def _counted(window: Window, size: int, with_padding: bool, device: torch.device) -> Tensor:
    """How many positions PyTorch counts in each window."""
    margin = window.padding if with_padding else 0
    starts = torch.arange(window.output_size(size), device=device) * window.stride - window.padding
    return (starts + window.kernel).clamp(max=size + margin) - starts.clamp(min=-margin)


def _adaptive_windows(size: int, count: int, like: Tensor) -> Tensor:
    """[count, size], with a 1 where a window overlaps a position."""
    windows = torch.arange(count, device=like.device)[:, None]
    positions = torch.arange(size, device=like.device)
    starts_before_end = windows * size < (positions + 1) * count
    ends_after_start = (windows + 1) * size > positions * count
    return (starts_before_end & ends_after_start).to(like.dtype)
