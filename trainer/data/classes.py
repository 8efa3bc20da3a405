"""Class names: what integer labels stand for, and matching one list of classes to another."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from trainer.data.builtin.imagenet import WNIDS, display_name
from trainer.data.index import Index
from trainer.data.layouts.tree import Tree, read_lines
from trainer.system.errors import UserError

NAMES_FILES = (
    "classes.txt",
    "classnames.txt",
    "class_names.txt",
    "names.txt",
    "synsets.txt",
    "synset_words.txt",
    "LOC_synset_mapping.txt",
)
_NUMBERED = re.compile(r"(\d+)\s*[\s,;:]\s*(.+)")


def is_numbered(index: Index) -> bool:
    return index.storage != "pack" and all(name.isdecimal() for name in index.classes)


def number_names(index: Index, names_file: str | None, whole: bool) -> tuple[dict[int, str], str]:
    """What the labels of a numbered index are called, and who says so. Empty if nobody does.

    `whole` says that every class has an image in this split, as in a training split.
    """
    numbers = {int(name) for name in index.classes}
    if not names_file and index.numbering is not None:
        found = Tree(Path(index.root)).find_any(*NAMES_FILES)
        names_file = found and str(Path(index.root, found))
    if names_file:
        names, source = _read_names(Path(names_file), max(numbers) if whole else None), names_file
    else:
        names = {int(number): name for number, name in (index.numbering or {}).items()}
        source = "the data set"
    is_imagenet = len(names) == 1000 and names.get(0, "").lower().startswith("tench")
    if is_imagenet or (not names and numbers == set(range(1000))):
        return dict(enumerate(WNIDS)), "ImageNet's 1000 sorted wnids"
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise UserError(f"{source} gives {count} labels the name '{name}'; make them differ")
    return names, source


def _read_names(path: Path, largest: int | None) -> dict[int, str]:
    lines = [line.rstrip(",;\t") for _, line in read_lines(path)]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    firsts = [int(match[1]) for match in numbered]
    counted = list(range(len(firsts))), list(range(1, len(firsts) + 1))
    if len(numbered) >= max(2, len(lines) - 1) and sorted(firsts) in counted:
        return {int(match[1]): _class_name(match[2]) for match in numbered}
    # A title line, or labels that count from 1, would shift every name without an error.
    if largest is not None and len(lines) != largest + 1:
        raise UserError(
            f"{path} has {len(lines)} names, but the labels run from 0 to {largest}; "
            "give one name for each, or start each line with its number"
        )
    return dict(enumerate(map(_class_name, lines)))


def _class_name(text: str) -> str:
    text = text.strip().strip('"')
    return text[:9] if re.match(r"n\d{8}\b", text) else text


def named(index: Index, names: dict[int, str], source: str) -> Index:
    for label in index.classes:
        if int(label) not in names:
            raise UserError(f"{index.root} has the label {label}, which {source} does not name")
    return index.renamed([names[int(label)] for label in index.classes])


def matched(index: Index, classes: list[str], owner: str) -> Index:
    """Number the index's labels by name, as `classes` does. Letter case matters only in a tie."""
    folded = Counter(name.casefold() for name in classes)
    spelling = {name.casefold(): name for name in classes if folded[name.casefold()] == 1}
    known = set(classes)
    names = [
        name if name in known else spelling.get(name.casefold(), name) for name in index.classes
    ]
    result = index.renamed(names, classes)
    if (unknown := np.flatnonzero(result.labels < 0)).size:
        name = index.classes[index.labels[unknown[0]]]
        fix = "name the labels with data.names=FILE" if name.isdecimal() else "rename or remove it"
        raise UserError(
            f"{index.path(int(unknown[0]))} has the class '{display_name(name)}', "
            f"which {owner} does not have; {fix}"
        )
    return result
