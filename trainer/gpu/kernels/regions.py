"""`regions.apply_edits` as one Triton kernel, which reads and writes the batch once."""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainer.data.transforms.regions import Edits

BLOCK = 1024


@triton.jit
def _is_inside(boxes: tl.tensor, image: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    top = tl.load(boxes + 4 * image).to(tl.int32)
    left = tl.load(boxes + 4 * image + 1).to(tl.int32)
    bottom = tl.load(boxes + 4 * image + 2).to(tl.int32)
    right = tl.load(boxes + 4 * image + 3).to(tl.int32)
    return (row >= top) & (row < bottom) & (column >= left) & (column < right)


@triton.jit
def _before_mixing(
    pixels: tl.tensor,
    turns: tl.tensor,
    erased: tl.tensor,
    fill: tl.tensor,
    image: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    channel: tl.tensor,
    wanted: tl.tensor,
    SIDE: tl.constexpr,
) -> tl.tensor:
    """One image's samples at these places, once it is turned and erased."""
    source_row = row
    source_column = column
    if turns is not None:
        turn = tl.load(turns + image).to(tl.int32)
        is_odd = turn % 2 == 1
        source_row = tl.where(is_odd, column, row)
        source_column = tl.where(is_odd, SIDE - 1 - row, column)
        is_half = turn % 4 >= 2
        source_row = tl.where(is_half, SIDE - 1 - source_row, source_row)
        source_column = tl.where(is_half != (turn >= 4), SIDE - 1 - source_column, source_column)
    start = pixels + image.to(tl.int64) * (SIDE * SIDE * 3)
    samples = tl.load(start + (source_row * SIDE + source_column) * 3 + channel, wanted, other=0)
    if erased is not None:
        is_erased = _is_inside(erased, image, row, column)
        samples = tl.where(is_erased, tl.load(fill + channel), samples)
    return samples


@triton.jit
def edit_kernel(
    pixels: tl.tensor,
    turns: tl.tensor,
    erased: tl.tensor,
    pasted: tl.tensor,
    blended: tl.tensor,
    fill: tl.tensor,
    out: tl.tensor,
    SIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """An edit that is None is compiled out."""
    image = tl.program_id(1)
    partner = tl.minimum(image ^ 1, tl.num_programs(1) - 1)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists = at < SIDE * SIDE * 3
    row = at // (SIDE * 3)
    column = at // 3 % SIDE
    channel = at % 3
    result = _before_mixing(pixels, turns, erased, fill, image, row, column, channel, exists, SIDE)
    if pasted is not None or blended is not None:
        theirs = _before_mixing(
            pixels, turns, erased, fill, partner, row, column, channel, exists, SIDE
        )
        if pasted is not None:
            result = tl.where(_is_inside(pasted, image, row, column), theirs, result)
        if blended is not None:
            taken = tl.load(blended + image)
            result = result.to(tl.float32) * (1 - taken) + theirs.to(tl.float32) * taken
    tl.store(out + image.to(tl.int64) * (SIDE * SIDE * 3) + at, result, exists)


def apply_edits(pixels: Tensor, edits: Edits, fill: Tensor) -> Tensor:
    pixels = pixels.contiguous()
    count, side = pixels.shape[:2]
    out = torch.empty_like(pixels, dtype=pixels.dtype if edits.blended is None else torch.float32)
    columns = [None if edit is None else edit.contiguous() for edit in edits]
    grid = (triton.cdiv(side * side * 3, BLOCK), count)
    edit_kernel[grid](pixels, *columns, fill, out, SIDE=side, BLOCK=BLOCK)
    return out
