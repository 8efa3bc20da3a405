"""Stratified subsets: the held-out share, and folds for cross-validation."""

import os

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.data.index import Index


def _shuffled_by_class(index: Index, seed: int) -> NDArray[np.intp]:
    """Rows grouped by class, in an order that depends on nothing but their names and the seed."""
    keys = [xxhash.xxh3_64_intdigest(os.fsencode(name), seed) for name in index.names()]
    return np.lexsort((np.array(keys, np.uint64), index.labels))


def held_out(index: Index, share: float) -> NDArray[np.bool_]:
    """`share` of each class: one image at least, but never the last one."""
    order, sizes = _shuffled_by_class(index, 0), np.bincount(index.labels)
    wanted = np.minimum(np.maximum(1, np.rint(sizes * share)), sizes - 1)
    place_in_class = np.arange(len(index)) - np.repeat(sizes.cumsum() - sizes, sizes)
    chosen = np.empty(len(index), bool)
    chosen[order] = place_in_class < np.repeat(wanted, sizes)
    return chosen


def folds(index: Index, count: int, seed: int) -> NDArray[np.int64]:
    """Each image's fold. Dealing them out in turn keeps folds and classes within one of even."""
    fold = np.empty(len(index), np.int64)
    fold[_shuffled_by_class(index, seed + 1)] = np.arange(len(index)) % count
    return fold
