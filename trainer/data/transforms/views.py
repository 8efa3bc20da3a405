"""Test-time views of a photo. Validation, eval and predict all resize here, with Pillow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from trainer.data.codecs.decode import PLAIN, Decoding, Photo, whole
from trainer.data.codecs.jpeg import Pixels

FILTERS = {method.name.lower(): method for method in Image.Resampling}
# Section 7 of the GoogLeNet paper, for a network whose usual short side is 256.
SCALES = (256, 288, 320, 352)
# A longer strip could fill memory if resized whole. Resizing just its squares differs by rounding.
MAX_ASPECT = 16


@dataclass(frozen=True)
class Views:
    """The workers' part. The device adds the mirrors, and cuts 10 crops from their one square."""

    crop: int
    resize: int
    crops: int = 1
    interpolation: str = "bilinear"
    decoding: Decoding = PLAIN
    # The whole image is squashed to the square, and nothing is cut from it at any `crops`.
    whole: bool = False
    mirrors: bool = True

    @property
    def windows(self) -> int:
        """The views of a photo that are not mirrors."""
        return 1 if self.whole or self.crops == 1 else self.crops // 2

    @property
    def adds_mirrors(self) -> bool:
        return self.mirrors and self.crops > 1

    @property
    def count(self) -> int:
        """The views of a photo that the network sees."""
        return 2 * self.windows if self.adds_mirrors else self.windows

    @property
    def shape(self) -> tuple[int, ...]:
        if self.windows == 5:
            return (1, self.resize, self.resize, 3)
        return (self.windows, self.crop, self.crop, 3)

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None:
        for number, view in enumerate(self.of(Image.fromarray(whole(photo)))):
            out[number] = view

    def of(self, image: Image.Image) -> Iterator[np.ndarray]:
        if self.whole:
            yield np.asarray(self._squashed(image))
        elif self.crops != 144:
            yield from map(np.asarray, self._squares(image, self.resize, self.shape[1]))
        else:
            for scale in SCALES:
                side = round(self.resize * scale / SCALES[0])
                for square in self._squares(image, side, side, (0, 0.5, 1)):
                    pixels = np.asarray(square)
                    yield from (pixels[window] for window in self.five_windows(side))
                    yield np.asarray(self._squashed(square))

    def _squashed(self, image: Image.Image) -> Image.Image:
        return image.resize((self.crop, self.crop), FILTERS[self.interpolation])

    def _squares(
        self, image: Image.Image, short: int, side: int, positions: Sequence[float] = (0.5,)
    ) -> Iterator[Image.Image]:
        """Squares of the image once its short side is resized to `short`."""
        width = int(short * image.width / min(image.size))
        height = int(short * image.height / min(image.size))
        method = FILTERS[self.interpolation]
        is_strip = max(width, height) > MAX_ASPECT * short
        resized = None if is_strip else image.resize((width, height), method)
        for position in positions:
            left = round((width - side) * position)
            top = round((height - side) * position)
            if resized:
                yield resized.crop((left, top, left + side, top + side))
            else:
                box = (
                    left * image.width / width,
                    top * image.height / height,
                    (left + side) * image.width / width,
                    (top + side) * image.height / height,
                )
                yield image.resize((side, side), method, box)

    def five_windows(self, side: int) -> Iterator[tuple[slice, slice]]:
        """The corners and centre of a square."""
        far = side - self.crop
        middle = round(far / 2)
        for top, left in ((0, 0), (0, far), (far, 0), (far, far), (middle, middle)):
            yield slice(top, top + self.crop), slice(left, left + self.crop)
