"""BatchNorm or a bias, with ReLU: the sums over all pixels, both ways, and the forward pass.

A layer's `table` has a column for each channel. Its rows 0 to 3 are scale, shift, mean and 1/std.
The backward pass adds rows 4 and 5: the slope and offset of the gradient through the statistics.
"""

# mypy: allow-untyped-decorators

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from trainer.gpu.kernels.matrix import (
    entry,
    kernel,
    pixel_count,
    read,
    relu,
    source,
    target,
    tile,
    tiled,
)

TILE = 4096
SUM_TILE = 2048
SUM_STAGES = 4
SUM_PROGRAMS = 528  # four for each multiprocessor of an H100
MOST_PARTIAL_SUMS = 512
_TABLE_ROWS = 6


class Statistics(NamedTuple):
    """A BatchNorm's buffers and constants. Of the parts of a layer, only one counts the batches."""

    running_mean: Tensor
    running_var: Tensor
    batches: Tensor | None
    eps: float
    momentum: float


def bias_table(bias: Tensor) -> Tensor:
    table = torch.zeros((_TABLE_ROWS, len(bias)), dtype=torch.float32, device=bias.device)
    table[0].fill_(1)
    table[1].copy_(bias)
    return table


def batch_norm_table(x: Tensor, gamma: Tensor, beta: Tensor, statistics: Statistics) -> Tensor:
    """Also updates the running statistics."""
    count = pixel_count(x)
    if count < 2:
        raise ValueError(f"BatchNorm needs more than 1 value per channel, and got {list(x.shape)}")
    table = torch.empty((_TABLE_ROWS, x.shape[1]), dtype=torch.float32, device=x.device)
    rows, stride = source(x)
    partial = _partial_sums(moments, x, rows, stride)
    _finish(finish_moments, partial, rows, gamma, beta, *statistics, table, float(count))
    return table


def apply_table(x: Tensor, table: Tensor, out: Tensor) -> Tensor:
    tiling = tiled(out, TILE)
    activate[tiling.grid](*source(x), table, *target(out), *tiling)
    return out


