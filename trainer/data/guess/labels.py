"""Labels as people type them: missing ones, spellings of one class, and other tasks' labels."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trainer.data.classes import class_key
from trainer.data.guess.question import Question
from trainer.data.index import Index
from trainer.data.wording import counted, some

# What pandas, R, SQL and spreadsheets write for no value. "None" is often a class.
_MISSING = re.compile(r"|n/?a|<na>|nan|null|-1|-|\?|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
# A label is a stray when the smallest class is at least this many times as large.
STRAY_RATIO = 5
# With more distinct numbers than this, they are no grades.
MOST_GRADES = 20
_EXACT, _TIDY = {"labels": "exact"}, {"labels": "tidy"}


def is_missing(label: str) -> bool:
    return bool(_MISSING.fullmatch(label))


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))


def tidied(index: Index, mode: str, known: Sequence[str]) -> dict[str, str]:
    """Label -> its class, or "" to leave its images out, by `data.labels`.

    `known` are the classes of the training split or of a checkpoint. They settle every doubt.
    """
    if mode == "exact":
        return {}
    sizes = np.bincount(index.labels, minlength=len(index.classes)).tolist()
    size = {label: count for label, count in zip(index.classes, sizes, strict=True) if label}
    is_typed = index.numbering is not None  # A folder is never a missing value.
    missing = [label for label in size if is_typed and is_missing(label) and label not in known]
    if size.keys() in ({"1", "-1"}, {"+", "-"}):  # The two classes of a binary task.
        missing = []
    spellings = defaultdict(list)
    for label in size.keys() - {*missing, *known}:
        spellings[class_key(label)].append(label)
    changes = dict.fromkeys(missing, "")
    for group in spellings.values():
        usual = max(group, key=lambda label: (size[label], label == label.strip(), label))
        changes |= {label: usual for label in group if label != usual}
    if mode == "auto" and not known:
        _check_strays(index, changes, size)
    return changes


def _check_strays(index: Index, changes: dict[str, str], size: dict[str, int]) -> None:
    sizes = [count for label, count in size.items() if label not in changes]
    for label, name in sorted(changes.items()):
        is_lone = size[label] == 1 < size.get(name, max(sizes, default=0))
        # Somebody made a folder on purpose, so its size excuses nothing.
        is_rare = index.numbering is not None and STRAY_RATIO * size[label] <= min(sizes, default=0)
        if sizes and not is_lone and not is_rare:
            other = f"a spelling of {name!r}" if name else "a missing label"
            problem = f"{label!r}, the label of {counted(size[label], 'image')} in {index.root}"
            raise Question(f"{problem}, may be a class or {other}", [_EXACT, _TIDY])


def spelling_note(changes: dict[str, str]) -> list[str]:
    merged = [f"{label!r} = {name!r}" for label, name in sorted(changes.items()) if name]
    return [f"spellings of the same name are one class: {some(merged)}"] if merged else []


def check_task(index: Index) -> None:
    """Refuses labels that are measurements, or that list several tags."""
    labels = [label for label in index.classes if not is_missing(label)]
    if example := _measurement(labels, len(index)):
        task = "measurements, and regression is not supported"
    elif example := _several_tags(labels):
        task = "multi-label, and an image can have only one class here"
    else:
        return
    row = np.flatnonzero(index.labels == index.classes.index(example))[:1]
    problem = f"the labels in {index.root} ({index.layout}) look like {task}"
    raise Question(f"{problem}: {index.names(row)[0]} has {example!r}", [_EXACT])


def _measurement(labels: list[str], images: int) -> str | None:
    if not labels or not all(map(is_number, labels)):
        return None
    hardly_repeat = len(labels) > max(4, images / 2)
    are_many = len(labels) > MOST_GRADES
    if fractions := [label for label in labels if not label.lstrip("+-").isdecimal()]:
        return fractions[0] if hardly_repeat or are_many else None
    # Class numbers lie close together.
    span = max(map(int, labels)) - min(map(int, labels))
    return labels[0] if hardly_repeat and are_many and span > max(1000, 2 * len(labels)) else None


def _several_tags(labels: list[str]) -> str | None:
    """A label whose later parts begin other labels too, as `mould spots` beside `spots`."""
    for label in labels:
        if re.fullmatch(r"[\[{(].+[, ].+[\]})]", label):
            return label
    whole = set(labels)
    for separator in "|;,+/ ":
        tags = {label: [tag.strip() for tag in label.split(separator)] for label in labels}
        firsts = {parts[0] for parts in tags.values()}
        # Names have spaces too, as `hot dog` beside `dog`. Tags make more labels than words.
        recombine = separator in "|;," or len(labels) > len(set().union(*tags.values()))
        for label, parts in tags.items():
            are_free = recombine and firsts.issuperset(parts)
            if len(parts) > 1 and all(parts) and (are_free or whole.issuperset(parts)):
                return label
    return None
