"""Matching one list of classes to another by name."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from trainer.data.builtin.imagenet import display_name, wnid_of
from trainer.data.index import Index
from trainer.data.layouts.labels import class_key
from trainer.system.errors import UserError


def _any_case(name: str) -> str:
    return name.strip().casefold()


def _number(name: str) -> str | None:
    """Folders pad a number with zeros, and label files do not."""
    return str(int(name)) if name.isdecimal() else None


# The ways in which two names may be one class, strictest first.
_KEYS: tuple[Callable[[str], str | None], ...] = (str, class_key, _any_case, wnid_of, _number)


def spelt_as(names: list[str], classes: list[str]) -> list[str]:
    """Each name as `classes` spells it, where exactly one of them is the same class."""
    spellings: dict[str, str] = {}
    for key in _KEYS:
        counts = Counter(map(key, classes))
        known = {key(name): name for name in classes if key(name) and counts[key(name)] == 1}
        spellings = {name: known[key(name)] for name in names if key(name) in known} | spellings
    return [spellings.get(name, name) for name in names]


def respelt(index: Index, classes: list[str]) -> Index:
    if set(index.classes) <= set(classes):
        return index
    return index.renamed(spelt_as(index.classes, classes))


def matched(index: Index, classes: list[str], owner: str) -> Index:
    """Number the index's labels by name, as `classes` does."""
    result = index.renamed(spelt_as(index.classes, classes), classes)
    if (unknown := np.flatnonzero(result.labels < 0)).size:
        name = index.classes[index.labels[unknown[0]]]
        fix = "name the labels with data.names=FILE" if name.isdecimal() else "rename or remove it"
        raise UserError(
            f"{index.path(int(unknown[0]))} has the class '{display_name(name)}', "
            f"which {owner} does not have; {fix}"
        )
    return result
