"""A folder for each class, under train/ and val/ or directly under the root."""

import os
from collections.abc import Iterator

from trainer.data.index import Entry, Index
from trainer.data.layouts import tars
from trainer.data.layouts.tree import IMAGE_NAME, SPLIT_NAMES, Tree

UNSPLIT = "class folders, unsplit"


def read(tree: Tree, split: str) -> Index | None:
    folder = "" if split == "train" and _is_unsplit(tree) else tree.split_folder(split)
    if folder is None:
        return None
    layout = "class folders" if folder else UNSPLIT
    index = Index.build(tree.root, layout, _entries(tree, folder))
    return index if len(index) else None


def _is_unsplit(tree: Tree) -> bool:
    if tree.split_folder("val") or any(tars.official(tree, split) for split in SPLIT_NAMES):
        return False
    train = tree.split_folder("train")
    if train is None:
        return True
    # Beside car/ and boat/, a train/ with only photos in it is a class. Beside test/ it is not.
    subfolders, files = tree.children(train)
    siblings = {name.lower() for name in tree.children("")[0]} - {train.lower()}
    is_flat = not subfolders and any(map(IMAGE_NAME.search, files))
    return is_flat and bool(siblings) and not any(name.startswith("test") for name in siblings)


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
