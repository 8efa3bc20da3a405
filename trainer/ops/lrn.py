"""Local response normalisation (AlexNet, section 3.3), with the window sum as a matrix product."""

from typing import Any

import torch
from torch import Tensor

WINDOW, BETA = 5, 0.75
# Bytes in one chunk on a CPU: few enough that the passes over it stay in cache.
CHUNK_BYTES = 1 << 20


def local_response_norm(x: Tensor, groups: int, alpha: float, k: float) -> Tensor:
    """x / (k + alpha * sum of squares over 5 channels)^0.75. Windows stop at a group's edge."""
    pixels = x.permute(0, 2, 3, 1)
    rows = pixels.reshape(-1, x.shape[1] // groups)
    with torch.autocast(x.device.type if x.device.type != "meta" else "cpu", enabled=False):
        return _Normalize.apply(rows, alpha, k).view(pixels.shape).permute(0, 3, 1, 2)


def _band(rows: Tensor, value: float) -> Tensor:
    # Squares of activations overflow fp16.
    dtype = torch.float32 if rows.dtype == torch.float16 else rows.dtype
    full = torch.full((rows.shape[1],) * 2, value, dtype=dtype, device=rows.device)
    return full.triu(-(WINDOW // 2)).tril(WINDOW // 2)


def _chunks(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    if not tensors[0].is_cpu or torch.compiler.is_compiling():
        return [tensors]
    size = CHUNK_BYTES // (tensors[0].shape[1] * tensors[0].element_size())
    return list(zip(*(each.split(size) for each in tensors), strict=True))


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, alpha: float, k: float) -> Tensor:
        ctx.alpha, band = alpha, _band(rows, alpha)
        out, quarters = torch.empty_like(rows), []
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
        band, out = _band(rows, ctx.alpha), torch.empty_like(rows)
        for (x, grad_y, grad_x), quarter in zip(_chunks(rows, grad, out), quarters, strict=True):
            scale = quarter.pow(3)
            direct = scale * grad_y
            through_sum = scale.mul_(quarter).mul_(direct).mul_(x) @ band
            torch.addcmul(direct, x, through_sum, value=-2 * BETA, out=grad_x)
        return out, None, None
