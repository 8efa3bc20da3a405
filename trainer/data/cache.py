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
from trainer.data.suffixes import named_with
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, cache_folder

# Raise this when the guess or the form of an entry changes.
CACHE_VERSION = 8


class Scanner:
    def __init__(self, root: Path | None, data: DataConfig) -> None:
        self.root = root
        self.data = data
        self.trees = Trees()
        self._read: dict[Path, tuple[Index, list[str]]] = {}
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
        specs = (description[name] for name in (split, *spec.without))
        path = self._entry([asdict(replace(one, classes={}, omitted=[])) for one in specs], ".npz")
        if path not in self._read:
            self._read[path] = self._indexed(description, split, path)
        index, masks = self._read[path]
        return omitting(index, set(spec.omitted)), masks

    def _indexed(self, description: Description, split: str, path: Path) -> tuple[Index, list[str]]:
        spec = description[split]
        try:
            index, (heic_rows, masks, stamps) = Index.load(path, Path(spec.root))
        except UserError:
            stamps = None
        if stamps is None or not _are_current(stamps):
            index = read(self.trees, description, split)
            masks = mask_patterns(self.trees.of(spec), spec)
            heic_rows = np.flatnonzero(named_with(index, HEIC_SUFFIXES))[:1].tolist()
            self._save(path, lambda file: index.save(file, [heic_rows, masks, self.trees.stamps]))
        if heic_rows and not heic_available():
            raise UserError(f"{index.path(heic_rows[0])}: {HEIC_ADVICE}")
        return index, masks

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
