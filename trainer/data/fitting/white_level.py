"""The range that a training set's 16-bit images use. Sensors of 10 or 12 bits fill little of it."""

from contextlib import suppress

import numpy as np

from trainer.data.codecs.decode import FULL_RANGE, Unreadable, deep_samples
from trainer.data.index import Index, Rows
from trainer.data.storage import read
from trainer.data.suffixes import named_with

# Files are measured until their bytes and decoded samples pass the budget, within these counts.
FEWEST_FILES = 32
MOST_FILES = 2000
BUDGET_BYTES = 256 << 20
# Parquet is read by the row group, so its rows are taken in a few unbroken runs.
PARQUET_RUNS = 8
# Stuck pixels are no more than this share of an image, and this many bits above all the rest.
STUCK_SHARE = 1e-4
STUCK_BITS = 3
FEWEST_STUCK = 8


def measure_white_level(train: Index) -> int:
    """The sample that should become 255: the top of the fewest bits that hold the set's samples."""
    peaks, sound_peaks = [], []
    spent = 0
    for count, location in enumerate(train.locations(rows_to_measure(train))):
        if count >= FEWEST_FILES and spent > BUDGET_BYTES:
            break
        with suppress(Unreadable):
            data = bytes(read(location))
            spent += len(data)
            samples = deep_samples(data)
            if samples is not None:
                spent += samples.nbytes
                peaks.append(int(samples.max()))
                sound_peaks.append(_peak_without_stuck_pixels(samples))
    if not peaks:
        return FULL_RANGE
    bits = max(255, *peaks).bit_length()
    sound_bits = max(255, *sound_peaks).bit_length()
    # Where all but a few pixels are 0, those few are the picture.
    if bits - sound_bits >= STUCK_BITS and max(sound_peaks) > 0:
        bits = sound_bits
    return (1 << bits) - 1


def _peak_without_stuck_pixels(samples: np.ndarray) -> int:
    brightest = samples.max(2) if samples.ndim == 3 else samples
    stuck = max(FEWEST_STUCK, int(STUCK_SHARE * brightest.size))
    position = brightest.size - 1 - stuck
    if position < brightest.size // 2:
        return int(brightest.max())
    return int(np.partition(brightest, position, axis=None)[position])


def rows_to_measure(train: Index) -> Rows:
    """Those not named as JPEGs, which have 8 bits. Classes take turns, so a rare one is seen."""
    rows = np.flatnonzero(~named_with(train, (".jpg", ".jpeg")))
    if train.storage == "parquet":
        runs = np.array_split(rows, PARQUET_RUNS)
        return np.concatenate([run[: MOST_FILES // PARQUET_RUNS] for run in runs])
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(train.labels[rows], kind="stable")]
    labels = train.labels[rows]
    turns = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return rows[np.argsort(turns, kind="stable")[:MOST_FILES]]
