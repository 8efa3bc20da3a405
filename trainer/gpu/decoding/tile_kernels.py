"""Kernels that decode the JPEG tiles under a batch's crops into luma and chroma samples.

Every 16x16 tile of a tiled record starts at a known byte and depends on no other, so one GPU thread
decodes one tile. A tile is six blocks of 64 values: four of luma, then blue and red chroma.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl

from trainer.data.codecs import jpeg_tables
from trainer.gpu.decoding.job_fields import (
    FIRST_TILE,
    IMAGE_SIZE,
    RECORD,
    RECORD_END,
    TILE_CORNER,
    TILE_EXTENT,
    field,
    pair,
)

PREFIX_BYTES = tl.constexpr(jpeg_tables.PREFIX_BYTES)
TILE_VALUES = tl.constexpr(6 * 64)


@triton.jit
def _uint16(at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(at, mask, 0).to(tl.int32) + 256 * tl.load(at + 1, mask, 0).to(tl.int32)


@triton.jit
def locate(
    buffer: tl.tensor,
    jobs: tl.tensor,
    starts: tl.tensor,
    ends: tl.tensor,
    header_bytes: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """The bytes of each tile under one image's crop. They never reach past its record."""
    record = field(jobs, RECORD)
    height, width = pair(jobs, IMAGE_SIZE)
    top, left = pair(jobs, TILE_CORNER)
    rows, columns = pair(jobs, TILE_EXTENT)
    across = tl.cdiv(width, 16)
    at = record + PREFIX_BYTES + 2 * tl.cdiv(height, 16) * across + header_bytes
    needed = (top + rows) * across
    first = 0
    while first < needed:
        tile = first + tl.arange(0, BLOCK)
        lengths = _uint16(buffer + record + PREFIX_BYTES + 2 * tile, tile < needed)
        row = tile // across - top
        column = tile % across - left
        wanted = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        place = field(jobs, FIRST_TILE) + row * columns + column
        end = at + tl.cumsum(lengths, 0)
        tl.store(starts + place, end - lengths, wanted)
        tl.store(ends + place, tl.minimum(end, field(jobs, RECORD_END)), wanted)
        at += tl.sum(lengths, 0)
        first += BLOCK


@triton.jit(do_not_specialize=["tiles"])
def huffman(
    buffer: tl.tensor,
    starts: tl.tensor,
    ends: tl.tensor,
    lookup: tl.tensor,
    coefficients: tl.tensor,
    tiles: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One symbol of each tile a turn, so any bytes at all end after 384 turns."""
    tile = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at = tl.load(starts + tile, tile < tiles, 0)
    end = tl.load(ends + tile, tile < tiles, 0)
    own_coefficients = coefficients + tile.to(tl.int64) * TILE_VALUES
    bits = tl.zeros((BLOCK,), tl.int64)
    held = tl.zeros((BLOCK,), tl.int32)
    block = tl.where(tile < tiles, 0, 6)
    k = tl.zeros((BLOCK,), tl.int32)  # the place in the block, in zigzag order
    luma_mean = tl.zeros((BLOCK,), tl.int32)
    while tl.min(block, 0) < 6:
        active = block < 6
        for _ in tl.static_range(4):  # a code and its value take up to 27 bits
            short = active & (held < 27)
            byte = tl.load(buffer + at, short & (at < end), 0).to(tl.int32)
            at += tl.where(short, tl.where(byte == 255, 2, 1), 0)  # a stuffed zero follows 255
            bits = tl.where(short, (bits << 8) | byte, bits)
            held += tl.where(short, 8, 0)
        table = tl.where(block < 4, 0, 2) + tl.where(k == 0, 0, 1)
        next_bits = (bits >> (held - 16)) & 65535
        entry = tl.load(lookup + table * 65536 + next_bits, active, 0).to(tl.int32)
        zeros = (entry >> 4) & 15
        size = entry & 15
        held -= (entry >> 8) + size
        value = (bits >> held).to(tl.int32) & ((1 << size) - 1)
        value = tl.where(2 * value < (1 << size), value + 1 - (1 << size), value)
        is_luma_mean = (k == 0) & (block < 4)  # coded as a difference from the block before
        luma_mean += tl.where(is_luma_mean, value, 0)
        block_ends = (k > 0) & (size == 0) & (zeros < 15)
        k += zeros
        tl.store(
            own_coefficients + block * 64 + k,
            tl.where(is_luma_mean, luma_mean, value).to(tl.float16),
            active & ~block_ends & (k < 64),
        )
        block_ends |= k >= 63
        block += tl.where(active & block_ends, 1, 0)
        k = tl.where(block_ends, 0, k + 1)


@triton.jit(do_not_specialize=["tiles"])
def inverse_dct(
    coefficients: tl.tensor,
    matrices: tl.tensor,
    samples: tl.tensor,
    tiles: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One of the six blocks of `BLOCK` tiles, as a matrix product."""
    tile = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    block = tl.program_id(1)
    k = tl.arange(0, 64)
    at = tile.to(tl.int64) * TILE_VALUES + block * 64 + k[None, :]
    matrix = tl.load(matrices + block // 4 * 4096 + k[:, None] * 64 + k[None, :])
    values = tl.dot(tl.load(coefficients + at, tile < tiles, 0), matrix)
    tl.store(samples + at, to_byte(values + 128), tile < tiles)


@triton.jit
def to_byte(value: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value + 0.5, 0), 255).to(tl.uint8)
