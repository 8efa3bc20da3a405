"""A flat folder whose files are named after their classes, as `cat.12.jpg` and `beagle_7.jpg` are.

`IMG_1.jpg` beside `DSC_1.jpg` looks the same, so this reading is offered but never assumed.
"""

import os
import re

from trainer.data.index import Entry, Index
from trainer.data.layouts.labels import merged_spellings
from trainer.data.layouts.source import Source
from trainer.data.layouts.tree import Tree

SETTING = "prefix"
LAYOUT = "classes in file names"


def prefix(path: str) -> str:
    """The name without its extension and its last number."""
    return re.sub(r"[\W_]*\d+\)?$", "", os.path.splitext(os.path.basename(path))[0])


def classes(tree: Tree, folder: str) -> list[str]:
    """Empty unless every name has a prefix, and the prefixes repeat."""
    prefixes = [prefix(path) for path in tree.images(folder)]
    found = sorted(set(prefixes))
    return found if all(found) and 1 < len(found) <= len(prefixes) / 2 else []


def source(tree: Tree, folder: str) -> Source | None:
    def read() -> Index:
        entries = (Entry(path, prefix(path)) for path in tree.images(folder))
        return merged_spellings(tree.index(LAYOUT, entries))

    return Source(LAYOUT, (folder,), read) if classes(tree, folder) else None
