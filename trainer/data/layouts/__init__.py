"""One small reader for each way of storing a data set.

A reader takes a `Tree` and "train" or "val", and returns that split's `Index`, or None when the
split is not stored its way. `READERS` is in order of precedence.
"""

from collections.abc import Callable

from trainer.data.index import Index
from trainer.data.layouts import flat, folders, lists, parquet, tars, webdataset
from trainer.data.layouts.tree import Tree

READERS: list[Callable[[Tree, str], Index | None]] = [
    lists.read,
    parquet.read,
    webdataset.read,
    flat.read,
    folders.read,
    tars.read,
]
