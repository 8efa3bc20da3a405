"""Guesses and indexes, kept in a cache that is never stale.

Each entry is saved with the stamps of every folder and file that was looked at to make it.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from trainer.config.data import DataConfig
from trainer.data import exclusions
from trainer.data.codecs.heic import HEIC_ADVICE, HEIC_SUFFIXES, heic_available
from trainer.data.guess.description import Guess, given_paths, guess
from trainer.data.guess.masks import mask_patterns
from trainer.data.index import Index
from trainer.data.readers.reading import omitting, read
from trainer.data.readers.spec import Description, description_from
from trainer.data.readers.tree import Trees
from trainer.data.storage import SETTLE_NANOSECONDS, Stamp, stamp
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, cache_folder

# Raise this when the guess or the form of an entry changes.
CACHE_VERSION = 7


class Scanner:
    def __init__(self, root: Path | None, data: DataConfig) -> None:
        self.root = root
        self.data = data
        self.trees = Trees()
        self._started = time.time_ns()
        self._paths = given_paths(data) | ({"root": root} if root else {})

    def guess(self, needs_train: bool) -> Guess:
        data = replace(self.data, exclude=exclusions.patterns(self.data))
        settings = [data.image_column, data.label_column, data.exclude, data.labels, data.group]
        path = self._entry([self._paths, settings, needs_train], ".json")
        with suppress(OSError, ValueError, TypeError, KeyError):
            values, stamps = json.loads(path.read_bytes())
            if _are_current(stamps):
                return Guess(**values | {"description": description_from(values["description"])})
        found = guess(self.trees, self.root, data, needs_train)
        entry = json.dumps([asdict(found), self.trees.stamps]).encode()
        self._save(path, lambda file: file.write(entry))
        return found

    def read(self, description: Description, split: str) -> tuple[Index, list[str]]:
        """The split with its labels as they are written, and the patterns of any masks in it."""
        spec = description[split]
        needed = [
            replace(description[name], classes={}, omitted=[]) for name in (split, *spec.without)
        ]
        path = self._entry(list(map(asdict, needed)), ".npz")
        try:
            index, (heic_row, masks, stamps) = Index.load(path, Path(spec.root))
        except UserError:
            stamps = None
        if stamps is None or not _are_current(stamps):
            index = read(self.trees, description, split)
            masks = mask_patterns(self.trees.of(spec), spec)
            heic_row = _first_heic(index)
            self._save(path, lambda file: index.save(file, [heic_row, masks, self.trees.stamps]))
        if heic_row is not None and not heic_available():
            raise UserError(f"{index.path(heic_row)}: {HEIC_ADVICE}")
        return omitting(index, set(spec.omitted)), masks

    def _entry(self, key: object, suffix: str) -> Path:
        # Stamps and messages keep the paths as they were typed.
        here = "" if all(path.is_absolute() for path in self._paths.values()) else os.getcwd()
        text = ascii([CACHE_VERSION, here, [path.resolve() for path in self._paths.values()], key])
        return cache_folder("index") / (xxhash.xxh3_128_hexdigest(text.encode()) + suffix)

    def _save(self, path: Path, write: Callable[[BinaryIO], object]) -> None:
        latest = max((found[0] for found in self.trees.stamps.values() if found), default=0)
        is_in_data = any(path.resolve().is_relative_to(at.resolve()) for at in self._paths.values())
        if latest < self._started - SETTLE_NANOSECONDS and not is_in_data:
            # A cache that cannot be written only costs time.
            with suppress(UserError), atomic_write(path) as file:
                write(file)


def _are_current(stamps: dict[str, Stamp]) -> bool:
    return all(stamp(path) == before for path, before in stamps.items())


def _first_heic(index: Index) -> int | None:
    """Few other suffixes end as these do, so the last letter rules most names out at once."""
    last = index.text[index.table["name_at"] + index.table["name_size"] - 1]
    letters = b"".join(suffix[-1:].encode() for suffix in HEIC_SUFFIXES)
    rows = np.flatnonzero(np.isin(last, list(letters + letters.upper())))
    found = zip(rows.tolist(), index.names(rows), strict=True)
    return next((row for row, name in found if name.lower().endswith(HEIC_SUFFIXES)), None)
