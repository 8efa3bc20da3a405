"""The kernels as autograd functions.

Each writes its result to `into` and its input's gradient to `gradient_into`, where those are given.
"""

from typing import Any

from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from trainer.gpu.kernels.batch_norm import (
    Statistics,
    apply_table,
    batch_norm_table,
    bias_table,
    sum_over_pixels,
    table_gradients,
)
from trainer.gpu.kernels.matrix import empty_like, pixel_count
from trainer.gpu.kernels.pooling import input_gradient, pooled
from trainer.gpu.kernels.response_norm import normalized, normalized_gradient
from trainer.gpu.kernels.slices import Slot
from trainer.ops.pooling import Pooling


def _buffer(slot: Slot | None, like: Tensor, size: tuple[int, ...] | None = None) -> Tensor:
    return empty_like(like, size) if slot is None else slot.tensor()


class Pool(Function):
    """Also returns `x`, so that its other consumers' gradient is added inside the same kernel."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, pooling: Pooling, into: Slot | None, gradient_into: Slot | None
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        out, picked = pooled(x, pooling, out=None if into is None else into.tensor())
        ctx.pooling = pooling
        ctx.size = x.shape[2:]
        ctx.gradient_into = gradient_into
        ctx.save_for_backward(picked)
        return out, x.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None, extra: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:  # an auxiliary head that the loss leaves out
            return extra, None, None, None
        (picked,) = ctx.saved_tensors
        out = _buffer(ctx.gradient_into, grad, ctx.size)
        return input_gradient(grad, out, ctx.pooling, picked, extra=extra), None, None, None


class NormReluPool(Function):
    """BatchNorm (or without `statistics` the bias `beta`), ReLU, and a max pool or none.

    The pool runs first, on the raw values, which leaves a quarter of them for the rest.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor | None,
        beta: Tensor,
        statistics: Statistics | None,
        pooling: Pooling | None,
        into: Slot | None,
        gradient_into: Slot | None,
    ) -> Tensor:
        if pooling is not None and not pooling.is_max:
            raise ValueError("only a max pool commutes with ReLU")
        if statistics is None:
            table = bias_table(beta)
        else:
            assert gamma is not None
            table = batch_norm_table(x, gamma, beta, statistics)
        small, picked = (x, None) if pooling is None else pooled(x, pooling, gamma)
        ctx.pooling = pooling
        ctx.gradient_into = gradient_into
        ctx.save_for_backward(x, small, picked, table)
        return apply_table(small, table, _buffer(into, small))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, small, picked, table = ctx.saved_tensors
        wants_x, wants_gamma = ctx.needs_input_grad[:2]
        grad_gamma, grad_beta = table_gradients(grad, small, table, pixel_count(x))
        grad_x = None
        if wants_x:
            out = _buffer(ctx.gradient_into, x)
            grad_x = input_gradient(grad, out, ctx.pooling, picked, x, table)
        return grad_x, grad_gamma if wants_gamma else None, grad_beta, None, None, None, None


class ResponseNormPool(Function):
    """One tower's bias, ReLU and LRN, and a pool or none."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor,
        alpha: float,
        k: float,
        pooling: Pooling | None,
        into: Slot | None,
        gradient_into: Slot | None,
    ) -> Tensor:
        out = None if into is None else into.tensor()
        picked = None
        if pooling is None:
            out = normalized(x, bias, alpha, k, out)
        else:
            out, picked = pooled(normalized(x, bias, alpha, k), pooling, out=out)
        ctx.alpha = alpha
        ctx.k = k
        ctx.pooling = pooling
        ctx.gradient_into = gradient_into
        ctx.save_for_backward(x, bias, picked)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, bias, picked = ctx.saved_tensors
        wants_x, wants_bias = ctx.needs_input_grad[:2]
        grad_x = _buffer(ctx.gradient_into if wants_x else None, x)
        if ctx.pooling is not None:
            grad = input_gradient(grad, empty_like(x), ctx.pooling, picked)
        normalized_gradient(grad, grad_x, x, bias, ctx.alpha, ctx.k)
        grad_bias = sum_over_pixels(grad_x) if wants_bias else None
        return grad_x, grad_bias, None, None, None, None, None
