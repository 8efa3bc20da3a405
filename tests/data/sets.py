"""Data sets written from a few lines, and what is found in them."""

import re
import shlex
import zlib
from collections import Counter
from itertools import product

import numpy as np
import pytest

from tests.photos import encoded, write
from trainer.config.data import DataConfig
from trainer.data.dataset import find_dataset
from trainer.system.errors import UserError

FORMATS = {"png": "PNG", "bmp": "BMP", "tif": "TIFF"}


def expand(pattern):
    """`{a,b}/{0..2}.jpg` as a shell would."""
    choices = []
    for at, part in enumerate(re.split(r"[{}]", pattern)):
        if at % 2 and ".." in part:
            first, last = map(int, part.split(".."))
            choices.append(map(str, range(first, last + 1)))
        else:
            choices.append(part.split(",") if at % 2 else [part])
    return ["".join(parts) for parts in product(*choices)]


def photo(name):
    """Different pixels for every name."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    pixels = random.integers(30, 226, (12, 12, 3), np.uint8)
    return encoded(pixels, FORMATS.get(name[-3:], "JPEG"))


def mask(name):
    pixels = np.zeros((12, 12), np.uint8)
    pixels[: zlib.crc32(name.encode()) % 12, 3:] = 255
    return encoded(pixels, FORMATS.get(name[-3:], "JPEG"))


def build(root, *items):
    """An item is a pattern of photos, `mask:` and a pattern of masks, or a path and its text."""
    for item in items:
        if isinstance(item, tuple):
            write(root / item[0], item[1])
        else:
            for name in expand(item.removeprefix("mask:")):
                write(root / name, mask(name) if item.startswith("mask:") else photo(name))
    return root


def rows(*patterns):
    return "".join(f"{line}\n" for pattern in patterns for line in expand(pattern))


def _value(key, value):
    return str(value).strip("[]").split(",") if key == "exclude" else str(value)


def found(root=None, **settings):
    settings = {key: _value(key, value) for key, value in settings.items()}
    return find_dataset(DataConfig(**({"root": str(root)} if root else {}) | settings))


def counts(dataset):
    """Such as "train a=2 b=2 | val a=1"."""
    parts = []
    for split, index in dataset.splits.items():
        numbers = Counter(index.classes[label] for label in index.labels)
        parts.append(" ".join([split, *(f"{name}={n}" for name, n in sorted(numbers.items()))]))
    return " | ".join(parts)


def after_each_advice(root, **settings):
    """The counts that come of following each option in a refusal."""
    with pytest.raises(UserError) as refusal:
        found(root, **settings)
    options = re.findall(r"(?:pass|or) (data\.\w+=.+?) \(", str(refusal.value))
    assert options, refusal.value
    results = []
    for option in options:
        advised = dict(word.removeprefix("data.").split("=", 1) for word in shlex.split(option))
        results.append(counts(found(**{"root": root} | settings | advised)))
    return results
