"""Stratified subsets: the held-out share, and folds for cross-validation.

Related images go together. Equal files count once, so adding a copy moves no other image.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainer.data.contents import Mask, first_rows, hash_names
from trainer.data.index import Index, Rows
from trainer.system.errors import UserError


class _Units(NamedTuple):
    # For each image, the one that stands for its group.
    leaders: Rows
    # For each leader, the distinct images in its group.
    sizes: Rows
    # The leaders of each class, and those of groups that span classes, shuffled by their names.
    strata: list[Rows]


def held_out(index: Index, share: float, groups: Rows | None = None) -> Mask:
    """About `share` of each class: one group at least, but never the last one."""
    leaders, sizes, strata = _units(index, groups, seed=0)
    chosen = np.zeros(len(index), bool)
    excess = 0.0
    for rows in strata:
        total = int(sizes[rows].sum())
        # Groups seldom fit a class's share, so the next class makes up for the difference.
        has_groups = total > len(rows)
        wanted = min(max(1, round(total * share - excess * has_groups)), total - 1)
        # Groups that span classes come last, and are needed only for a class that has no others.
        is_needed = rows is not strata[-1] or len(set(index.labels[chosen])) < len(index.classes)
        picked = list(_filling(rows, sizes[rows], wanted, is_needed))
        chosen[picked] = True
        excess += (sizes[picked].sum() - total * share) * has_groups
    # A class whose images are all related to other classes' must keep some to train on, too.
    totals = np.bincount(index.labels)
    taken = np.bincount(index.labels[chosen[leaders]], minlength=len(totals))
    for label in np.flatnonzero((taken == totals) & (totals > 0)):
        chosen[leaders[np.argmax(index.labels == label)]] = False
    return chosen[leaders]


def _filling(rows: Rows, sizes: Rows, wanted: int, is_needed: bool) -> Iterator[int]:
    """The first groups that fit, then the smallest other if it comes closer or one is needed."""
    room = wanted
    passed = []
    for row, size in zip(rows.tolist(), sizes.tolist(), strict=True):
        if not room:
            return
        if size <= room:
            room -= size
            yield row
        else:
            passed.append((size, row))
    size, row = min(passed, key=lambda group: group[0])
    if len(passed) > 1 and ((room == wanted and is_needed) or size < 2 * room):
        yield row


def folds(index: Index, count: int, seed: int, groups: Rows | None = None) -> Rows:
    """Each image's fold. Each group goes, largest first, to the fold with least of its class."""
    leaders, sizes, strata = _units(index, groups, seed + 1)
    if count > (units := sum(map(len, strata))):
        unrelated = "distinct " if units < len(index) else ""
        raise UserError(f"folds={count} is more than the {units} {unrelated}training images")
    fold = np.zeros(len(index), np.int64)
    totals = [0] * count
    for rows in strata:
        loads = [(0, total, number) for number, total in enumerate(totals)]
        rows = rows[np.argsort(-sizes[rows], kind="stable")]
        for row, size in zip(rows.tolist(), sizes[rows].tolist(), strict=True):
            own, _, number = min(loads)
            fold[row] = number
            totals[number] += size
            loads[number] = own + size, totals[number], number
    return fold[leaders]


def _units(index: Index, groups: Rows | None, seed: int) -> _Units:
    rows = np.arange(len(index))
    originals = rows if index.hashes is None else _shortest_named(index, index.hashes)
    leaders = originals if groups is None else _shortest_named(index, (groups + 1).astype("u8"))
    distinct = originals == rows
    classes = index.labels.copy()
    classes[leaders[distinct & (index.labels != index.labels[leaders])]] = len(index.classes)
    rows = rows[leaders == rows]
    rows = rows[np.lexsort((hash_names(index.names(rows), seed), classes[rows]))]
    strata = np.split(rows, np.flatnonzero(np.diff(classes[rows])) + 1)
    return _Units(leaders, np.bincount(leaders[distinct], minlength=len(index)), strata)


def _shortest_named(index: Index, keys: np.ndarray) -> Rows:
    """For each row, the one with its key and the shortest name: `x.jpg`, and not `x (1).jpg`."""
    found = first_rows(keys)
    related = np.flatnonzero(np.bincount(found)[found] > 1)
    names = index.names(related)
    order = related[sorted(range(len(names)), key=lambda at: (len(names[at]), names[at]))]
    found[order] = order[first_rows(keys[order])]
    return found
