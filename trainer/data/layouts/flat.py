"""A validation folder without class folders: Kaggle's, Tiny ImageNet's, or the official one."""

import csv
import re
from collections.abc import Callable
from pathlib import PurePath

from trainer.data.index import Entry, Index
from trainer.data.layouts import devkit
from trainer.data.layouts.tree import IMAGE_NAME, Tree, folded, read_lines
from trainer.system.errors import UserError

KAGGLE_CSV = "LOC_val_solution.csv"
_BOX = re.compile(r"(\s+-?\d+){4}.*")


def read(tree: Tree, split: str) -> Index | None:
    folder = tree.split_folder(split) if split == "val" else None
    if folder is None:
        return None
    subfolders, files = tree.children(folder)
    loose = [name for name in files if IMAGE_NAME.search(name)]
    # Sorting the official images into folders may have been left half done.
    is_flat = not subfolders or any(devkit.IMAGE_NUMBER.search(name) for name in loose)
    if not is_flat and [name.lower() for name in subfolders] != ["images"]:
        return None
    images = list(tree.images(folder))
    if not images:
        return None
    label_of: Callable[[str], str]
    if table := tree.find("val_annotations.txt", folder):
        layout, label_of = "Tiny ImageNet", _table(tree, table)
    elif table := _kaggle_csv(tree, folder):
        layout, label_of = "Kaggle's CSV", _table(tree, table)
    else:
        layout, label_of = "flat folder and devkit", devkit.labeller(tree, folder, len(images))
    return Index.build(tree.root, layout, (Entry(name, label_of(name)) for name in images))


def _kaggle_csv(tree: Tree, folder: str) -> str | None:
    """It lies beside ILSVRC/, which is above the root when the root is a folder inside that."""
    parts = tree.root.resolve().parts
    inside = next((up for up in (1, 2, 3) if parts[-up:][:1] == ("ILSVRC",)), 0)
    return tree.find_any(KAGGLE_CSV, f"{folder}/{KAGGLE_CSV}", "../" * inside + KAGGLE_CSV)


def _table(tree: Tree, table: str) -> Callable[[str], str]:
    """Rows of an image, its class, and perhaps boxes. Titles and headers match no image."""
    path = tree.watch(table)
    lines = read_lines(path)
    delimiter = next((each for each in "\t;," if lines and each in lines[-1][1]), " ")
    labels: dict[str, str] = {}
    for number, line in lines:
        name, label, *_ = *next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), ""
        key, label = _key(name), _BOX.sub("", label).strip()
        if label and labels.setdefault(key, label) != label:
            raise UserError(f"{path} line {number} gives {name} a second class; keep one")

    def label_of(image: str) -> str:
        if _key(image) not in labels:
            raise UserError(f"{path} has no label for {image}; add one or remove the image")
        return labels[_key(image)]

    return label_of


def _key(name: str) -> str:
    return folded(IMAGE_NAME.sub("", PurePath(name.strip()).name))
