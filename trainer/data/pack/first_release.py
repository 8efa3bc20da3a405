"""Recognising a pack that version 0.1.0 wrote, which kept no hash of its source files."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from trainer.data.codecs.decode import Unreadable, encode_raw, open_photo
from trainer.data.codecs.jpeg import encode_tiled
from trainer.data.index import Index
from trainer.data.loading.workers import Workers
from trainer.data.pack import pack_format
from trainer.data.pack.encoding import Encoding
from trainer.data.storage import Location, read
from trainer.system.console import progress

CHUNK = 16


def changed_file(
    folder: Path, splits: dict[str, Index], encoding: Encoding, workers: Workers
) -> str | None:
    """A source image that no longer gives its record. `splits` have the pack's own names."""
    for split, source in splits.items():
        packed = pack_format.read(folder, split)
        assert packed is not None
        # A file that was unreadable has no row in training, and an empty record elsewhere.
        checksums = np.full(len(source), xxh3_64_intdigest(b""), np.uint64)
        by_name = np.argsort(source.table["name_at"])
        places = np.searchsorted(source.table["name_at"], packed.table["name_at"], sorter=by_name)
        checksums[by_name[places]] = packed.table["checksum"]
        chunks = np.array_split(np.arange(len(source)), range(CHUNK, len(source), CHUNK))
        calls = ((encoding, source.locations(rows), checksums[rows].tolist()) for rows in chunks)
        with progress(f"compare {split}", len(source)) as bar:
            for rows, matches in zip(chunks, workers.map(_match_all, calls), strict=True):
                if not all(matches):
                    return source.path(rows[matches.index(False)])
                bar.update(len(rows))
    return None


def _match_all(encoding: Encoding, locations: list[Location], checksums: list[int]) -> list[bool]:
    return [_matches(encoding, *pair) for pair in zip(locations, checksums, strict=True)]


def _matches(encoding: Encoding, location: Location, checksum: int) -> bool:
    record = b""
    with suppress(Unreadable):
        data = read(location)
        if xxh3_64_intdigest(data) == checksum:
            return True
        pixels = encoding.shrunk(open_photo(data, known_sound=True))  # it looked for no damage
        is_raw = encoding.format == "raw"
        record = encode_raw(pixels) if is_raw else encode_tiled(pixels, encoding.quality)
    return xxh3_64_intdigest(record) == checksum
