"""Packs with exactly the records that a test wants, however wrong those are."""

import json
from dataclasses import replace

import numpy as np
import xxhash

from trainer.data.index import Entry, Index
from trainer.data.storage import forget_open_files


def pack_of(folder, records, quality=90):
    """An index of the records, each with a valid checksum."""
    forget_open_files()
    folder.mkdir(parents=True)
    (folder / "train.images").write_bytes(b"".join(records))
    manifest = {"kind": "trainer pack", "format": 1, "settings": {"quality": quality}}
    (folder / "pack.json").write_text(json.dumps(manifest))
    sizes = [len(record) for record in records]
    offsets = np.cumsum([0, *sizes]).tolist()
    entries = [
        Entry(f"{row}.jpg", str(row % 2), "train.images", offsets[row], size)
        for row, size in enumerate(sizes)
    ]
    index = Index.build(folder, "pack", entries, "pack")
    table = index.table.copy()
    table["checksum"] = [xxhash.xxh3_64_intdigest(record) for record in records]
    return replace(index, table=table)
