"""Kernels that turn decoded tiles, or RGB pixels, into training crops.

They follow `TrainingCrop` on the CPU: OpenCV's filters, with pixel centres at half-integers.
"""

# mypy: allow-untyped-decorators

import cv2
import triton
import triton.language as tl

from trainer.gpu.decoding.job_fields import (
    BLURS,
    CONVERTED,
    CORNER,
    DIRECT,
    EXTENT,
    FIRST_TILE,
    FLIP,
    IMAGE_SIZE,
    METHOD,
    PIXELS,
    ROUTE,
    STRIDE,
    TAPS,
    TILE_CORNER,
    TILE_EXTENT,
    WEIGHTS,
    field,
    pair,
)
from trainer.gpu.decoding.tile_kernels import TILE_VALUES, to_byte

AREA = tl.constexpr(cv2.INTER_AREA)
CUBIC = tl.constexpr(cv2.INTER_CUBIC)
NEAREST = tl.constexpr(cv2.INTER_NEAREST_EXACT)


@triton.jit
def _clamp(value: tl.tensor, last: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0), last)


@triton.jit
def _sample(
    samples: tl.tensor, y: tl.tensor, x: tl.tensor, columns: tl.tensor, PLANE: tl.constexpr
) -> tl.tensor:
    """Plane 0 is luma. Planes 1 and 2 are chroma, at half the resolution."""
    if PLANE == 0:
        at = ((y >> 4) * columns + (x >> 4)) * TILE_VALUES + (y & 8) * 16 + (x & 8) * 8
    else:
        at = ((y >> 3) * columns + (x >> 3)) * TILE_VALUES + (3 + PLANE) * 64
    return tl.load(samples + at + (y & 7) * 8 + (x & 7)).to(tl.float32)


@triton.jit
def _bilinear(
    samples: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    last_y: tl.tensor,
    last_x: tl.tensor,
    columns: tl.tensor,
    PLANE: tl.constexpr,
) -> tl.tensor:
    y = _clamp(y, last_y)
    x = _clamp(x, last_x)
    y0 = y.to(tl.int32)
    x0 = x.to(tl.int32)
    y1 = tl.minimum(y0 + 1, last_y)
    x1 = tl.minimum(x0 + 1, last_x)
    down = y - y0
    right = x - x0
    upper = _sample(samples, y0, x0, columns, PLANE) * (1 - right)
    upper += _sample(samples, y0, x1, columns, PLANE) * right
    lower = _sample(samples, y1, x0, columns, PLANE) * (1 - right)
    lower += _sample(samples, y1, x1, columns, PLANE) * right
    return upper * (1 - down) + lower * down


@triton.jit
def _store_colour(
    samples: tl.tensor, jobs: tl.tensor, box_y: tl.tensor, box_x: tl.tensor, out: tl.tensor
) -> None:
    """The RGB values at points of the box. Chroma is interpolated at its own resolution."""
    height, width = pair(jobs, IMAGE_SIZE)
    top, left = pair(jobs, CORNER)
    tile_top, tile_left = pair(jobs, TILE_CORNER)
    rows, columns = pair(jobs, TILE_EXTENT)
    y = top - 16 * tile_top + box_y
    x = left - 16 * tile_left + box_x
    last_y = tl.minimum(16 * rows, height - 16 * tile_top) - 1
    last_x = tl.minimum(16 * columns, width - 16 * tile_left) - 1
    samples += field(jobs, FIRST_TILE) * TILE_VALUES
    luma = _bilinear(samples, y, x, last_y, last_x, columns, 0)
    # libjpeg repeats chroma, and does not interpolate it, in an image this narrow.
    chroma_y = tl.where(width > 4, y * 0.5 - 0.25, tl.floor(y * 0.5))
    chroma_x = tl.where(width > 4, x * 0.5 - 0.25, tl.floor(x * 0.5))
    blue = _bilinear(samples, chroma_y, chroma_x, last_y >> 1, last_x >> 1, columns, 1) - 128
    red = _bilinear(samples, chroma_y, chroma_x, last_y >> 1, last_x >> 1, columns, 2) - 128
    tl.store(out, to_byte(luma + 1.402 * red))
    tl.store(out + 1, to_byte(luma - 0.344136 * blue - 0.714136 * red))
    tl.store(out + 2, to_byte(luma + 1.772 * blue))


@triton.jit
def _output_pixels(SIZE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """Lanes past the end repeat the last pixel, so that no access needs a mask."""
    return tl.minimum(tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), SIZE * SIZE - 1)


