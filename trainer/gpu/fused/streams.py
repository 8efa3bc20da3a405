"""Side streams: a lane for each branch or tower, and one stream for weights and their gradients.

Autograd runs each backward node on the stream of its forward pass, orders the streams wherever a
gradient crosses, and joins them all before `backward()` returns. The rest is these rules:

- A lane waits for the main stream before it starts, and the main stream waits for every lane
  before a layer returns.
- The weights' stream waits for the main one before each forward pass, so it sees the last update.
- A tensor that another stream reads stays alive until the streams have joined, or is `share`d.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from trainer.ops.convolution import Pair

Lane = Callable[[int], AbstractContextManager[object]]
# The next layer waits for the lanes and not for the weights' gradients, so lanes go first.
_LANE_PRIORITY = -1


@cache
def capture_stream(device: torch.device) -> torch.cuda.Stream:
    """The main stream of a step in a graph, which cannot be the default one."""
    return torch.cuda.Stream(device, priority=_LANE_PRIORITY)


def weights_stream(device: torch.device) -> torch.cuda.Stream:
    """Where weights are cast and their gradients are made. DDP must be built on it."""
    return _stream(device, None)


@cache
def _stream(device: torch.device, lane: int | None) -> torch.cuda.Stream:
    """`device` has an index, as a tensor's does."""
    return torch.cuda.Stream(device, priority=0 if lane is None else _LANE_PRIORITY)


def share(x: Tensor) -> None:
    """Keeps the memory of `x`, which another stream made, until the current one is done with it."""
    x.record_stream(torch.cuda.current_stream(x.device))


def release_weights(device: torch.device) -> None:
    """Lets the weights' stream start, once the current one has finished its update."""
    weights_stream(device).wait_stream(torch.cuda.current_stream(device))


@contextmanager
def lanes(device: torch.device, side_streams: bool) -> Iterator[Lane]:
    """Yields `lane(n)`, a context that runs on the nth stream. All have rejoined at the end."""
    if not side_streams:
        yield lambda number: nullcontext()
        return
    main = torch.cuda.current_stream(device)
    started = []

    def lane(number: int) -> AbstractContextManager[object]:
        stream = _stream(device, number)
        stream.wait_stream(main)
        started.append(stream)
        return torch.cuda.stream(stream)

    try:
        yield lane
    finally:
        for stream in started:
            main.wait_stream(stream)


def convolve_with_weights_aside(
    x: Tensor, make_weight: Callable[[], Tensor], stride: int, padding: Pair
) -> Tensor:
    """`F.conv2d`, with all that concerns only the weight left to the weights' stream."""
    aside = weights_stream(x.device)
    with torch.cuda.stream(aside):
        weight = make_weight().to(x.dtype)
    torch.cuda.current_stream(x.device).wait_stream(aside)
    share(weight)
    y = F.conv2d(x, weight.detach(), None, stride, padding)
    if not weight.requires_grad:
        return y
    with torch.cuda.stream(aside):
        token = WeightGradient.apply(weight, x.detach(), y.shape, stride, padding)
    return Tap.apply(y, token)


class WeightGradient(Function):
    """Stands for a convolution's output, without computing it, and makes the weight's gradient.

    It is applied on the weights' stream, so its backward runs beside the memory-bound kernels.
    """

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, x: Tensor, shape: torch.Size, stride: int, padding: Pair
    ) -> Tensor:
        ctx.save_for_backward(weight, x)
        ctx.stride = stride
        ctx.padding = padding
        return weight.new_empty(()).expand(shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, x = ctx.saved_tensors
        share(x)
        _, grad_weight, _ = torch.ops.aten.convolution_backward(
            grad,
            x,
            weight,
            bias_sizes=None,
            stride=(ctx.stride, ctx.stride),
            padding=ctx.padding,
            dilation=(1, 1),
            transposed=False,
            output_padding=(0, 0),
            groups=1,
            output_mask=(False, True, False),
        )
        return grad_weight, None, None, None, None


class Tap(Function):
    """Returns `y`, and gives its gradient to `token` too."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, token: Tensor) -> Tensor:
        return y.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad
