"""Small images for the tests."""

import io

import numpy as np
from PIL import Image

COLOURS = [(40, 60, 210), (40, 200, 60), (210, 50, 40), (200, 200, 40), (30, 30, 30), (220,) * 3]


def textured(height, width, seed=0):
    """Smooth shapes in many colours, with a little grain."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (max(2, height // 12), max(2, width // 12), 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
    return (smooth + random.normal(0, 4, smooth.shape)).clip(0, 255).astype(np.uint8)


def encoded(pixels, format="JPEG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tinted(number, seed, size=(48, 56)):
    """A JPEG whose class `number` shows in its colour."""
    pixels = 0.3 * textured(*size, seed) + 0.7 * np.array(COLOURS[number % len(COLOURS)])
    return encoded(pixels.astype(np.uint8), quality=90)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def write_classes(folder, classes, count, seed=0, size=(48, 56)):
    for number, name in enumerate(classes):
        for each in range(count):
            write(folder / name / f"{each}.jpg", tinted(number, [seed, number, each], size))
    return folder


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}
