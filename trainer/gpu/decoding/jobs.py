"""The table that tells the GPU's kernels what to do with each image of a batch.

The kernels work on one buffer: this table, the batch's records, then room for RGB pixels.
"""

from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from trainer.data.codecs.jpeg import TILE
from trainer.data.codecs.jpeg_tables import PREFIX_BYTES
from trainer.data.transforms import crops
from trainer.data.transforms.crops import Integers, TrainingCrop

# Pairs are vertical, then horizontal.
JOB = np.dtype(
    [
        ("route", "<i8"),
        ("record", "<i8"),  # its first byte in the buffer
        ("record_end", "<i8"),
        ("size", "<i8", 2),  # of the image
        ("corner", "<i8", 2),  # of the box
        ("extent", "<i8", 2),
        ("flip", "<i8"),
        ("tile_corner", "<i8", 2),  # the tiles that are decoded
        ("tile_extent", "<i8", 2),
        ("first_tile", "<i8"),  # their place among the batch's
        ("pixels", "<i8"),  # the box's first RGB byte in the buffer
        ("stride", "<i8"),  # the bytes from one row of them to the next
        ("method", "<i8", 2),  # as OpenCV numbers them
        ("blurs", "<i8", 2),  # how many three-tap blurs come before the interpolation
        ("taps", "<i8", 2),
        ("weights", "<i8", 2),  # the place of the filter's first weight among the batch's
    ]
)
# Small photos have more colour detail in a pixel, which `Route.DIRECT` would show too sharply.
DIRECT_FROM_SIDE = 128


class Route(IntEnum):
    DIRECT = 0  # tiles -> the crop in one kernel: bilinear, and down to half size at most
    CONVERTED = 1  # tiles -> RGB -> any filter
    RGB = 2  # RGB -> any filter


class Gathered(NamedTuple):
    """Where a batch's images are in the buffer."""

    starts: Integers
    ends: Integers
    sizes: Integers  # [N, 2]
    is_tiled: NDArray[np.bool_]
    # The CPU has already cropped these: they are pixels with no prefix, and only need copying.
    is_cropped: NDArray[np.bool_]


class Plan(NamedTuple):
    """What the kernels need room for."""

    host_bytes: int
    buffer_bytes: int
    tiles: int
    weights: int
    any_direct: bool


def plan(jobs: np.ndarray, images: Gathered, crop: TrainingCrop, draws: np.ndarray) -> Plan:
    """Fills `jobs`."""
    sizes = images.sizes
    boxes = crop.boxes(sizes[:, 0], sizes[:, 1], draws)
    boxes[images.is_cropped] = (0, 0, crop.size, crop.size)
    corners = boxes[:, :2]
    extents = boxes[:, 2:]
    jobs["record"] = images.starts
    jobs["record_end"] = images.ends
    jobs["size"] = sizes
    jobs["corner"] = corners
    jobs["extent"] = extents
    jobs["flip"] = (draws[:, crops.FLIP] < 0.5) & ~images.is_cropped

    # One more pixel each way, because colour is interpolated from neighbours.
    first_tiles = np.maximum(corners - 1, 0) // TILE
    last_tiles = np.minimum(corners + extents, sizes - 1) // TILE
    tile_extents = (last_tiles + 1 - first_tiles) * images.is_tiled[:, None]
    tile_counts = tile_extents[:, 0] * tile_extents[:, 1]
    jobs["tile_corner"] = first_tiles * images.is_tiled[:, None]
    jobs["tile_extent"] = tile_extents
    jobs["first_tile"] = _offsets(tile_counts)

    choices = np.array(crops.METHODS[crop.interpolation])
    methods = choices[(draws[:, crops.METHOD] * len(choices)).astype(np.int64)]
    methods[images.is_cropped] = cv2.INTER_NEAREST_EXACT
    is_direct = images.is_tiled & (methods == cv2.INTER_LINEAR)
    is_direct &= np.maximum(boxes[:, 2], boxes[:, 3]) <= crops.BLUR_ABOVE_RATIO * crop.size
    is_direct &= np.minimum(sizes[:, 0], sizes[:, 1]) >= DIRECT_FROM_SIDE
    jobs["route"] = np.where(images.is_tiled, Route.CONVERTED.value, Route.RGB.value)
    jobs["route"][is_direct] = Route.DIRECT

    host_bytes = int(images.ends.max())
    tiles = int(tile_counts.sum())
    if is_direct.all():
        return Plan(host_bytes, host_bytes, tiles, 0, True)
    buffer_bytes = _place_pixels(jobs, images, host_bytes)
    weights = _choose_filters(jobs, methods, crop.size)
    return Plan(host_bytes, buffer_bytes, tiles, weights, bool(is_direct.any()))


def _place_pixels(jobs: np.ndarray, images: Gathered, free: int) -> int:
    """Converted boxes go in the buffer from `free` on. Returns where they end."""
    is_converted = jobs["route"] == Route.CONVERTED.value
    tops, lefts = jobs["corner"].T
    rows, columns = jobs["extent"].T
    widths = images.sizes[:, 1]
    converted_bytes = 3 * rows * columns * is_converted
    first_pixels = images.starts + np.where(images.is_cropped, 0, PREFIX_BYTES)
    in_record = first_pixels + 3 * (tops * widths + lefts)
    jobs["pixels"] = np.where(is_converted, free + _offsets(converted_bytes), in_record)
    jobs["stride"] = 3 * np.where(is_converted, columns, widths)
    return free + int(converted_bytes.sum())


def _choose_filters(jobs: np.ndarray, drawn: Integers, size: int) -> int:
    """The filters of `TrainingCrop` and `crops.shrink`. Returns how many weights they have."""
    ratios = jobs["extent"] / size
    largest = np.maximum(ratios[:, :1], ratios[:, 1:])
    methods = np.repeat(drawn[:, None], 2, axis=1)
    would_alias = (largest > crops.BLUR_ABOVE_RATIO) & (methods != cv2.INTER_NEAREST_EXACT)
    averaged = would_alias & ((largest > crops.AREA_ABOVE_RATIO) | (methods == cv2.INTER_AREA))
    methods[averaged] = np.where(ratios < 1, cv2.INTER_LINEAR, cv2.INTER_AREA)[averaged]
    is_wide = (ratios**2 - 1) / 6 > crops.THREE_TAP_VARIANCE
    blurs = np.where(is_wide, 2, 1) * (would_alias & ~averaged)

    taps = np.where(methods == cv2.INTER_CUBIC, 4, 2) + 2 * blurs
    taps = np.where(methods == cv2.INTER_AREA, np.ceil(ratios).astype(np.int64) + 1, taps)
    taps[methods == cv2.INTER_NEAREST_EXACT] = 1
    taps[jobs["route"] == Route.DIRECT.value] = 0
    jobs["method"] = methods
    jobs["blurs"] = blurs
    jobs["taps"] = taps
    jobs["weights"] = size * _offsets(taps.ravel()).reshape(taps.shape)
    return size * int(taps.sum())


def _offsets(counts: Integers) -> Integers:
    return counts.cumsum() - counts
