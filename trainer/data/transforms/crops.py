"""Training crops: which part of a photo, and how it is resized."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from trainer.data.codecs.decode import PLAIN, Decoding, Photo
from trainer.data.codecs.jpeg import Box, Pixels

Integers = NDArray[np.int64]

# A crop is a pure function of a photo and this many uniform draws, which are used as follows.
DRAWS = 24
FLIP = 0
METHOD = 1
TOP = 2
LEFT = 3
AREAS = slice(4, DRAWS, 2)
ASPECTS = slice(5, DRAWS, 2)
# After the crop's draws come those for colour: three uniform, then three normal.
PHOTOMETRIC = slice(DRAWS, DRAWS + 3)
PCA = slice(DRAWS + 3, DRAWS + 6)

MAX_ASPECT = 4 / 3
# The AlexNet paper cuts 224 pixels from a square of 256.
CROP_SHARE = 224 / 256
# Crops that are scaled from the run's own are multiples of this, which suits the networks' strides.
SIZE_STEP = 16
METHODS = {
    "bilinear": [cv2.INTER_LINEAR],
    "nearest": [cv2.INTER_NEAREST_EXACT],
    "bicubic": [cv2.INTER_CUBIC],
    "random": [cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST_EXACT, cv2.INTER_CUBIC],
}
# Interpolation alone reads every source pixel only down to half size. Past that the source is
# blurred first, and past a third each output pixel is the mean of the area under it.
BLUR_ABOVE_RATIO = 2
AREA_ABOVE_RATIO = 3
# The widest blur that three taps can make.
THREE_TAP_VARIANCE = 2 / 3


@dataclass(frozen=True)
class TrainingCrop:
    size: int
    kind: str = "resized"
    min_area: float = 0.08
    interpolation: str = "bilinear"
    decoding: Decoding = PLAIN

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3)

    def boxes(self, heights: Integers, widths: Integers, draws: np.ndarray) -> Integers:
        """[N, 4]: top, left, height and width. Every batch source takes its boxes from here."""
        if self.kind == "resized":
            edges = _resized_boxes(heights, widths, self.min_area, draws)
        elif self.kind == "square":
            edges = _square_boxes(heights, widths, self.size, draws)
        elif self.kind == "whole":
            edges = [np.zeros_like(heights), np.zeros_like(widths), heights, widths]
        else:
            raise ValueError(f"unknown kind of crop: {self.kind}")
        return np.array(edges).T.astype(np.int64)

    def cutters(
        self, photos: Sequence[Photo], draws: np.ndarray
    ) -> list[Callable[[Photo, Sequence[float], Pixels], None]]:
        """For each photo, this transform with its box already found."""
        heights = np.array([photo.height for photo in photos])
        widths = np.array([photo.width for photo in photos])
        return [
            partial(self._cut, Box(*box)) for box in self.boxes(heights, widths, draws).tolist()
        ]

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None:
        [cut] = self.cutters([photo], np.array([draws]))
        cut(photo, draws, out)

    def _cut(self, box: Box, photo: Photo, draws: Sequence[float], out: Pixels) -> None:
        methods = METHODS[self.interpolation]
        method = methods[int(draws[METHOD] * len(methods))]
        pixels = photo.region(box, self.size)
        would_alias = max(pixels.shape[:2]) > BLUR_ABOVE_RATIO * self.size
        if would_alias and method != cv2.INTER_NEAREST_EXACT:
            out[:] = shrink(pixels, self.size, self.size, method)
        else:
            cv2.resize(pixels, (self.size, self.size), out, interpolation=method)
        if draws[FLIP] < 0.5:
            cv2.flip(out, 1, out)


def _resized_boxes(
    heights: Integers, widths: Integers, min_area: float, draws: np.ndarray
) -> list[np.ndarray]:
    """GoogLeNet's crop, with the log-uniform aspect and the ten attempts that torchvision uses."""
    areas = (heights * widths)[:, None] * (min_area + (1 - min_area) * draws[:, AREAS])
    # Unlike np.power, this is the C library's pow on every CPU, so boxes do not depend on the host.
    aspects = np.float_power(MAX_ASPECT, 2 * draws[:, ASPECTS] - 1)
    tried_rows = np.rint(np.sqrt(areas / aspects))
    tried_columns = np.rint(np.sqrt(areas * aspects))
    fits = (tried_rows > 0) & (tried_rows <= heights[:, None])
    fits &= (tried_columns > 0) & (tried_columns <= widths[:, None])
    first_fit = np.arange(len(fits)), fits.argmax(1)
    found = fits[first_fit]

    # When no attempt fits, the box is the largest central one with an allowed aspect.
    central_rows = np.minimum(heights, np.rint(widths * MAX_ASPECT))
    central_columns = np.minimum(widths, np.rint(heights * MAX_ASPECT))
    rows = np.where(found, tried_rows[first_fit], central_rows)
    columns = np.where(found, tried_columns[first_fit], central_columns)
    tops = np.where(found, draws[:, TOP] * (heights - rows + 1), (heights - rows) / 2)
    lefts = np.where(found, draws[:, LEFT] * (widths - columns + 1), (widths - columns) / 2)
    return [tops, lefts, rows, columns]


def scaled_side(crop: int, scale: float) -> int:
    return crop if scale == 1 else round(crop * scale / SIZE_STEP) * SIZE_STEP


def square_side(crop: int) -> int:
    return round(crop / CROP_SHARE)


def _square_boxes(
    heights: Integers, widths: Integers, crop: int, draws: np.ndarray
) -> list[np.ndarray]:
    """AlexNet's crop: a window at a whole-pixel offset in the rescaled central square."""
    side = square_side(crop)
    shorts = np.minimum(heights, widths)
    lengths = np.maximum(1, np.rint(crop * shorts / side))

    def starts(sizes: Integers, draw: int) -> np.ndarray:
        rescaled_offsets = np.floor(draws[:, draw] * (side - crop + 1))
        offsets = np.minimum(np.rint(rescaled_offsets * shorts / side), shorts - lengths)
        return (sizes - shorts) // 2 + offsets

    return [starts(heights, TOP), starts(widths, LEFT), lengths, lengths]


def shrink(pixels: Pixels, height: int, width: int, method: int = cv2.INTER_LINEAR) -> Pixels:
    """An antialiased resize, close to Pillow's bilinear and several times as fast."""
    ratios = pixels.shape[1] / width, pixels.shape[0] / height
    if max(ratios) > AREA_ABOVE_RATIO:
        method = cv2.INTER_AREA
    if method != cv2.INTER_AREA:
        # Pillow's triangle filter has a variance of ratio^2 / 6; interpolation supplies 1/6.
        across, down = (_blur_kernel(max(0, ratio**2 - 1) / 6) for ratio in ratios)
        pixels = np.asarray(
            cv2.sepFilter2D(pixels, -1, across, down, borderType=cv2.BORDER_REFLECT)
        )
    elif min(ratios) < 1:
        # OpenCV averages areas only if neither side grows, so a strip is resized a side at a time.
        shrunk = min(width, pixels.shape[1]), min(height, pixels.shape[0])
        pixels = np.asarray(cv2.resize(pixels, shrunk, interpolation=method))
        method = cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


def _blur_kernel(variance: float) -> np.ndarray:
    if variance <= THREE_TAP_VARIANCE:
        return np.array([variance / 2, 1 - variance, variance / 2], np.float32)
    return np.convolve(_blur_kernel(variance / 2), _blur_kernel(variance / 2))
