"""Matching one list of classes to another by name."""

from collections import Counter
from collections.abc import Callable
from unicodedata import normalize

import numpy as np

from trainer.data.builtin.imagenet import display_name, wnid_of
from trainer.data.index import Index
from trainer.system.errors import UserError

# Chinese and Japanese keyboards have a second, wider form of every ASCII character.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def class_key(name: str) -> str:
    """The same for names that are only typed differently. `A` and `a` are two letters."""
    name = name.translate(_FULL_WIDTH).rstrip().removesuffix(".")
    parts = name.split()
    if len(name.strip()) == 1:
        return name.strip()
    separator = " " if any(part.isdecimal() for part in parts[:-1]) else ""
    return normalize("NFC", separator.join(parts)).lower()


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


def matched(index: Index, classes: list[str], owner: str) -> Index:
    """Number the index's labels by name, as `classes` does."""
    result = index.renamed(spelt_as(index.classes, classes), classes)
    if (unknown := np.flatnonzero(result.labels < 0)).size:
        name = index.classes[index.labels[unknown[0]]]
        fix = "name the labels with data.names=FILE" if name.isdecimal() else "rename or remove it"
        raise UserError(
            f"{index.path(int(unknown[0]))} has the class '{display_name(name)}', "
            f"which {owner} does not have",
            fix,
        )
    return result