def table_gradients(grad: Tensor, x: Tensor, table: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The gradients of gamma and beta, and the table's last rows. `count` pixels made the table."""
    grad_gamma = torch.empty_like(table[0])
    grad_beta = torch.empty_like(table[0])
    partial = _partial_sums(gradient_moments, x, *source(grad), *source(x), table)
    _finish(finish_gradient_moments, partial, table, grad_gamma, grad_beta, float(count))
    return grad_gamma, grad_beta


def sum_over_pixels(x: Tensor) -> Tensor:
    return _partial_sums(column_sums, x, *source(x))[:, 0].sum(0)


def _partial_sums(summing: Any, x: Tensor, *arguments: Any) -> Tensor:
    """[programs down, 2, channels]: two sums by each program."""
    tiling = tiled(x, SUM_TILE)
    down = min(tiling.down, max(SUM_PROGRAMS // tiling.across, 1), MOST_PARTIAL_SUMS)
    partial = torch.empty((down, 2, x.shape[1]), dtype=torch.float32, device=x.device)
    summing[tiling.across, down](*arguments, partial, *tiling, SUM_STAGES)
    return partial


def _finish(finishing: Any, partial: Tensor, *arguments: Any) -> None:
    count, _, channels = partial.shape
    groups = channels // 8
    finishing[groups,](partial, count, *arguments, groups, MOST_PARTIAL_SUMS, 8)


# fmt: off
@triton.jit
def _store_sums(partial: tensor, first: tensor, second: tensor, cols: tensor, C8: tensor) -> None:
    at = partial + tl.program_id(1) * (C8 * 16) + cols
    tl.store(at, tl.sum(first, 0, keep_dims=True), cols < C8 * 8)
    tl.store(at + C8 * 8, tl.sum(second, 0, keep_dims=True), cols < C8 * 8)


@triton.jit
def _load_sums(
    partial: tensor, R: tensor, C8: tensor, BR: constexpr, BC: constexpr
) -> tuple[tensor, tensor, tensor]:
    cols = tl.program_id(0) * BC + tl.arange(0, BC)
    rows = tl.arange(0, BR)[:, None]
    at = partial + rows * (C8 * 16) + cols[None, :]
    first = tl.sum(tl.load(at, rows < R, 0), 0)
    second = tl.sum(tl.load(at + C8 * 8, rows < R, 0), 0)
    return cols, first, second


@kernel
def moments(
    x: tensor, ldx: tensor, partial: tensor,
    M: tensor, C8: tensor, BM: constexpr, BC: constexpr, STAGES: constexpr,
) -> None:
    """Sums about the first pixel, which keeps the variance from cancelling."""
    cols = tl.program_id(0) * BC + tl.arange(0, BC)[None, :]
    pivot = tl.load(x + cols, cols < C8 * 8, 0).to(tl.float32)
    first = tl.full((BM, BC), 0, tl.float32)
    second = tl.full((BM, BC), 0, tl.float32)
    for start in tl.range(tl.program_id(1) * BM, M, tl.num_programs(1) * BM, num_stages=STAGES):
        # The last rows come first, since they are still in the L2 cache.
        rows = M - 1 - start - tl.arange(0, BM)[:, None]
        mask = (rows >= 0) & (cols < C8 * 8)
        distance = tl.where(mask, read(x, ldx, rows, cols, mask) - pivot, 0.0)
        first += distance
        second += distance * distance
    _store_sums(partial, first, second, cols, C8)


@kernel
def finish_moments(
    partial: tensor, R: tensor, x: tensor, gamma: tensor, beta: tensor,
    running_mean: tensor, running_var: tensor, batches: tensor, eps: tensor, momentum: tensor,
    table: tensor, count: tensor, C8: tensor, BR: constexpr, BC: constexpr,
) -> None:
    cols, first, second = _load_sums(partial, R, C8, BR, BC)
    var = relu(second / count - first / count * (first / count))
    mean = tl.load(x + cols).to(tl.float32) + first / count
    inverse = 1 / tl.sqrt(var + eps)
    scale = tl.load(gamma + cols) * inverse
    tl.store(table + cols, scale)
    tl.store(table + C8 * 8 + cols, tl.load(beta + cols) - mean * scale)
    tl.store(table + C8 * 16 + cols, mean)
    tl.store(table + C8 * 24 + cols, inverse)
    tl.store(running_mean + cols, tl.load(running_mean + cols) * (1 - momentum) + mean * momentum)
    kept = tl.load(running_var + cols) * (1 - momentum)
    tl.store(running_var + cols, kept + var * (count / (count - 1)) * momentum)
    if batches is not None:  # noqa: SIM102 (this is decided when compiling, the next when running)
        if tl.program_id(0) == 0:
            tl.store(batches, tl.load(batches) + 1)


@kernel
def activate(
    x: tensor, ldx: tensor, table: tensor, out: tensor, ldo: tensor,
    M: tensor, C8: tensor, BM: constexpr, BC: constexpr,
) -> None:
    rows, cols, mask = tile(M, C8, BM, BC)
    y = read(x, ldx, rows, cols, mask) * entry(table, 0, cols, C8) + entry(table, 1, cols, C8)
    tl.store(out + rows * (ldo * 8) + cols, relu(y), mask)


@kernel
def gradient_moments(
    g: tensor, ldg: tensor, x: tensor, ldx: tensor, table: tensor, partial: tensor,
    M: tensor, C8: tensor, BM: constexpr, BC: constexpr, STAGES: constexpr,
) -> None:
    cols = tl.program_id(0) * BC + tl.arange(0, BC)[None, :]
    scale = entry(table, 0, cols, C8)
    shift = entry(table, 1, cols, C8)
    mean = entry(table, 2, cols, C8)
    first = tl.full((BM, BC), 0, tl.float32)
    second = tl.full((BM, BC), 0, tl.float32)
    for start in tl.range(tl.program_id(1) * BM, M, tl.num_programs(1) * BM, num_stages=STAGES):
        rows = M - 1 - start - tl.arange(0, BM)[:, None]
        mask = (rows >= 0) & (cols < C8 * 8)
        value = read(x, ldx, rows, cols, mask)
        passed = tl.where(value * scale + shift > 0, read(g, ldg, rows, cols, mask), 0.0)
        first += passed
        second += passed * (value - mean)
    _store_sums(partial, first, second, cols, C8)


@kernel
def finish_gradient_moments(
    partial: tensor, R: tensor, table: tensor, grad_gamma: tensor, grad_beta: tensor,
    count: tensor, C8: tensor, BR: constexpr, BC: constexpr,
) -> None:
    cols, first, second = _load_sums(partial, R, C8, BR, BC)
    scale = tl.load(table + cols)
    mean = tl.load(table + C8 * 16 + cols)
    inverse = tl.load(table + C8 * 24 + cols)
    tl.store(grad_beta + cols, first)
    tl.store(grad_gamma + cols, second * inverse)
    slope = -scale * inverse * inverse * second / count
    tl.store(table + C8 * 32 + cols, slope)
    # A plain bias has 1/std = 0 in its table, and no batch mean to differentiate.
    offset = tl.where(inverse == 0, 0.0, -scale * first / count - slope * mean)
    tl.store(table + C8 * 40 + cols, offset)


@kernel
def column_sums(
    x: tensor, ldx: tensor, partial: tensor,
    M: tensor, C8: tensor, BM: constexpr, BC: constexpr, STAGES: constexpr,
) -> None:
    cols = tl.program_id(0) * BC + tl.arange(0, BC)[None, :]
    total = tl.full((BM, BC), 0, tl.float32)
    for start in tl.range(tl.program_id(1) * BM, M, tl.num_programs(1) * BM, num_stages=STAGES):
        rows = M - 1 - start - tl.arange(0, BM)[:, None]
        total += read(x, ldx, rows, cols, (rows >= 0) & (cols < C8 * 8))
    at = partial + tl.program_id(1) * (C8 * 16) + cols
    tl.store(at, tl.sum(total, 0, keep_dims=True), cols < C8 * 8)
# fmt: on
