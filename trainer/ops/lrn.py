"""Local response normalisation (AlexNet, section 3.3), with the window sum as a matrix product."""

from typing import Any

import torch
from torch import Tensor

WINDOW = 5
BETA = 0.75
# Bytes in one chunk on a CPU: few enough that the passes over it stay in cache.
CHUNK_BYTES = 1 << 20


def local_response_norm(x: Tensor, groups: int, alpha: float, k: float) -> Tensor:
    """x / (k + alpha * sum of squares over 5 channels)^0.75. Windows stop at a group's edge."""
    # Traced by torch 2.11, `_Normalize` loses its gradient and fixes the batch size.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return plain_response_norm(x, groups, alpha, k)
    pixels = x.permute(0, 2, 3, 1)
    rows = pixels.reshape(-1, x.shape[1] // groups)
    with _without_autocast(x):
        return _Normalize.apply(rows, alpha, k).view(pixels.shape).permute(0, 3, 1, 2)


def plain_response_norm(x: Tensor, groups: int, alpha: float, k: float) -> Tensor:
    """The same from ordinary operations, which can be traced, exported and differentiated twice."""
    pixels = x.permute(0, 2, 3, 1)
    rows = pixels.reshape(-1, x.shape[1] // groups)
    with _without_autocast(x):
        band = _band(rows, alpha)
        rows = rows.to(band.dtype)
        half = ((rows * rows) @ band + k).rsqrt()
        normalized = rows * half * half.sqrt()
    return normalized.to(x.dtype).view(pixels.shape).permute(0, 3, 1, 2)


def _without_autocast(x: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False)


def _band(rows: Tensor, value: float) -> Tensor:
    # Squares of activations overflow fp16.
    dtype = torch.float32 if rows.dtype == torch.float16 else rows.dtype
    full = torch.full((rows.shape[1],) * 2, value, dtype=dtype, device=rows.device)
    return full.triu(-(WINDOW // 2)).tril(WINDOW // 2)


def _chunks(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    if not tensors[0].is_cpu:
        return [tensors]
    size = CHUNK_BYTES // (tensors[0].shape[1] * tensors[0].element_size())
    return list(zip(*(tensor.split(size) for tensor in tensors), strict=True))


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, alpha: float, k: float) -> Tensor:
        ctx.alpha = alpha
        band = _band(rows, alpha)
        out = torch.empty_like(rows)
        quarters = []
        for x, y in _chunks(rows, out):
            x = x.to(band.dtype)
            # The denominator to the power of -1/4: two square roots are cheaper than a power.
            quarter = ((x * x) @ band).add_(k).rsqrt_().sqrt_()
            torch.mul(quarter.pow(3), x, out=y)
            if ctx.needs_input_grad[0]:
                quarters.append(quarter)
        ctx.save_for_backward(rows, *quarters)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        rows, *quarters = ctx.saved_tensors
        band = _band(rows, ctx.alpha)
        out = torch.empty_like(rows)
        for (x, grad_y, grad_x), quarter in zip(_chunks(rows, grad, out), quarters, strict=True):
            scale = quarter.pow(3)
            direct = scale * grad_y
            through_sum = scale.mul_(quarter).mul_(direct).mul_(x) @ band
            torch.addcmul(direct, x, through_sum, value=-2 * BETA, out=grad_x)
        return out, None, None
