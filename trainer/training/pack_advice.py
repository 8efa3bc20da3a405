"""What a pack would gain a run that waits for its data."""

import shlex
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from trainer.config.compose import compose
from trainer.config.data import DataConfig
from trainer.data.codecs.decode import Unreadable, open_photo
from trainer.data.index import Index
from trainer.data.pack import pack_format
from trainer.data.pack.census import take_census
from trainer.data.pack.encoding import Encoding
from trainer.data.pack.pack_writer import format_bytes
from trainer.data.storage import Location, read
from trainer.data.transforms.crops import DRAWS, TrainingCrop
from trainer.gpu.toolchain import triton_obstacle
from trainer.system.environment import local_world_size
from trainer.system.processes import usable_cores

# Images are packed on trial until there are this many, or this much time has gone.
SAMPLE = 48
SAMPLE_SECONDS = 1.0
# With more of its records than this on the GPU, a pack is not worth making again.
GOOD_GPU_SHARE = 0.98
# The settings that find the images, which `pack` must be given too.
_LOCATING = ("root", "train", "val", "test", "image_column", "label_column", "names")


class Trial(NamedTuple):
    """One image, packed and then cropped."""

    record_bytes: int
    packing_seconds: float
    cropping_seconds_before: float
    cropping_seconds_after: float


def pack_advice(
    index: Index,
    data: DataConfig,
    device: torch.device,
    *,
    images_left: int,
    rate: float,
    step_rate: float,
) -> str | None:
    """One line, or None if a pack would not help. `step_rate` is `rate` without the waiting."""
    would_use_gpu = data.decode != "cpu" and triton_obstacle(device) is None
    if index.storage == "pack":
        share = take_census(index).gpu_share
        if not would_use_gpu or share >= GOOD_GPU_SHARE:
            return None
        cause = f"the GPU cannot decode {1 - share:.0%} of this pack, which an older version made"
        settings = pack_format.read_manifest(Path(index.root))["settings"]
    else:
        cause = "the run is waiting for its files to be decoded"
        settings = {}

    default = compose("pack", ["output=packed"])[0]
    defaults = Encoding(default.short_side, default.format, default.quality, default.shrink_val)
    changed = {key: value for key, value in settings.items() if value != defaults.settings()[key]}
    trials = _try_packing(index, replace(defaults, **changed), data.crop or 224)
    if not trials:
        return None
    size, packing, before, after = np.mean(trials, axis=0)
    new_rate = step_rate if would_use_gpu else min(step_rate, rate * before / after)
    if not 0 < rate < new_rate:
        return None
    saved = images_left * (1 / rate - 1 / new_rate)
    seconds = len(index) * packing / (usable_cores() * local_world_size())
    output = _unused_name(Path(data.root or data.name))
    words = [*_locating_words(data), *(f"{key}={value}" for key, value in changed.items())]
    return (
        f"{cause}: `{shlex.join(['trainer', 'pack', *words, f'output={output}'])}` takes about "
        f"{_duration(seconds)} and {format_bytes(len(index) * size)} for the training images, and "
        f"a run with {shlex.quote(f'data.root={output}')} would save about {_duration(saved)}"
    )


def _try_packing(index: Index, encoding: Encoding, crop: int) -> list[Trial]:
    trials = []
    deadline = time.perf_counter() + SAMPLE_SECONDS
    for location in index.locations(np.random.default_rng(0).permutation(index.spaced(SAMPLE))):
        with suppress(Unreadable):
            trials.append(_trial(location, encoding, TrainingCrop(crop)))
        if trials and time.perf_counter() > deadline:
            break
    return trials


def _trial(location: Location, encoding: Encoding, crop: TrainingCrop) -> Trial:
    draws = [0.5] * DRAWS
    out = np.empty(crop.shape, np.uint8)
    data = read(location)
    started = time.perf_counter()
    record = encoding.record(data, "train")
    packed = time.perf_counter()
    crop(open_photo(data), draws, out)
    cropped_source = time.perf_counter()
    crop(open_photo(memoryview(record)), draws, out)
    cropped_record = time.perf_counter()
    return Trial(
        len(record), packed - started, cropped_source - packed, cropped_record - cropped_source
    )


def _locating_words(data: DataConfig) -> list[str]:
    words = [] if data.name == "root" else [f"data={data.name}"]
    words += [f"data.{key}={getattr(data, key)}" for key in _LOCATING if getattr(data, key)]
    if data.holdout != DataConfig().holdout:
        words.append(f"data.holdout={data.holdout}")
    return words


def _unused_name(root: Path) -> Path:
    """In the working folder, unless that is inside the data set, which is never written to."""
    root = root.resolve()
    folder = root.parent if Path.cwd().is_relative_to(root) else Path()
    output = folder / f"{root.stem}-packed"
    number = 1
    while output.exists():
        number += 1
        output = folder / f"{root.stem}-packed-{number}"
    return output


def _duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{max(1, seconds):.0f} s"
