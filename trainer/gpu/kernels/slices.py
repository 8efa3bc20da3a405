"""Concatenation and splitting without copies: producers write into slices of one buffer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable


class Slices:
    """A channels_last buffer of a given height and width, cut by channels."""

    def __init__(self, widths: Sequence[int], size: Sequence[int]) -> None:
        self.widths = list(widths)
        self.size = tuple(size)
        self._buffer: Tensor | None = None

    def allocate(self, like: Tensor) -> None:
        """Called on the main stream, before any other stream writes to a slice."""
        shape = (len(like), sum(self.widths), *self.size)
        self._buffer = torch.empty(
            shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
        )

    def part(self, number: int) -> Tensor:
        assert self._buffer is not None
        return self._buffer.split(self.widths, 1)[number].detach()

    def take(self) -> Tensor:
        """Hands the buffer over, so that autograd decides how long it lives."""
        assert self._buffer is not None
        buffer = self._buffer
        self._buffer = None
        return buffer


class Slot(NamedTuple):
    """Where a kernel is to write. A gradient's buffer does not exist until the backward pass."""

    slices: Slices
    number: int

    def tensor(self) -> Tensor:
        return self.slices.part(self.number)


class Split(Function):
    """Cuts `y` as `gradients` is cut. Each part's consumer writes its gradient there."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, gradients: Slices) -> tuple[Tensor, ...]:
        ctx.gradients = gradients
        ctx.save_for_backward(y)  # other streams read it until this node runs
        return tuple(part.detach() for part in y.split(gradients.widths, 1))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None]:
        return ctx.gradients.take(), None


class Join(Function):
    """Concatenates `parts`, which already lie in `output`. `gradients` is the matching Split's."""

    @staticmethod
    def forward(ctx: Any, output: Slices, gradients: Slices | None, *parts: Tensor) -> Tensor:
        ctx.widths = output.widths
        ctx.gradients = gradients
        return output.take()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.gradients is not None:
            ctx.gradients.allocate(grad)
        grad = grad.contiguous(memory_format=torch.channels_last)
        return None, None, *grad.split(ctx.widths, 1)
