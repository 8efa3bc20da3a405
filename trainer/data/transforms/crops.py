"""Training crops: which part of a photo, and how it is resized."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from trainer.data.codecs.decode import FULL_RANGE, Photo
from trainer.data.codecs.jpeg import Box, Pixels

# A crop is a pure function of a photo and this many uniform draws.
FLIP, METHOD, TOP, LEFT, FIRST_ATTEMPT, DRAWS = 0, 1, 2, 3, 4, 24
MAX_ASPECT = 4 / 3
# The AlexNet paper cuts 224 pixels from a square of 256.
CROP_SHARE = 224 / 256
METHODS = {
    "bilinear": [cv2.INTER_LINEAR],
    "nearest": [cv2.INTER_NEAREST_EXACT],
    "bicubic": [cv2.INTER_CUBIC],
    "random": [cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT, cv2.INTER_CUBIC],
}

cv2.setNumThreads(0)  # the loader's processes already use every core


@dataclass(frozen=True)
class TrainingCrop:
    size: int
    kind: str = "resized"
    min_area: float = 0.08
    interpolation: str = "bilinear"
    white_level: int = FULL_RANGE

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3)

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None:
        if self.kind == "square":
            box = square_box(photo.height, photo.width, self.size, draws)
        else:
            box = resized_box(photo.height, photo.width, self.min_area, draws)
        methods = METHODS[self.interpolation]
        method = methods[int(draws[METHOD] * len(methods))]
        pixels = photo.region(box, self.size)
        # Interpolation alone reads every source pixel only down to half size.
        if max(pixels.shape[:2]) > 2 * self.size and method != cv2.INTER_NEAREST_EXACT:
            out[:] = shrink(pixels, self.size, self.size, method)
        else:
            cv2.resize(pixels, (self.size, self.size), out, interpolation=method)
        if draws[FLIP] < 0.5:
            cv2.flip(out, 1, out)


def resized_box(height: int, width: int, min_area: float, draws: Sequence[float]) -> Box:
    """GoogLeNet's crop, with the log-uniform aspect and the ten attempts that torchvision uses."""
    for attempt in range(FIRST_ATTEMPT, DRAWS, 2):
        area = height * width * (min_area + (1 - min_area) * draws[attempt])
        aspect = MAX_ASPECT ** (2 * draws[attempt + 1] - 1)
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = draws[TOP] * (height - rows + 1), draws[LEFT] * (width - columns + 1)
            return Box(int(top), int(left), rows, columns)
    rows, columns = min(height, round(width * MAX_ASPECT)), min(width, round(height * MAX_ASPECT))
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)


def square_side(crop: int) -> int:
    return round(crop / CROP_SHARE)


def square_box(height: int, width: int, crop: int, draws: Sequence[float]) -> Box:
    """AlexNet's crop: a window at a whole-pixel offset in the rescaled central square."""
    short, side = min(height, width), square_side(crop)
    length = max(1, round(crop * short / side))
    top, left = (
        min(round(int(draws[axis] * (side - crop + 1)) * short / side), short - length)
        for axis in (TOP, LEFT)
    )
    return Box((height - short) // 2 + top, (width - short) // 2 + left, length, length)


def shrink(pixels: Pixels, height: int, width: int, method: int = cv2.INTER_LINEAR) -> Pixels:
    """An antialiased resize, close to Pillow's bilinear and several times as fast."""
    ratios = pixels.shape[1] / width, pixels.shape[0] / height
    if max(ratios) > 3:
        method = cv2.INTER_AREA
    elif method != cv2.INTER_AREA:
        # Pillow's triangle filter has a variance of ratio^2 / 6; interpolation supplies 1/6.
        across, down = (_blur_kernel(max(0, ratio**2 - 1) / 6) for ratio in ratios)
        pixels = np.asarray(
            cv2.sepFilter2D(pixels, -1, across, down, borderType=cv2.BORDER_REFLECT)
        )
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


def _blur_kernel(variance: float) -> np.ndarray:
    if variance <= 2 / 3:
        return np.array([variance / 2, 1 - variance, variance / 2], np.float32)
    return np.convolve(_blur_kernel(variance / 2), _blur_kernel(variance / 2))
