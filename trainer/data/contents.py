"""An image is known by its content: a 64-bit hash of its file's bytes."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.data.codecs.decode import Unreadable
from trainer.data.index import Index, Rows
from trainer.data.layouts.tree import SETTLE_NANOSECONDS, stamp
from trainer.data.pack.pack_format import source_digests
from trainer.data.storage import Location, read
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
    root = Path(index.root).resolve()
    path = cache_folder("contents") / f"{xxhash.xxh3_128_hexdigest(bytes(root))}.npy"
    cached = _load_cache(path)
    entries = _hash_all(index, cached)
    if not path.resolve().is_relative_to(root):
        _update_cache(path, cached, entries)
    return entries["content"].copy()


def is_known(index: Index) -> bool:
    """False for the re-encoded images of a pack that did not record its sources' contents."""
    if index.storage != "pack" or index.layout == "pack, original files":
        return True
    return source_digests(index) is not None


def among(contents: Contents, others: Contents) -> Mask:
    return np.isin(contents, others) & (contents != UNKNOWN)


def repeats(contents: Contents) -> Mask:
    """The images that are copies of an earlier one."""
    repeated = contents != UNKNOWN
    repeated[np.unique(contents, return_index=True)[1]] = False
    return repeated


def hash_names(names: list[str], seed: int = 0) -> NDArray[np.uint64]:
    hashes = (xxhash.xxh3_64_intdigest(os.fsencode(name), seed) for name in names)
    return np.fromiter(hashes, np.uint64, len(names))


def images_fingerprint(index: Index, contents: Contents) -> str:
    """Changes with the images, their order and their labels, but not with their names."""
    digest = xxhash.xxh3_128(json.dumps(index.classes).encode())
    digest.update(index.labels.tobytes())
    digest.update(contents.tobytes())
    if index.storage == "pack":  # its pixels are not its sources'
        digest.update(index.table["checksum"].tobytes())
    return digest.hexdigest()


def content_fingerprint(index: Index) -> str:
    """Changes with any image's name, label or content, but not with its dates or the root."""
    digest = xxhash.xxh3_128(images_fingerprint(index, contents_of(index)).encode())
    digest.update(os.fsencode("\0".join(index.names())))
    return digest.hexdigest()


def _hash_all(index: Index, cached: np.ndarray) -> np.ndarray:
    chunks = np.array_split(np.arange(len(index)), range(CHUNK, len(index), CHUNK))
    # The readers of other archives keep state, and want their rows in order.
    threads = min(usable_cores(), MAX_THREADS) if index.storage in ("file", "tar") else 1
    hash_rows = partial(_hash_rows, index, cached, np.ascontiguousarray(cached["place"]))
    parts = []
    pool = ThreadPoolExecutor(threads)
    try:
        with progress("hash", len(index)) as bar:
            for part in pool.map(hash_rows, chunks):
                parts.append(part)
                bar.update(len(part))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every file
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


def _load_cache(path: Path) -> np.ndarray:
    """Sorted by place."""
    with suppress(OSError, ValueError, EOFError):
        cached = np.load(path, allow_pickle=False)
        if cached.dtype == _CACHED:
            return cached
    return np.empty(0, _CACHED)


def _update_cache(path: Path, cached: np.ndarray, entries: np.ndarray) -> None:
    trusted = entries[(entries["stamp"] != 0) & (entries["content"] != UNKNOWN)]
    merged = np.concatenate([trusted, cached])
    # np.unique keeps the first entry of each place, which is the newer.
    merged = merged[np.unique(merged["place"], return_index=True)[1]]
    if not np.array_equal(merged, cached):
        with suppress(UserError), atomic_write(path) as file:  # the cache may be read-only
            np.save(file, merged)
