"""Caffe-style list files: train.txt and val.txt, with an image and its label on each line."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from trainer.data.index import Entry, Index
from trainer.data.layouts.tree import EXTENSION, SPLIT_NAMES, Tree, read_lines
from trainer.system.errors import UserError

_LINE = re.compile(
    rf"""["']?(?P<path>.+?{EXTENSION})["']?(?:\ *[,;\t]\ *|\ +)
        (?:"(?P<quoted>(?:[^"]|"")+)"|(?P<label>[^,;\t"]+))[\s,;]*""",
    re.IGNORECASE | re.VERBOSE,
)
_MENTIONS_IMAGE = re.compile(EXTENSION + r"\b", re.IGNORECASE)


def read(tree: Tree, split: str) -> Index | None:
    suffixes = (".txt", ".csv", ".tsv", "_list.txt")
    found = tree.find_any(*(name + end for name in SPLIT_NAMES[split] for end in suffixes))
    lines = read_lines(tree.watch(found)) if found else []
    # Kaggle's train_cls.txt and its kin name images without an extension, and hold no labels.
    if not found or not any(_MENTIONS_IMAGE.search(line) for _, line in lines):
        return None
    # Beside class folders, a file in some other form is the user's own affair.
    folder = tree.split_folder(split)
    if not any(_LINE.fullmatch(line) for _, line in lines) and tree.children(folder or "")[0]:
        return None
    folders: dict[str, set[str]] = {}
    index = Index.build(
        tree.root, f"list file {found}", _entries(tree, split, found, lines, folders)
    )
    # When each number has a folder to itself, the folders name the classes.
    names = {label: min(each) for label, each in folders.items() if len(each) == 1}
    own_folders = len(set(names.values()) - {""}) == len(folders) > 1
    return replace(index, numbering=names if own_folders else {})


def _entries(
    tree: Tree, split: str, found: str, lines: list[tuple[int, str]], folders: dict[str, set[str]]
) -> Iterator[Entry]:
    bases = [
        base for base in (tree.split_folder(split), "", tree.find("images")) if base is not None
    ]
    labels: dict[str, str] = {}
    for number, line in lines:
        where = f"{tree.root / found} line {number}"
        match = _LINE.fullmatch(line)
        if not match:
            if labels or _MENTIONS_IMAGE.search(line):
                raise UserError(f"{where} is not an image followed by one label: {line[:80]}")
            continue  # a title or a header
        listed = match["path"].replace("\\", "/")
        if os.path.isabs(listed):
            listed = os.path.relpath(listed, tree.root)
        path = next((path for base in bases if (path := tree.find(listed, base))), None)
        if path is None:
            raise UserError(f"{where} lists {listed}, which is not in {tree.root / bases[0]}")
        label = (match["label"] or match["quoted"].replace('""', '"')).strip()
        label = re.sub(r"^(\d+)\.0+$", r"\1", label)  # as a spreadsheet may save an integer
        if labels.setdefault(path, label) != label:
            raise UserError(f"{where} gives {listed} a second label; keep one")
        folder = os.path.dirname(path)
        folders.setdefault(label, set()).add("" if folder in bases else os.path.basename(folder))
        yield Entry(path, label)
