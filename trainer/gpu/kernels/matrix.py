"""Activations as matrices: how the host passes and tiles them, and how kernels read them."""

# mypy: allow-untyped-decorators

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from trainer.gpu.kernels.limits import MAX_VALUES, WIDTH_MULTIPLE

_SHAPES = ("M", "C8", "H", "W", "OH", "OW", "R", "ldx", "ldo", "ldg", "lda")


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, compiled once for all shapes."""
    shapes = [name for name in signature(function).parameters if name in _SHAPES]
    return triton.jit(function, do_not_specialize=shapes)


def empty_like(
    x: Tensor, size: tuple[int, ...] | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    shape = (*x.shape[:2], *(size or x.shape[2:]))
    return torch.empty(
        shape, dtype=dtype or x.dtype, device=x.device, memory_format=torch.channels_last
    )


def pixel_count(x: Tensor) -> int:
    return x.numel() // x.shape[1]


def source(x: Tensor | None) -> tuple[Tensor | None, int]:
    """A tensor to read, and its row stride / 8. One in another layout is copied."""
    if x is None:
        return None, 0
    rows = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])
    if not _is_aligned(rows):
        rows = rows.clone(memory_format=torch.contiguous_format)
    return _checked(rows)


def target(x: Tensor) -> tuple[Tensor, int]:
    """A tensor to write, and its row stride / 8. What was written to a copy would be lost."""
    rows = x.permute(0, 2, 3, 1).view(-1, x.shape[1])
    if not _is_aligned(rows):
        raise ValueError(f"a kernel cannot write to a tensor with strides {x.stride()}")
    return _checked(rows)


def check_offsets(values: int) -> None:
    if values >= MAX_VALUES:
        raise ValueError(f"a kernel cannot address {values:,} values")


def _is_aligned(rows: Tensor) -> bool:
    return rows.stride(1) == 1 and rows.stride(0) % WIDTH_MULTIPLE == 0


def _checked(rows: Tensor) -> tuple[Tensor, int]:
    if rows.shape[1] % WIDTH_MULTIPLE:
        raise ValueError(f"a kernel cannot take {rows.shape[1]} channels")
    check_offsets(len(rows) * max(rows.stride(0), rows.shape[1]))
    return rows, rows.stride(0) // WIDTH_MULTIPLE


class Tiling(NamedTuple):
    M: int
    C8: int
    BM: int
    BC: int

    @property
    def across(self) -> int:
        return triton.cdiv(self.C8 * 8, self.BC)

    @property
    def down(self) -> int:
        return triton.cdiv(self.M, self.BM)

    @property
    def grid(self) -> tuple[int]:
        return (self.across * self.down,)


def tiled(x: Tensor, values: int) -> Tiling:
    """Cuts `x` into tiles of so many values."""
    rows = pixel_count(x)
    channels = x.shape[1]
    width = 64 if channels % 64 == 0 or channels > 192 else 32
    return Tiling(rows, channels // 8, values // width, width)


@triton.jit
def tile(M: tensor, C8: tensor, BM: constexpr, BC: constexpr) -> tuple[tensor, tensor, tensor]:
    across = (C8 * 8 + BC - 1) // BC
    rows = tl.program_id(0) // across * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(0) % across * BC + tl.arange(0, BC)[None, :]
    return rows, cols, (rows < M) & (cols < C8 * 8)


@triton.jit
def read(x: tensor, ld: tensor, rows: tensor, cols: tensor, mask: tensor) -> tensor:
    return tl.load(x + rows * (ld * 8) + cols, mask, 0).to(tl.float32)


@triton.jit
def entry(table: tensor, row: constexpr, cols: tensor, C8: tensor) -> tensor:
    """From a table with a column for each channel."""
    return tl.load(table + row * (C8 * 8) + cols, cols < C8 * 8, 0)


@triton.jit
def relu(x: tensor) -> tensor:
    """Keeps a NaN, so that a run that diverges shows it in the loss."""
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
