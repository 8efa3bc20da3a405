"""Convolution in the frequency domain, entirely as matrix products.

Activations are laid out as [H, W, groups, N, C]. One product transforms the height. Then, one
frequency row at a time so that the spectra stay in cache, products transform the width, mix the
channels and transform the width back. The backward pass uses the transposed matrices.

Matrix rows that lie a multiple of 4096 bytes apart fight for the same cache lines, which costs
about a fifth of the speed. So the batch is padded to an odd size.
"""

from typing import Any

import torch
from torch import Tensor

from trainer.ops.dft import Axis, Transforms, transforms


def spectral_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int], groups: int
) -> Tensor:
    """Equals `F.conv2d` at stride 1. Never runs in 16 bits, where the transforms lose too much."""
    with torch.autocast(x.device.type, enabled=False):
        x = x.to(weight.dtype)
        is_column = weight.shape[3] == 1 and weight.shape[2] > 1
        if is_column:  # a single stage works along the width
            return _Spectral.apply(x.mT, weight.mT, bias, padding[::-1], groups, True).mT
        return _Spectral.apply(x, weight, bias, padding, groups, False)


def odd(batch: int) -> int:
    """The size that a batch is padded to."""
    return batch if batch % 2 else batch + 1


def _laid_out(x: Tensor, groups: int, two_stages: bool) -> tuple[Tensor, Tensor]:
    """An empty working buffer for `x`, and a view of it as [N, groups, C, H, W]."""
    batch, channels, height, width = x.shape
    if two_stages:
        buffer = x.new_empty(height, width, groups, odd(batch), channels // groups)
        return buffer, buffer.permute(3, 2, 4, 0, 1)
    buffer = x.new_empty(width, groups, height, odd(batch), channels // groups)
    return buffer, buffer.permute(3, 1, 4, 2, 0)


def _to_rows(x: Tensor, groups: int, first: Tensor | None) -> Tensor:
    """[N, C, H, W] -> [frequency rows, 2 W, groups * N * C], or [1, W, groups * H * N * C]."""
    buffer, view = _laid_out(x, groups, first is not None)
    view[: len(x)] = x.unflatten(1, (groups, -1))
    view[len(x) :] = 0
    if first is None:
        return buffer.view(1, x.shape[3], -1)
    return (first @ buffer.view(x.shape[2], -1)).view(len(first) // 2, 2 * x.shape[3], -1)


def _from_rows(
    rows: Tensor, out: Tensor, groups: int, first: Tensor | None, bias: Tensor | None
) -> Tensor:
    buffer, view = _laid_out(out, groups, first is not None)
    if first is None:
        view = rows.as_strided(view.shape, view.stride())
    else:
        torch.mm(first, rows.view(first.shape[1], -1), out=buffer.view(len(first), -1))
    grouped = out.unflatten(1, (groups, -1))
    if bias is None:
        grouped.copy_(view[: len(out)])
    else:
        torch.add(view[: len(out)], bias.view(groups, -1, 1, 1), out=grouped)
    return out


def _channels_last(like: Tensor, shape: tuple[int, ...], transposed: bool) -> Tensor:
    """An empty tensor that is channels_last once the caller has undone any transposition."""
    _, channels, height, width = shape
    inner = (channels, height * channels) if transposed else (width * channels, channels)
    return like.new_empty_strided(shape, (height * width * channels, 1, *inner))


def _taps(weight: Tensor) -> Tensor:
    """[kernel positions, outputs * inputs]."""
    return weight.permute(2, 3, 0, 1).flatten(0, 1).flatten(1).contiguous()


def _mixers(kernel: Tensor, taps: Tensor, groups: int, inputs: int) -> Tensor:
    """One frequency row of the kernel's spectrum: [planes * groups, outputs, inputs]."""
    return (kernel @ taps).view(len(kernel) * groups, -1, inputs)


class _Spectral(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        padding: tuple[int, int],
        groups: int,
        transposed: bool,
    ) -> Tensor:
        down, across = (Axis(x.shape[i], weight.shape[i], padding[i - 2]) for i in (2, 3))
        plan = transforms(down, across, x.dtype, x.device)
        ctx.plan = plan
        ctx.groups = groups
        ctx.transposed = transposed
        ctx.save_for_backward(x, weight)  # spectra would take three times the memory
        batches = len(plan.second_in) * groups
        inputs = weight.shape[1]
        rows = _to_rows(x, groups, plan.first_in)
        taps = _taps(weight)
        columns = rows.shape[2] // x.shape[1] * len(weight)
        results = rows.new_empty(len(rows), len(plan.second_out), columns)
        for row, kernel, result in zip(rows, plan.kernel, results, strict=True):
            spectrum = (plan.second_in @ row).view(batches, -1, inputs)
            mixed = torch.bmm(spectrum, _mixers(kernel, taps, groups, inputs).mT)
            torch.mm(plan.second_out, mixed.view(-1, columns), out=result)
        out = _channels_last(x, (len(x), len(weight), down.out, across.out), transposed)
        return _from_rows(results, out, groups, plan.first_out, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        plan: Transforms = ctx.plan
        x, weight = ctx.saved_tensors
        groups = ctx.groups
        wants_x, _, wants_bias = ctx.needs_input_grad[:3]
        planes = len(plan.second_in)
        inputs = weight.shape[1]
        batches = planes * groups
        rows = _to_rows(x, groups, plan.first_in)
        taps = _taps(weight)
        grad_rows = _to_rows(grad, groups, None if plan.first_out is None else plan.first_out.T)
        grad_taps = torch.zeros_like(taps)
        for row, grad_row, kernel in zip(rows, grad_rows, plan.kernel, strict=True):
            grad_mixed = (plan.second_out.T @ grad_row).view(batches, -1, len(weight) // groups)
            spectrum = (plan.second_in @ row).view(batches, -1, inputs)
            grad_taps.addmm_(kernel.T, torch.bmm(grad_mixed.mT, spectrum).view(planes, -1))
            if wants_x:  # the row is finished with, so it takes its own gradient
                grad_spectrum = torch.bmm(grad_mixed, _mixers(kernel, taps, groups, inputs))
                torch.mm(plan.second_in.T, grad_spectrum.view(planes, -1), out=row)
        grad_x = None
        if wants_x:
            first = None if plan.first_in is None else plan.first_in.T
            grad_x = _from_rows(
                rows, _channels_last(x, x.shape, ctx.transposed), groups, first, None
            )
        grad_weight = grad_taps.view(*weight.shape[2:], *weight.shape[:2]).permute(2, 3, 0, 1)
        return grad_x, grad_weight, grad.sum((0, 2, 3)) if wants_bias else None, None, None, None
