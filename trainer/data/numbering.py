"""What integer labels stand for."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trainer.data.builtin.imagenet import WNIDS, wnid_of
from trainer.data.index import Index
from trainer.data.layouts import released
from trainer.data.layouts.labels import cleaned, noted
from trainer.data.layouts.table import read_lines
from trainer.data.layouts.tables import NAMES_FILES
from trainer.data.layouts.tree import Tree, open_tree
from trainer.system.errors import UserError

OWN_NAMES = "the data set"
_NUMBER = r""""?(?P<number>\d+(?:[.,]0+(?![\w.]))?)"?"""
# Each form of line, and whether a name could pass for it, as "grade 2" does.
_NUMBERED_LINES = [
    (re.compile(rf"{_NUMBER}\s*[,;:\t|]\s*(?P<name>.+)"), False),
    (re.compile(rf"(?P<name>.+?)\s*[,;:\t|]\s*{_NUMBER}"), False),
    (re.compile(rf"{_NUMBER}\s+(?P<name>.+)"), True),
    (re.compile(rf"(?P<name>.+?)\s+{_NUMBER}"), True),
]
# A title and a header may stand above the names.
HEADING_LINES = 2


def is_numbered(index: Index) -> bool:
    return all(name.isdecimal() for name in index.classes)


class Names(NamedTuple):
    by_label: dict[int, str]
    source: str
    by_position: bool = False  # the file gives no numbers, so they may count from 0 or from 1


@dataclass(frozen=True)
class Namer:
    read: Callable[[str], Index | None]
    names_file: str | None
    # Where to look for a file of names when none is given.
    folders: list[Path]
    as_released: bool = False

    def named(self, split: str, follow_train: bool) -> Index:
        """The split with names for its integer labels, where anything gives them.

        Without `follow_train`, the training split is read only if nothing else settles the names.
        """
        index = self.read(split)
        assert index is not None
        if not is_numbered(index):
            return index
        names, source, by_position = self._names(index, whole=split == "train")
        has_metadata = bool(index.numbering) and index.storage in ("tar", "parquet")
        is_settled = source != OWN_NAMES or has_metadata
        may_count_from_1 = by_position and 0 in names and min(map(int, index.classes)) > 0
        # Another split may lack some classes, so the training split has the last word.
        needs_train = follow_train or not is_settled or may_count_from_1
        train = self.read("train") if split != "train" and needs_train else None
        if train and is_numbered(train):
            names, source, _ = self._names(train, whole=True)
        elif (
            train and not is_settled and index.numbering is not None and len(train.classes) == 1000
        ):
            names, source = dict(enumerate(train.classes)), "the 1000 sorted training classes"
        if all(name == str(number) for number, name in names.items()):
            return index
        for label in index.classes:
            if int(label) not in names:
                raise UserError(f"{index.root} has the label {label}, which {source} does not name")
        index = index.renamed([names[int(label)] for label in index.classes])
        return noted(index, f"integer labels are named by {source}")

    def _names(self, index: Index, whole: bool) -> Names:
        """`whole` says that every class has an image here, as in a training split."""
        numbers = {int(name) for name in index.classes}
        if file := self._find_file(index):
            found = self._read_file(*file, numbers, whole)
        else:
            own = {int(number): name for number, name in (index.numbering or {}).items()}
            found = Names(own, OWN_NAMES)
        names, source, _ = found
        is_imagenet = len(names) == 1000 and names.get(0, "").lower().startswith("tench")
        if is_imagenet or (not names and numbers == set(range(1000))):
            return Names(dict(enumerate(WNIDS)), "ImageNet's 1000 sorted wnids")
        for name, count in Counter(names.values()).items():
            if count > 1:
                raise UserError(
                    f"{source} gives {count} labels the name '{name}'; make them differ"
                )
        return found

    def _find_file(self, index: Index) -> tuple[Tree, str] | None:
        if self.names_file:
            return Tree(Path()), self.names_file
        for folder in self.folders if index.numbering is not None else ():
            tree, place = open_tree(folder, {})
            if path := tree.find_any(*NAMES_FILES, folder=place):
                return tree, path
        return None

    def _read_file(self, tree: Tree, path: str, numbers: set[int], whole: bool) -> Names:
        lines = [line.strip().rstrip(",;\t") for _, line in read_lines(tree, path)]
        by_position = False
        if self.as_released:
            names = released.read_names(lines)
        elif path.lower().endswith(".json"):
            names = _json_names(
                tree.root / path, "\n".join(line for _, line in read_lines(tree, path))
            )
        elif numbered := _numbered_names(lines):
            names = numbered
        else:
            names = _listed_names(tree.root / path, lines, numbers, whole)
            by_position = True
        names = {number: _class_name(name) for number, name in names.items()}
        return Names(names, str(tree.root / path), by_position)


def _numbered_names(lines: list[str]) -> dict[int, str] | None:
    """From lines that each give a number, before or after the name."""
    for pattern, may_be_name in _NUMBERED_LINES:
        matches = [pattern.fullmatch(line) for line in lines]
        found = [match for match in matches if match]
        if len(found) < 2 or not all(matches[HEADING_LINES:]) or 2 * len(found) < len(lines):
            continue
        names = {int(cleaned(match["number"])): match["name"] for match in found}
        are_counted = max(names) - min(names) + 1 == len(names) and min(names) <= 1
        are_distinct = len(set(names.values())) == len(names)
        if len(names) == len(found) and (not may_be_name or (are_counted and are_distinct)):
            return names
    return None


def _listed_names(path: Path, lines: list[str], numbers: set[int], whole: bool) -> dict[int, str]:
    """Line N names label N. A title line would shift every name, so the count is checked."""
    spare = len(lines) - (max(numbers) + 1)
    if spare == -1 and 0 not in numbers and (len(numbers) == len(lines) or not whole):
        return dict(enumerate(lines, 1))
    # Many more names than labels, or nothing but wnids, mean a part of a larger set.
    is_part = spare > HEADING_LINES or (spare > 0 and all(map(wnid_of, lines)))
    if whole and spare and not is_part:
        raise UserError(
            f"{path} has {len(lines)} names, but the labels run from 0 to {max(numbers)}; "
            "give one name for each, or start each line with its number"
        )
    return dict(enumerate(lines))


def _json_names(path: Path, text: str) -> dict[int, str]:
    """A list of names, or an object from numbers to names or from names to numbers."""
    try:
        values = json.loads(text)
        pairs = list(enumerate(values) if isinstance(values, list) else values.items())
        if all(isinstance(value, int) for _, value in pairs):
            pairs = [(value, key) for key, value in pairs]
        return {int(key): str(name[0] if isinstance(name, list) else name) for key, name in pairs}
    except (ValueError, AttributeError, IndexError):
        raise UserError(
            f"{path} is not a JSON list of names or a map of numbers to names"
        ) from None


def _class_name(text: str) -> str:
    text = text.strip().strip('"')
    return text[:9] if re.match(r"n\d{8}\b", text) else text