@triton.jit
def crop_directly(
    samples: tl.tensor, jobs: tl.tensor, out: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Crop, flip, bilinear resize and colour conversion in one."""
    if field(jobs, ROUTE) == DIRECT:
        pixel = _output_pixels(SIZE, BLOCK)
        height, width = pair(jobs, EXTENT)
        column = tl.where(field(jobs, FLIP) == 1, SIZE - 1 - pixel % SIZE, pixel % SIZE)
        y = _clamp((pixel // SIZE + 0.5) * (height / SIZE) - 0.5, height - 1)
        x = _clamp((column + 0.5) * (width / SIZE) - 0.5, width - 1)
        own = out + tl.program_id(0).to(tl.int64) * (3 * SIZE * SIZE)
        _store_colour(samples, jobs, y, x, own + 3 * pixel)


@triton.jit
def convert(samples: tl.tensor, jobs: tl.tensor, buffer: tl.tensor, BLOCK: tl.constexpr) -> None:
    """The box's pixels as RGB. The programs along the second axis share them in turn."""
    if field(jobs, ROUTE) == CONVERTED:
        height, width = pair(jobs, EXTENT)
        first = tl.program_id(1) * BLOCK
        while first < height * width:
            pixel = tl.minimum(first + tl.arange(0, BLOCK), height * width - 1)
            y = (pixel // width).to(tl.float32)
            x = (pixel % width).to(tl.float32)
            _store_colour(samples, jobs, y, x, buffer + field(jobs, PIXELS) + 3 * pixel)
            first += tl.num_programs(1) * BLOCK


@triton.jit
def _interpolation(offset: tl.tensor, method: tl.tensor) -> tl.tensor:
    """The triangle, or OpenCV's cubic (a = -0.75)."""
    distance = tl.abs(offset)
    near = (1.25 * distance - 2.25) * distance * distance + 1
    far = ((-0.75 * distance + 3.75) * distance - 6) * distance + 3
    cubic = tl.where(distance <= 1, near, tl.where(distance < 2, far, 0))
    return tl.where(method == CUBIC, cubic, tl.maximum(1 - distance, 0))


@triton.jit
def _blurred_interpolation(
    offset: tl.tensor, method: tl.tensor, ratio: tl.tensor, blurs: tl.tensor
) -> tl.tensor:
    """The interpolation, convolved with none, one or two blurs of [side, 1 - 2 * side, side]."""
    side = tl.maximum(ratio * ratio - 1, 0) / (12 * tl.maximum(blurs, 1))
    first = tl.where(blurs > 0, side, 0)
    second = tl.where(blurs > 1, side, 0)
    at_two = first * second
    at_one = first + second - 4 * at_two
    weight = (1 - 2 * at_one - 2 * at_two) * _interpolation(offset, method)
    weight += at_one * (_interpolation(offset - 1, method) + _interpolation(offset + 1, method))
    weight += at_two * (_interpolation(offset - 2, method) + _interpolation(offset + 2, method))
    return weight


@triton.jit
def filter_weights(
    jobs: tl.tensor, firsts: tl.tensor, weights: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Along one axis: each output pixel's first source pixel, and a weight for each tap from it."""
    if field(jobs, ROUTE) != DIRECT:
        axis = tl.program_id(1)
        length = field(jobs, EXTENT + axis)
        method = field(jobs, METHOD + axis)
        blurs = field(jobs, BLURS + axis).to(tl.int32)
        taps = field(jobs, TAPS + axis).to(tl.int32)
        place = tl.minimum(tl.arange(0, BLOCK), SIZE - 1)
        unflipped = tl.where((axis == 1) & (field(jobs, FLIP) == 1), SIZE - 1 - place, place)
        ratio = length.to(tl.float32) / SIZE
        low = unflipped * ratio
        centre = low + 0.5 * ratio - 0.5
        first = tl.floor(centre).to(tl.int32) - taps // 2 + 1
        first = tl.where(method == AREA, low.to(tl.int32), first)
        nearest = (2 * unflipped + 1) * length // (2 * SIZE)
        first = tl.where(method == NEAREST, nearest.to(tl.int32), first)
        tl.store(firsts + (2 * tl.program_id(0) + axis) * SIZE + place, first)
        own_weights = weights + field(jobs, WEIGHTS + axis) + place
        tap = 0
        while tap < taps:
            source = (first + tap).to(tl.float32)
            overlap = tl.minimum(low + ratio, source + 1) - tl.maximum(low, source)
            weight = _blurred_interpolation(source - centre, method, ratio, blurs)
            weight = tl.where(method == AREA, tl.maximum(overlap, 0) / ratio, weight)
            tl.store(own_weights + tap * SIZE, tl.where(method == NEAREST, 1, weight))
            tap += 1


@triton.jit
def resample(
    buffer: tl.tensor,
    jobs: tl.tensor,
    firsts: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """RGB pixels through the filters. A tap outside the box reads the box's edge."""
    if field(jobs, ROUTE) != DIRECT:
        pixel = _output_pixels(SIZE, BLOCK)
        row = pixel // SIZE
        column = pixel % SIZE
        height, width = pair(jobs, EXTENT)
        taps_y, taps_x = pair(jobs, TAPS)
        first_y = tl.load(firsts + 2 * tl.program_id(0) * SIZE + row)
        first_x = tl.load(firsts + (2 * tl.program_id(0) + 1) * SIZE + column)
        weights_y = weights + field(jobs, WEIGHTS) + row
        weights_x = weights + field(jobs, WEIGHTS + 1) + column
        box = buffer + field(jobs, PIXELS)
        stride = field(jobs, STRIDE)
        red = tl.zeros((BLOCK,), tl.float32)
        green = tl.zeros((BLOCK,), tl.float32)
        blue = tl.zeros((BLOCK,), tl.float32)
        tap_y = 0
        while tap_y < taps_y:
            line = box + _clamp(first_y + tap_y, height - 1) * stride
            weight_y = tl.load(weights_y + tap_y * SIZE)
            tap_x = 0
            while tap_x < taps_x:
                at = line + 3 * _clamp(first_x + tap_x, width - 1)
                weight = weight_y * tl.load(weights_x + tap_x * SIZE)
                red += weight * tl.load(at).to(tl.float32)
                green += weight * tl.load(at + 1).to(tl.float32)
                blue += weight * tl.load(at + 2).to(tl.float32)
                tap_x += 1
            tap_y += 1
        own = out + tl.program_id(0).to(tl.int64) * (3 * SIZE * SIZE) + 3 * pixel
        tl.store(own, to_byte(red))
        tl.store(own + 1, to_byte(green))
        tl.store(own + 2, to_byte(blue))
