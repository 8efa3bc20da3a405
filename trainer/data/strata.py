"""Stratified subsets: the held-out share, and folds for cross-validation.

Both are chosen among the distinct images, and each copy goes where its original does.
"""

import numpy as np
from numpy.typing import NDArray

from trainer.data.contents import UNKNOWN, Contents, Mask, hash_names
from trainer.data.index import Index, Rows
from trainer.system.errors import UserError


def held_out(index: Index, share: float, contents: Contents | None = None) -> Mask:
    """`share` of each class: one image at least, but never the last one.

    Without `contents`, copies are not looked for.
    """
    originals = _originals(index, contents)
    order = _shuffled_by_class(index, originals, seed=0)
    sizes = np.bincount(index.labels[order])
    wanted = np.minimum(np.maximum(1, np.rint(sizes * share)), sizes - 1)
    place_in_class = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    chosen = np.zeros(len(index), bool)
    chosen[order] = place_in_class < np.repeat(wanted, sizes)
    # A class whose images are all copies of other classes' must keep one to train on, too.
    totals = np.bincount(index.labels)
    taken = np.bincount(index.labels[chosen[originals]], minlength=len(totals))
    for label in np.flatnonzero((taken == totals) & (totals > 0)):
        chosen[originals[np.argmax(index.labels == label)]] = False
    return chosen[originals]


def folds(
    index: Index, count: int, seed: int, contents: Contents | None = None
) -> NDArray[np.int64]:
    """Each image's fold. Dealing them out in turn keeps folds and classes within one of even."""
    originals = _originals(index, contents)
    order = _shuffled_by_class(index, originals, seed + 1)
    if count > len(order):
        distinct = "distinct " if len(order) < len(index) else ""
        raise UserError(f"folds={count} is more than the {len(order)} {distinct}training images")
    fold = np.zeros(len(index), np.int64)
    fold[order] = np.arange(len(order)) % count
    return fold[originals]


def _originals(index: Index, contents: Contents | None) -> Rows:
    """For each row, the one that stands for it and all its copies.

    That is the one with the shortest name, so that adding `x (1).jpg` moves no other image.
    """
    rows = np.arange(len(index))
    if contents is None:
        return rows
    order = np.argsort(index.table["name_size"], kind="stable")
    _, firsts, groups = np.unique(contents[order], return_index=True, return_inverse=True)
    originals = np.empty_like(rows)
    originals[order] = order[firsts][groups]
    return np.where(contents == UNKNOWN, rows, originals)


def _shuffled_by_class(index: Index, originals: Rows, seed: int) -> Rows:
    """The originals grouped by class, in an order that depends only on their names and the seed."""
    rows = np.flatnonzero(originals == np.arange(len(index)))
    keys = hash_names(index.names(rows), seed)
    return rows[np.lexsort((keys, index.labels[rows]))]
