"""Pooling, and the one backward kernel that goes through a pool, ReLU and BatchNorm.

A pool's window has side K, stride S and padding P, and takes H x W pixels to OH x OW. A max pool
notes in `picked` which position of its window won. An average pool counts padding as zeros.
"""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from trainer.gpu.kernels.batch_norm import TILE
from trainer.gpu.kernels.matrix import (
    empty_like,
    entry,
    kernel,
    read,
    source,
    target,
    tile,
    tiled,
)
from trainer.ops.pooling import Pooling

POOL_TILE = 1024


def pooled(
    x: Tensor, pooling: Pooling, gamma: Tensor | None = None, out: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The result, and for a max pool the positions that it picked.

    Where `gamma` is negative a max pool takes the minimum, so that BatchNorm can follow it.
    """
    size = pooling.output_size(x.shape[2:])
    if out is None:
        out = empty_like(x, size)
    picked = empty_like(out, dtype=torch.int8) if pooling.is_max else None
    tiling = tiled(out, POOL_TILE)
    sizes = (*x.shape[2:], *size)
    pool[tiling.grid](*source(x), *target(out), picked, gamma, *sizes, *_window(pooling), *tiling)
    return out, picked


def input_gradient(
    grad: Tensor,
    out: Tensor,
    pooling: Pooling | None,
    picked: Tensor | None,
    x: Tensor | None = None,
    table: Tensor | None = None,
    extra: Tensor | None = None,
) -> Tensor:
    """Back through a pool, then the ReLU and `table` of `x`, plus `extra`. Each is optional."""
    tiling = tiled(out, POOL_TILE if pooling else TILE)
    tensors = (*source(grad), picked, *source(x), table, *source(extra), *target(out))
    sizes = (*out.shape[2:], *grad.shape[2:])
    gradient[tiling.grid](*tensors, *sizes, *_window(pooling), *tiling)
    return out


def _window(pooling: Pooling | None) -> tuple[int, int, int, bool]:
    """K, S, P and MAX. A side of 0 stands for no pool."""
    if pooling is None:
        return 0, 1, 0, False
    window = pooling.window
    return window.kernel, window.stride, window.padding, pooling.is_max


# fmt: off
@kernel
def pool(
    x: tensor, ldx: tensor, out: tensor, ldo: tensor, picked: tensor, gamma: tensor,
    H: tensor, W: tensor, OH: tensor, OW: tensor,
    K: constexpr, S: constexpr, P: constexpr, MAX: constexpr,
    M: tensor, C8: tensor, BM: constexpr, BC: constexpr,
) -> None:
    rows, cols, mask = tile(M, C8, BM, BC)
    top = rows // OW % OH * S - P
    left = rows % OW * S - P
    corner = x + ((rows // OW // OH * H + top) * W + left) * (ldx * 8) + cols
    if gamma is not None:
        sign = tl.where(entry(gamma, 0, cols, C8) < 0, -1.0, 1.0)
    best = tl.full((BM, BC), -float("inf") if MAX else 0.0, tl.float32)
    position = tl.full((BM, BC), 0, tl.int32)
    for i in tl.static_range(K):
        for j in tl.static_range(K):
            inside = (top + i >= 0) & (top + i < H) & (left + j >= 0) & (left + j < W)
            at = corner + (i * W + j) * (ldx * 8)
            if gamma is not None:
                value = tl.load(at, mask & inside, 0).to(tl.float32) * sign
                value = tl.where(inside, value, -float("inf"))
            else:
                value = tl.load(at, mask & inside, -float("inf") if MAX else 0.0).to(tl.float32)
            if MAX:
                position = tl.where(value > best, i * K + j, position)
                best = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL)
            else:
                best += value * (1.0 / (K * K))
    if gamma is not None:
        best *= sign
    tl.store(out + rows * (ldo * 8) + cols, best, mask)
    if MAX:
        tl.store(picked + rows * (C8 * 8) + cols, position.to(tl.int8), mask)


@triton.jit
def _through_pool(
    g: tensor, ldg: tensor, picked: tensor, rows: tensor, cols: tensor, mask: tensor, C8: tensor,
    H: tensor, W: tensor, OH: tensor, OW: tensor,
    K: constexpr, S: constexpr, P: constexpr, MAX: constexpr,
) -> tensor:
    """The gradient at each pixel, gathered from the windows that lie over it."""
    h = rows // W % H + P
    w = rows % W + P
    last = (rows // W // H * OH + h // S) * OW + w // S
    total = tl.full(mask.shape, 0, tl.float32)
    for up in tl.static_range((K + S - 1) // S):
        for back in tl.static_range((K + S - 1) // S):
            oh = h // S - up
            ow = w // S - back
            i = h % S + up * S
            j = w % S + back * S
            covers = mask & ((oh >= 0) & (oh < OH) & (ow >= 0) & (ow < OW) & (i < K) & (j < K))
            window = last - up * OW - back
            value = read(g, ldg, window, cols, covers)
            if MAX:
                winner = tl.load(picked + window * (C8 * 8) + cols, covers, 0)
                total += tl.where(winner == (i * K + j).to(tl.int8), value, 0.0)
            else:
                total += value * (1.0 / (K * K))
    return total


@kernel
def gradient(
    g: tensor, ldg: tensor, picked: tensor, x: tensor, ldx: tensor, table: tensor,
    extra: tensor, lda: tensor, out: tensor, ldo: tensor,
    H: tensor, W: tensor, OH: tensor, OW: tensor,
    K: constexpr, S: constexpr, P: constexpr, MAX: constexpr,
    M: tensor, C8: tensor, BM: constexpr, BC: constexpr,
) -> None:
    rows, cols, mask = tile(M, C8, BM, BC)
    if K == 0:
        total = read(g, ldg, rows, cols, mask)
    else:
        total = _through_pool(g, ldg, picked, rows, cols, mask, C8, H, W, OH, OW, K, S, P, MAX)
    if table is not None:
        value = read(x, ldx, rows, cols, mask)
        scale = entry(table, 0, cols, C8)
        total = tl.where(value * scale + entry(table, 1, cols, C8) > 0, total * scale, 0.0)
        total += value * entry(table, 4, cols, C8) + entry(table, 5, cols, C8)
    if extra is not None:
        total += read(extra, lda, rows, cols, mask)
    tl.store(out + rows * (ldo * 8) + cols, total, mask)
# fmt: on
