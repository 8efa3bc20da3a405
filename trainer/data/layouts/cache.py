"""A data set's splits, indexed through a cache that is never stale.

Each entry is saved with the stamps of every folder and file that was looked at to make it.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from trainer.config.data import DataConfig
from trainer.data.codecs.heic import HEIC_ADVICE, HEIC_SUFFIXES, heic_available
from trainer.data.index import Index
from trainer.data.layouts.plan import Plan, given_paths, make_plan
from trainer.data.layouts.tree import SETTLE_NANOSECONDS, Stamp, stamp
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, cache_folder

# Raise this when a reader's results change.
CACHE_VERSION = 5


@dataclass(frozen=True)
class Summary:
    """A `Plan` with the layout of each split in place of its source."""

    layouts: dict[str, str]
    unsplit: bool
    unused: list[str]
    folders: list[str]
    places: list[str]


class Scanner:
    def __init__(self, root: Path | None, data: DataConfig) -> None:
        self.root = root
        self.data = data
        self.stamps: dict[str, Stamp] = {}
        self.started = time.time_ns()
        paths = given_paths(data) | ({"root": root} if root else {})
        self.places = [path.resolve() for path in paths.values()]
        # Stamps and messages keep the paths as they were typed.
        here = "" if all(path.is_absolute() for path in paths.values()) else os.getcwd()
        columns = (data.image_column, data.label_column)
        key = repr([CACHE_VERSION, here, paths, self.places, columns])
        self.key = xxhash.xxh3_128_hexdigest(key.encode())

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.root, self.data, self.stamps)

    @cached_property
    def summary(self) -> Summary:
        path = cache_folder("index") / f"{self.key}.json"
        with suppress(OSError, ValueError, TypeError):
            values, stamps = json.loads(path.read_bytes())
            if _are_current(stamps):
                return Summary(**values)
        plan = self.plan
        layouts = {split: source.layout for split, source in plan.sources.items()}
        summary = Summary(layouts, plan.unsplit, plan.unused, plan.folders, plan.places)
        self._save(
            path, lambda file: file.write(json.dumps([asdict(summary), self.stamps]).encode())
        )
        return summary

    def index(self, split: str) -> Index:
        index, heic_row = self._index(split)
        if heic_row is not None and not heic_available():
            raise UserError(f"{index.path(heic_row)}: {HEIC_ADVICE}")
        return index

    def _index(self, split: str) -> tuple[Index, int | None]:
        path = cache_folder("index") / f"{self.key}-{split}.npz"
        with suppress(UserError):
            index, (root, heic_row, stamps) = Index.load(path, Path())
            if _are_current(stamps):
                return replace(index, root=root), heic_row
        index = self.plan.sources[split].read()
        heic_row = _first_heic(index)
        self._save(path, lambda file: index.save(file, [index.root, heic_row, self.stamps]))
        return index, heic_row

    def _save(self, path: Path, write: Callable[[BinaryIO], object]) -> None:
        latest = max((found[0] for found in self.stamps.values() if found), default=0)
        is_in_data = any(map(path.resolve().is_relative_to, self.places))
        if latest < self.started - SETTLE_NANOSECONDS and not is_in_data:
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
