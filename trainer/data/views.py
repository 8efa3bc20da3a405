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
# A longer strip could fill memory if resized whole. Resizing just its squares differs by rounding.
MAX_ASPECT = 16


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
            yield from map(np.asarray, self._squares(image, self.resize, self.crop))
        elif self.crops == 10:
            yield from self._five(next(self._squares(image, self.resize, self.resize)))
        else:
            for side in (round(self.resize * scale / SCALES[0]) for scale in SCALES):
                for square in self._squares(image, side, side, (0, 0.5, 1)):
                    yield from self._five(square)
                    yield np.asarray(next(self._squares(square, self.crop, self.crop)))

    def _squares(
        self, image: Image.Image, short: int, side: int, positions: Sequence[float] = (0.5,)
    ) -> Iterator[Image.Image]:
        """Squares of the image once its short side is resized to `short`."""
        size = width, height = (
            int(short * image.width / min(image.size)),
            int(short * image.height / min(image.size)),
        )
        method = FILTERS[self.interpolation]
        resized = image.resize(size, method) if max(size) <= MAX_ASPECT * short else None
        for at in positions:
            left, top = round((width - side) * at), round((height - side) * at)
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

    def _five(self, square: Image.Image) -> Iterator[np.ndarray]:
        pixels, far = np.asarray(square), square.width - self.crop
        for top, left in ((0, 0), (0, far), (far, 0), (far, far), (round(far / 2),) * 2):
            yield pixels[top : top + self.crop, left : left + self.crop]
