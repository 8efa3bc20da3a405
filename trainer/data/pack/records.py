"""The kinds of record in a pack, and telling which of them the GPU can read.

A checksum proves only that a record is as it was written, so nothing here trusts its fields.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trainer.data.codecs.decode import RAW_MAGIC
from trainer.data.codecs.jpeg import TILE, TILED_MAGIC, Bytes, Pixels
from trainer.data.codecs.jpeg_tables import PREFIX_BYTES, shared_header
from trainer.data.transforms.crops import Integers

_TILED_PREFIX = np.dtype(
    [("magic", "S4"), ("size", "<u2", 2), ("size_at", "<u2"), ("header_bytes", "<u2")]
)
_RAW_PREFIX = np.dtype([("magic", "S4"), ("size", "<u4", 2)])


class Kind(IntEnum):
    OTHER = 0  # a file's own bytes, or a record that is not as our writer makes them
    TILED = 1
    RAW = 2


class Survey(NamedTuple):
    kinds: Integers
    sizes: Integers  # [N, 2]: height and width, or zeros for `Kind.OTHER`


def survey(memory: Pixels, starts: Integers, lengths: Integers, quality: int) -> Survey:
    """Of the records that lie in `memory`, which is longer than a JPEG's header."""
    has_prefix = lengths > PREFIX_BYTES
    prefixes = _bytes_at(memory, starts * has_prefix, PREFIX_BYTES)
    raw = prefixes.view(_RAW_PREFIX)[:, 0]
    tiled = prefixes.view(_TILED_PREFIX)[:, 0]
    kinds = np.zeros(len(starts), np.int64)
    sizes = np.zeros((len(starts), 2), np.int64)

    rows = np.flatnonzero(has_prefix & (raw["magic"] == RAW_MAGIC))
    if len(rows):
        pixels = raw["size"][rows].prod(1, dtype=np.float64)  # two uint32 can overflow an int64
        rows = rows[PREFIX_BYTES + 3 * pixels == lengths[rows]]
        kinds[rows] = Kind.RAW
        sizes[rows] = raw["size"][rows]

    rows = np.flatnonzero(has_prefix & (tiled["magic"] == TILED_MAGIC))
    if len(rows):
        rows = rows[_sound_tiled(memory, starts[rows], lengths[rows], tiled[rows], quality)]
        kinds[rows] = Kind.TILED
        sizes[rows] = tiled["size"][rows]
    return Survey(kinds, sizes)


def survey_alone(record: Bytes, quality: int) -> tuple[Kind, int]:
    """One record's kind, and its pixels unless it is `Kind.OTHER`."""
    padding = bytes(len(shared_header(quality).data))
    memory = np.frombuffer(bytes(record) + padding, np.uint8)
    [kind], [size] = survey(memory, np.array([0]), np.array([len(record)]), quality)
    return Kind(kind), int(size.prod())


def _sound_tiled(
    memory: Pixels, starts: Integers, lengths: Integers, prefixes: np.ndarray, quality: int
) -> Integers:
    """The positions of those that have the pack's tables, and tiles that fill the record."""
    header = shared_header(quality)
    tiles = (prefixes["size"].astype(np.int64) + TILE - 1) // TILE
    counts = tiles[:, 0] * tiles[:, 1]
    scan_bytes = lengths - PREFIX_BYTES - 2 * counts - len(header.data)
    plausible = (counts > 0) & (scan_bytes > 0) & (prefixes["header_bytes"] == len(header.data))
    rows = np.flatnonzero(plausible & (prefixes["size_at"] == header.size_at))
    if not len(rows):
        return rows
    counts = counts[rows]
    table_starts = starts[rows] + PREFIX_BYTES
    header_starts = table_starts + 2 * counts

    headers = _bytes_at(memory, header_starts, len(header.data))
    expected = np.frombuffer(header.data, np.uint8)
    size_fields = slice(header.size_at, header.size_at + 4)
    headers[:, size_fields] = expected[size_fields]
    has_tables = (headers == expected).all(1)

    view = memory.data
    spans = zip(table_starts.tolist(), header_starts.tolist(), strict=True)
    tile_lengths = np.frombuffer(b"".join([view[start:end] for start, end in spans]), "<u2")
    # Summing in 16 bits is several times as fast. The kernels stop at a record's end regardless.
    totals = np.add.reduceat(tile_lengths, counts.cumsum() - counts, dtype=np.uint16)
    return rows[has_tables & (totals == scan_bytes[rows].astype(np.uint16))]


def _bytes_at(memory: Pixels, starts: Integers, count: int) -> Pixels:
    """[N, count]. As items of `count` bytes that overlap, each is copied in one piece."""
    items = np.ndarray(len(memory) - count + 1, f"V{count}", memory, strides=(1,))
    return items[starts].view(np.uint8).reshape(-1, count)
