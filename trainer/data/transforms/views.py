"""Test-time views of a photo. Validation, eval and predict all resize here, with Pillow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from trainer.data.codecs.decode import FULL_RANGE, Photo, whole
from trainer.data.codecs.jpeg import Pixels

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
    """The workers' part. The device adds the mirrors, and cuts 10 crops from their one square."""

    crop: int
    resize: int
    crops: int = 1
    interpolation: str = "bilinear"
    white_level: int = FULL_RANGE

    @property
    def shape(self) -> tuple[int, ...]:
        side = self.resize if self.crops == 10 else self.crop
        return (72 if self.crops == 144 else 1, side, side, 3)

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None:
        for number, view in enumerate(self.of(Image.fromarray(whole(photo)))):
            out[number] = view

    def of(self, image: Image.Image) -> Iterator[np.ndarray]:
        if self.crops != 144:
            yield from map(np.asarray, self._squares(image, self.resize, self.shape[1]))
        else:
            for side in (round(self.resize * scale / SCALES[0]) for scale in SCALES):
                for square in self._squares(image, side, side, (0, 0.5, 1)):
                    pixels = np.asarray(square)
                    yield from (pixels[window] for window in self.five_windows(side))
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

    def five_windows(self, side: int) -> Iterator[tuple[slice, slice]]:
        """The corners and centre of a square."""
        far = side - self.crop
        for top, left in ((0, 0), (0, far), (far, 0), (far, far), (round(far / 2),) * 2):
            yield slice(top, top + self.crop), slice(left, left + self.crop)
