"""`data=demo`: three patterns in two ranges of colour, drawn as JPEG files."""

import colorsys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from trainer.system.files import cache_folder, folder_made_once

HUES = {"warm": (-0.05, 0.14), "cool": (0.45, 0.68)}
PATTERNS = ("dots", "stripes", "grid")
IMAGES_PER_CLASS = {"train": 160, "val": 40}


def drawn() -> Path:
    return folder_made_once(cache_folder("demo-1"), _draw_all)


def _draw_all(root: Path) -> None:
    random = np.random.default_rng(0)
    for (split, count), hues, pattern in product(IMAGES_PER_CLASS.items(), HUES, PATTERNS):
        folder = root / split / f"{hues}_{pattern}"
        folder.mkdir(parents=True)
        for number in range(count):
            _draw(hues, pattern, random).save(folder / f"{number:03}.jpg", quality=90)


def _draw(hues: str, pattern: str, random: np.random.Generator) -> Image.Image:
    y, x = np.ogrid[: random.integers(96, 128), : random.integers(96, 128)]
    angle, period = random.uniform(0, np.pi), random.uniform(14, 24)
    along, across = (
        ((x * np.cos(turn) + y * np.sin(turn)) / period + random.random()) % 1 - 0.5
        for turn in (angle, angle + np.pi / 2)
    )
    inked = {
        "dots": np.hypot(along, across) < 0.25,
        "stripes": abs(along) < 0.25,
        "grid": np.minimum(abs(along), abs(across)) < 0.08,
    }[pattern]
    ink, ground = (
        np.array(
            colorsys.hsv_to_rgb(random.uniform(*HUES[hues]) % 1, random.uniform(0.5, 1), value)
        )
        for value in (random.uniform(0.8, 1), random.uniform(0.2, 0.45))
    )
    pixels = np.where(inked[..., None], ink, ground) + random.normal(0, 0.04, (*inked.shape, 1))
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))
