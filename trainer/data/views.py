"""Test-time views of a photo. Validation, eval and predict all resize here, with Pillow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from trainer.data.decode import Photo, whole
from trainer.data.jpeg import Pixels

FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "nearest": Image.Resampling.NEAREST,
    "bicubic": Image.Resampling.BICUBIC,
}
# Section 7 of the GoogLeNet paper, for a network whose usual short side is 256.
SCALES = (256, 288, 320, 352)


@dataclass(frozen=True)
class Views:
    """For 10 and 144 crops this makes half of the views; their mirrors are made on the device."""

    crop: int
    resize: int
    crops: int = 1
    interpolation: str = "bilinear"

    @property
    def shape(self) -> tuple[int, ...]:
        return (max(1, self.crops // 2), self.crop, self.crop, 3)

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None:
        for number, view in enumerate(self.of(Image.fromarray(whole(photo)))):
            out[number] = view

    def of(self, image: Image.Image) -> Iterator[np.ndarray]:
        if self.crops == 1:
            yield np.asarray(self._square(image, self.resize, self.crop))
        elif self.crops == 10:
            yield from self._five(self._square(image, self.resize, self.resize))
        else:
            for scale in SCALES:
                side = round(self.resize * scale / SCALES[0])
                for position in (0, 0.5, 1):
                    square = self._square(image, side, side, position)
                    yield from self._five(square)
                    yield np.asarray(self._square(square, self.crop, self.crop))

    def _square(self, image: Image.Image, short: int, side: int, at: float = 0.5) -> Image.Image:
        """A square of the image resized to a short side of `short`; the rest is never computed."""
        width, height = (int(short * each / min(image.size)) for each in image.size)
        left, top = round((width - side) * at), round((height - side) * at)
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + side) * image.width / width,
            (top + side) * image.height / height,
        )
        return image.resize((side, side), FILTERS[self.interpolation], box)

    def _five(self, square: Image.Image) -> Iterator[np.ndarray]:
        pixels, far = np.asarray(square), square.width - self.crop
        for top, left in ((0, 0), (0, far), (far, 0), (far, far), (round(far / 2),) * 2):
            yield pixels[top : top + self.crop, left : left + self.crop]
