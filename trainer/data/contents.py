"""An image is known by its content: a 64-bit hash of its file's bytes."""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.data.codecs.decode import Unreadable
from trainer.data.index import Index, Rows
from trainer.data.pack.pack_format import source_digests
from trainer.data.storage import SETTLE_NANOSECONDS, Location, read, stamp
from trainer.system.console import progress
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, cache_folder
from trainer.system.processes import usable_cores

Contents = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# The content of an empty or unreadable file. It is a copy of nothing.
UNKNOWN = 0
CHUNK = 256
MAX_THREADS = 16
# An image's place and its file's stamp, both hashed, and the content that was read there.
_CACHED = np.dtype([("place", "<u8"), ("stamp", "<u8"), ("content", "<u8")])


def contents_of(index: Index) -> Contents:
    """A file is read again only when it has changed. A pack gives its source images' contents."""
    if index.storage == "pack":
        digests = source_digests(index)
        if digests is not None:
            return digests
        return np.where(index.table["size"] > 0, index.table["checksum"], np.uint64(UNKNOWN))
    if not len(index):
        return np.empty(0, np.uint64)
    path = cache_file("contents", index)
    cached = load_cached(path, _CACHED)
    cached = np.empty(0, _CACHED) if cached is None else cached
    hash_rows = partial(_hash_rows, index, cached, np.ascontiguousarray(cached["place"]))
    entries = in_chunks("hash", index, np.arange(len(index)), hash_rows)
    trusted = entries[(entries["stamp"] != 0) & (entries["content"] != UNKNOWN)]
    merged = np.concatenate([trusted, cached])
    # np.unique sorts by place, and keeps the first entry of each, which is the newer.
    merged = merged[np.unique(merged["place"], return_index=True)[1]]
    if not np.array_equal(merged, cached):
        save_cached(path, merged, index)
    return entries["content"].copy()


def with_hashes(index: Index) -> Index:
    return replace(index, hashes=contents_of(index))


def known(index: Index) -> Contents:
    """The hashes that the index carries, or else those of its files."""
    return contents_of(index) if index.hashes is None else index.hashes


def is_known(index: Index) -> bool:
    """False for the re-encoded images of a pack that did not record its sources' contents."""
    if index.storage != "pack" or index.layout == "pack, original files":
        return True
    return source_digests(index) is not None


def among(contents: Contents, others: Contents) -> Mask:
    return np.isin(contents, others) & (contents != UNKNOWN)


def union(*sets: Contents) -> Contents:
    merged = np.sort(np.concatenate(sets))
    return merged[np.diff(merged, prepend=np.uint64(UNKNOWN)) != 0]


def first_rows(keys: Contents) -> Rows:
    """For each row, the first with its key. A key of 0 is like no other."""
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(keys == UNKNOWN, np.arange(len(keys)), firsts[numbers])


def repeats(contents: Contents) -> Mask:
    """The images that are copies of an earlier one."""
    return first_rows(contents) != np.arange(len(contents))


def hash_names(names: list[str], seed: int = 0) -> NDArray[np.uint64]:
    encoding = sys.getfilesystemencoding()
    encoded = (name.encode(encoding, "surrogateescape") for name in names)
    hashes = (xxhash.xxh3_64_intdigest(name, seed) for name in encoded)
    return np.fromiter(hashes, np.uint64, len(names))


def images_fingerprint(index: Index) -> str:
    """Changes with the images, their order and their labels, but not with their names."""
    digest = xxhash.xxh3_128(json.dumps(index.classes).encode())
    digest.update(index.labels.tobytes())
    digest.update(known(index).tobytes())
    if index.storage == "pack":  # its pixels are not its sources'
        digest.update(index.table["checksum"].tobytes())
    return digest.hexdigest()


def content_fingerprint(index: Index) -> str:
    """Changes with any image's name, label or content, but not with its dates or the root."""
    digest = xxhash.xxh3_128(images_fingerprint(index).encode())
    digest.update(os.fsencode("\0".join(index.names())))
    return digest.hexdigest()


def in_chunks(
    task: str, index: Index, rows: Rows, measure: Callable[[Rows], np.ndarray]
) -> np.ndarray:
    """`measure` of all the rows, on every core and with a progress bar."""
    chunks = np.array_split(rows, range(CHUNK, len(rows), CHUNK))
    # The parquet reader keeps state, and wants its rows in order.
    threads = 1 if index.storage == "parquet" else min(usable_cores(), MAX_THREADS)
    parts = []
    # On Ctrl-C, `map` cancels the chunks that have not begun.
    with ThreadPoolExecutor(threads) as pool, progress(task, len(rows)) as bar:
        for part in pool.map(measure, chunks):
            parts.append(part)
            bar.update(len(part))
    return np.concatenate(parts)


def _hash_rows(index: Index, cached: np.ndarray, places: Contents, rows: Rows) -> np.ndarray:
    locations = index.locations(rows)
    root_length = len(os.path.join(index.root, ""))
    entries = np.zeros(len(rows), _CACHED)
    entries["place"] = [_hashed(place.path[root_length:], *place[2:]) for place in locations]
    stamps = {path: _stamp(path) for path in {location.path for location in locations}}
    entries["stamp"] = [stamps[location.path] for location in locations]
    if len(cached):
        nearest = cached[np.searchsorted(places, entries["place"]).clip(max=len(cached) - 1)]
        unchanged = (nearest["place"] == entries["place"]) & (nearest["stamp"] == entries["stamp"])
        entries["content"][unchanged] = nearest["content"][unchanged]
    missing = np.flatnonzero(entries["content"] == UNKNOWN)
    entries["content"][missing] = [_content(locations[at]) for at in missing.tolist()]
    return entries


def _hashed(*values: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(values).encode())


def _stamp(path: str) -> int:
    """Changes on any write, because no program can set ctime back. 0 if it cannot be trusted."""
    found = stamp(path)
    if not found or found[0] > time.time_ns() - SETTLE_NANOSECONDS:
        return 0
    return _hashed(*found)


def _content(location: Location) -> int:
    try:
        data = read(location)
    except Unreadable:
        return UNKNOWN
    return xxhash.xxh3_64_intdigest(data) if len(data) else UNKNOWN


def cache_file(kind: str, index: Index, variant: object = "") -> Path:
    """One file for each root."""
    key = bytes(Path(index.root).resolve()) + str(variant).encode()
    return cache_folder(kind) / f"{xxhash.xxh3_128_hexdigest(key)}.npy"


def load_cached(path: Path, dtype: np.dtype) -> np.ndarray | None:
    with suppress(OSError, ValueError, EOFError):
        cached = np.load(path, allow_pickle=False)
        if cached.dtype == dtype:
            return cached
    return None


def save_cached(path: Path, values: np.ndarray, index: Index) -> None:
    """Unless the cache is read-only, or lies inside the data set."""
    if not path.resolve().is_relative_to(Path(index.root).resolve()):
        with suppress(UserError), atomic_write(path) as file:
            np.save(file, values)
