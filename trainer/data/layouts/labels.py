"""Labels as people type them: missing ones, and several spellings of one class."""

import re
from collections import defaultdict
from dataclasses import replace
from unicodedata import normalize

import numpy as np

from trainer.data.index import Index
from trainer.data.layouts.source import counted, some
from trainer.data.layouts.words import folded

# What pandas, R, SQL and spreadsheets write for no value. "None" is often a class.
_MISSING = re.compile(r"|n/?a|<na>|nan|null|-1|-|\?|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
_DECIMAL = re.compile(r"-?\d{1,15}([.,]0+|(\.\d+)?e[+-]\d\d)", re.IGNORECASE)
_BOXES = re.compile(r"(\s+-?\d+){4}.*")
# Chinese and Japanese keyboards have a second, wider form of every ASCII character.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def cleaned(label: str) -> str:
    """Without the decimals that a spreadsheet gives an integer, or the boxes of a detection set."""
    label = _BOXES.sub("", label).rstrip("\0").strip()
    if _DECIMAL.fullmatch(label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return normalize("NFKC", label) if label.isdecimal() else label


def is_missing(label: str) -> bool:
    return bool(_MISSING.fullmatch(label))


def class_key(name: str) -> str:
    """The same for names that are only typed differently. `A` and `a` are two letters."""
    name = name.translate(_FULL_WIDTH).rstrip().removesuffix(".")
    parts = name.split()
    if len(name.strip()) == 1:
        return name.strip()
    separator = " " if any(part.isdecimal() for part in parts[:-1]) else ""
    return folded(separator.join(parts))


def noted(index: Index, *notes: str) -> Index:
    return replace(index, notes=[*index.notes, *notes])


def without_missing(index: Index) -> Index:
    known = [name for name in index.classes if not is_missing(name)]
    for positive, negative in (("1", "-1"), ("+", "-")):  # The two classes of a binary task.
        if known == [positive] and negative in index.classes:
            known = sorted([positive, negative])
    if known == index.classes:
        return index
    index = index.renamed(index.classes, known)
    missing = np.flatnonzero(index.labels < 0)
    first = index.names(missing[:1])[0]
    note = f"left out {counted(len(missing), 'image')} whose label is missing, such as {first}"
    return noted(index.select(index.labels >= 0), note)


def merged_spellings(index: Index) -> Index:
    """Each class takes its commonest spelling."""
    spellings = defaultdict(list)
    for name in index.classes:
        spellings[class_key(name)].append(name)
    if len(spellings) == len(index.classes):
        return index
    counts = np.bincount(index.labels, minlength=len(index.classes))
    count_of = dict(zip(index.classes, counts.tolist(), strict=True))
    chosen = {
        key: max(names, key=lambda name: (count_of[name], name == name.strip(), name))
        for key, names in spellings.items()
    }
    groups = [" = ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
    index = index.renamed([chosen[class_key(name)] for name in index.classes])
    return noted(index, f"spellings of the same name are one class: {some(groups)}")
