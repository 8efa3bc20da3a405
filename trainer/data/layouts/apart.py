"""A list may pick its images from among all. Those are then no training images."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from trainer.data.layouts import words
from trainer.data.layouts.source import Source, filtered, is_inside


def kept_apart(sources: dict[str, Source], roots: Mapping[str, Path]) -> dict[str, Source]:
    """`roots` has the folder that each source's paths and names start from."""
    train = sources.get("train")
    if train is None or not train.paths:
        return sources
    real = {split: os.path.realpath(roots[split]) for split in sources}
    places = {
        split: [os.path.normpath(os.path.join(real[split], path)) for path in source.paths]
        for split, source in sources.items()
    }
    lists = [
        split
        for split, source in sources.items()
        if split in _splits_within(train)
        and source.is_table
        and places[split][0] != places["train"][0]
        and any(is_inside(a, b) or is_inside(b, a) for a in places[split] for b in places["train"])
    ]
    if not lists:
        return sources

    def listed() -> Iterator[str]:
        for split in lists:
            for name in sources[split].read().names():
                yield os.path.relpath(os.path.join(real[split], name), real["train"])

    return sources | {"train": filtered(train, listed, keep=False)}


def _splits_within(train: Source) -> tuple[str, ...]:
    """train.txt says what to train on, but trainval.txt holds the validation images too."""
    name = train.paths[0]
    if not (train.is_table and words.split_of(name)):
        return "val", "test"
    return ("val",) if words.joins_splits(name) else ()
