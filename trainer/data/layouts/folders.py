"""A folder for each class, under train/ and val/ or directly under the root."""

import os
from collections.abc import Iterator

from trainer.data.index import Entry, Index
from trainer.data.layouts import tars
from trainer.data.layouts.tree import IMAGE_NAME, Tree


def read(tree: Tree, split: str) -> Index | None:
    folder = tree.split_folder(split)
    if folder is None:
        has_splits = (
            tree.split_folder("val") or tars.official(tree, "train") or tars.official(tree, "val")
        )
        if split == "val" or has_splits:
            return None
        folder = ""
    layout = "class folders" if folder else "class folders, unsplit"
    index = Index.build(tree.root, layout, _entries(tree, folder))
    return index if len(index) else None


def _entries(tree: Tree, folder: str) -> Iterator[Entry]:
    classes, files = tree.children(folder)
    tree.strays += [os.path.join(folder, name) for name in files if IMAGE_NAME.search(name)]
    real = (tree.root / folder).resolve()
    for name in classes:
        path, count = os.path.join(folder, name), 0
        for image in tree.images(path, frozenset({real, *real.parents})):
            count += 1
            yield Entry(image, name)
        if not count:
            tree.notes.append(f"{path}/ has no images")
