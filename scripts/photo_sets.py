"""Data sets of any size for the benchmarks, made from a few photos."""

import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from trainer.data.storage import SETTLE_NANOSECONDS


class PhotoSets:
    def __init__(self, scratch: Path, photos: Path | None) -> None:
        self.scratch = scratch
        found = photos.resolve().rglob("*") if photos else _drawn_photos(scratch)
        self.photos = sorted(path for path in found if path.suffix.lower() in (".jpg", ".jpeg"))
        if not self.photos:
            sys.exit(f"{photos} holds no JPEG files")

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def linked(self, train: int, val: int = 2, classes: int = 10) -> Path:
        root = self.new_folder()
        for path, photo in self._places(root, train, val, classes):
            path.symlink_to(photo)
        return root

    def distinct(self, train: int, val: int, classes: int = 10) -> Path:
        """Each file ends in its own path, so that none is a copy of another."""
        root = self.new_folder()
        for path, photo in self._places(root, train, val, classes):
            path.write_bytes(photo.read_bytes() + bytes(path))
        time.sleep(SETTLE_NANOSECONDS / 1e9)  # nothing is cached until the files have settled
        return root

    def _places(
        self, root: Path, train: int, val: int, classes: int
    ) -> Iterator[tuple[Path, Path]]:
        photos = cycle(self.photos)
        for split, count in (("train", train), ("val", val)):
            for number in range(count):
                path = root / split / f"class{number % classes}" / f"{number}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                yield path, next(photos)


def _drawn_photos(folder: Path) -> list[Path]:
    """Stand-ins with the size and weight of ImageNet's photos."""
    random = np.random.default_rng(0)
    for number in range(200):
        smooth = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).resize((500, 375))
        pixels = np.asarray(smooth) + random.normal(0, 9, (375, 500, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            folder / f"{number}.jpg", quality=95
        )
    return sorted(folder.glob("*.jpg"))
