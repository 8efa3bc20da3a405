"""What integer labels stand for."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trainer.data.builtin.imagenet import WNIDS, wnid_of
from trainer.data.index import Index
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.text import cleaned, read_lines
from trainer.data.readers.tree import Tree, Trees
from trainer.system.errors import UserError

NAMES_FILES = (
    *("classes.txt", "classnames.txt", "class_names.txt", "names.txt"),
    *("synsets.txt", "synset_words.txt", "LOC_synset_mapping.txt"),
)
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


class Names(NamedTuple):
    by_label: dict[int, str]
    source: str
    # No other split could change them.
    are_settled: bool = False


def is_numbered(index: Index) -> bool:
    return bool(index.classes) and all(name.isdecimal() for name in index.classes)


def own_names(trees: Trees, spec: SplitSpec, index: Index, file: str | None, whole: bool) -> Names:
    """`whole` says that every class has an image here, as in a training split."""
    numbers = set(map(int, index.classes))
    own = {int(number): name for number, name in (index.numbering or {}).items()}
    names = Names(own, OWN_NAMES, bool(own) and index.storage in ("tar", "parquet"))
    if file:
        names = _read_names(Tree(Path()), file, numbers, whole)
    elif index.numbering is not None:
        tree = trees.of(spec)
        above = [] if os.path.isabs(spec.paths[0]) else reversed(Path(spec.paths[0]).parents)
        found = (
            tree.find("" if at == Path() else str(at), *NAMES_FILES) for at in (Path(), *above)
        )
        if path := next(filter(None, found), None):
            names = _read_names(tree, path, numbers, whole)
    is_imagenet = len(names.by_label) == 1000 and names.by_label.get(0, "").lower()[:5] == "tench"
    if is_imagenet or (not names.by_label and numbers == set(range(1000))):
        return Names(dict(enumerate(WNIDS)), "ImageNet's 1000 sorted wnids", True)
    for name, count in Counter(names.by_label.values()).items():
        if count > 1:
            raise UserError(
                f"{names.source} gives {count} labels the name '{name}'", "make them differ"
            )
    return names


def named(
    index: Index, own: Names, training: Callable[[], Names | None]
) -> tuple[dict[str, str], str]:
    """Label -> its name, and who says so. `training` is asked only if `own` leaves a doubt."""
    # Another split may lack some classes, so the training split has the last word.
    names, source, _ = own if own.are_settled else training() or own
    if all(name == str(number) for number, name in names.items()):
        return {}, source
    for label in index.classes:
        if int(label) not in names:
            raise UserError(f"{index.root} has the label {label}, which {source} does not name")
    return {label: names[int(label)] for label in index.classes}, source


def listed_names(file: str, count: int) -> list[str]:
    """The names of `count` outputs, in their order."""
    names = _read_names(Tree(Path()), file, set(range(count)), whole=True).by_label
    if len(set(names.values())) != count:
        raise UserError(f"{file} has {len(set(names.values()))} names for the {count} outputs")
    return [names[number] for number in sorted(names)]


def _read_names(tree: Tree, path: str, numbers: set[int], whole: bool) -> Names:
    where, texts = tree.root / path, [line for _, line in read_lines(tree, path)]
    lines = [line.strip().rstrip(",;\t") for line in texts]
    is_json = path.lower().endswith(".json")
    numbered = _json_names(where, "\n".join(texts)) if is_json else _numbered_names(lines)
    names = numbered or _listed_names(where, lines, numbers, whole)
    # Without numbers in the file, labels may count from 0 or from 1.
    are_settled = bool(numbered) or min(numbers) == min(names, default=0)
    return Names({at: _class_name(name) for at, name in names.items()}, str(where), are_settled)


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
            f"{path} has {len(lines)} names, but the labels run from 0 to {max(numbers)}",
            "give one name for each, or start each line with its number",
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
