"""A bias, ReLU and local response normalisation over the channels of one tower, both ways.

A thread takes a group of 8 channels and the group on either side, 24 values in a tuple, so that a
channel's neighbours are registers. The group's own channels are at 8 to 15.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from trainer.gpu.kernels.matrix import (
    empty_like,
    kernel,
    pixel_count,
    relu,
    source,
    target,
)

GROUPS_PER_PROGRAM = 128


def normalized(
    x: Tensor, bias: Tensor, alpha: float, k: float, out: Tensor | None = None
) -> Tensor:
    if out is None:
        out = empty_like(x)
    grid, shape = _layout(x)
    response_norm[grid](*source(x), bias, *target(out), alpha, k, *shape)
    return out


def normalized_gradient(
    grad: Tensor, out: Tensor, x: Tensor, bias: Tensor, alpha: float, k: float
) -> Tensor:
    grid, shape = _layout(x)
    response_norm_gradient[grid](*source(grad), *source(x), bias, *target(out), alpha, k, *shape)
    return out


def _layout(x: Tensor) -> tuple[tuple[int], tuple[int, int, int]]:
    """The grid, and the kernels' M, C8 and B."""
    groups = x.numel() // 8
    grid = (triton.cdiv(groups, GROUPS_PER_PROGRAM),)
    return grid, (pixel_count(x), x.shape[1] // 8, GROUPS_PER_PROGRAM)


# fmt: off
@triton.jit
def _even_and_odd(x: tensor) -> tuple[tensor, tensor]:
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))


@triton.jit
def _load_group(at: tensor, mask: tensor) -> tl.tuple:
    """One 16-byte load for each thread, taken apart into its 8 channels."""
    values = tl.load(at[:, None] + tl.arange(0, 8)[None, :], mask[:, None], 0).to(tl.float32)
    even, odd = _even_and_odd(values)
    v04, v26 = _even_and_odd(even)
    v15, v37 = _even_and_odd(odd)
    v0, v4 = tl.split(v04)
    v1, v5 = tl.split(v15)
    v2, v6 = tl.split(v26)
    v3, v7 = tl.split(v37)
    return v0, v1, v2, v3, v4, v5, v6, v7


@triton.jit
def _store_group(at: tensor, v: tl.tuple, mask: tensor) -> None:
    even = tl.join(tl.join(v[0], v[4]), tl.join(v[2], v[6]))
    odd = tl.join(tl.join(v[1], v[5]), tl.join(v[3], v[7]))
    values = tl.reshape(tl.join(even, odd), (at.shape[0], 8))
    tl.store(at[:, None] + tl.arange(0, 8)[None, :], values, mask[:, None])


@triton.jit
def _load_around(row: tensor, group: tensor, C8: tensor, mask: tensor) -> tl.tuple:
    """Zeros lie past the tower's edges."""
    at = row + group * 8
    before = _load_group(at - 8, mask & (group > 0))
    own = _load_group(at, mask)
    after = _load_group(at + 8, mask & (group < C8 - 1))
    return before + own + after


@triton.jit
def _activations(
    row: tensor, bias: tensor, group: tensor, C8: tensor, mask: tensor, alpha: tensor, k: tensor
) -> tuple[tl.tuple, tl.tuple]:
    """The ReLU's outputs at 0 to 23, and their denominators to the power -1/2 at 2 to 21.

    The compiler drops those that the caller does not use.
    """
    raw = _load_around(row, group, C8, mask)
    shift = _load_around(bias, group, C8, mask)
    a: tl.tuple = ()
    for c in tl.static_range(24):
        a += (relu(raw[c] + shift[c]),)
    half: tl.tuple = (0, 0)
    for c in tl.static_range(2, 22):
        squares = a[c - 2] * a[c - 2] + a[c - 1] * a[c - 1] + a[c] * a[c]
        squares = squares + a[c + 1] * a[c + 1] + a[c + 2] * a[c + 2]
        half += (tl.rsqrt(k + alpha * squares),)
    return a, half


@kernel
def response_norm(
    x: tensor, ldx: tensor, bias: tensor, out: tensor, ldo: tensor, alpha: tensor, k: tensor,
    M: tensor, C8: tensor, B: constexpr,
) -> None:
    item = tl.program_id(0) * B + tl.arange(0, B)
    row = item // C8
    group = item % C8
    a, half = _activations(x + row * (ldx * 8), bias, group, C8, row < M, alpha, k)
    y: tl.tuple = ()
    for c in tl.static_range(8, 16):
        y += (a[c] * half[c] * half[c] * tl.rsqrt(half[c]),)
    _store_group(out + row * (ldo * 8) + group * 8, y, row < M)


@kernel
def response_norm_gradient(
    g: tensor, ldg: tensor, x: tensor, ldx: tensor, bias: tensor, out: tensor, ldo: tensor,
    alpha: tensor, k: tensor, M: tensor, C8: tensor, B: constexpr,
) -> None:
    item = tl.program_id(0) * B + tl.arange(0, B)
    row = item // C8
    group = item % C8
    a, half = _activations(x + row * (ldx * 8), bias, group, C8, row < M, alpha, k)
    dy = _load_around(g + row * (ldg * 8), group, C8, row < M)
    # For channels 6 to 17: the gradient through the numerator, and through the sum of squares.
    direct: tl.tuple = ()
    through: tl.tuple = ()
    for c in tl.static_range(6, 18):
        direct += (dy[c] * half[c] * half[c] * tl.rsqrt(half[c]),)
        through += (direct[c - 6] * a[c] * half[c] * half[c],)
    dx: tl.tuple = ()
    for c in tl.static_range(8):
        window = through[c] + through[c + 1] + through[c + 2] + through[c + 3] + through[c + 4]
        dx += (tl.where(a[c + 8] > 0, direct[c + 2] - 1.5 * alpha * a[c + 8] * window, 0.0),)
    _store_group(out + row * (ldo * 8) + group * 8, dx, row < M)
# fmt: on
