"""Find a split's layout and index it, through a cache that is never stale."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import xxhash

from trainer.data.index import Index
from trainer.data.layouts import READERS
from trainer.data.layouts.tree import Tree, stamp
from trainer.data.pack import pack_format
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, cache_folder

# Raise this when a reader's results change.
CACHE_VERSION = 1
# Some file systems count time in steps of 2 s: a second change within one would leave no trace.
SETTLE_NANOSECONDS = 2_000_000_000


def scan(root: Path, split: str) -> Index | None:
    if pack_format.is_pack(root):
        return pack_format.read(root, split)
    key = xxhash.xxh3_128_hexdigest(bytes(root.resolve()) + f":{split}:{CACHE_VERSION}".encode())
    cached = cache_folder("index") / f"{key}.npz"
    with suppress(UserError):
        index, stamps = Index.load(cached, root)
        if all(stamp(root / path) == before for path, before in stamps.items()):
            return index
    tree, started = Tree(root), time.time_ns()
    for reader in READERS:
        tree.notes, tree.strays = [], []
        if found := reader(tree, split):
            break
    else:
        return None
    if tree.strays:
        tree.notes.append(f"passed over {len(tree.strays):,} other files, such as {tree.strays[0]}")
    found = replace(found, notes=tree.notes)
    settled = all(
        not each or each[0] < started - SETTLE_NANOSECONDS for each in tree.stamps.values()
    )
    if settled and not cached.resolve().is_relative_to(root.resolve()):
        with suppress(UserError), atomic_write(cached) as file:  # a cache that cannot be written
            found.save(file, tree.stamps)
    return found
