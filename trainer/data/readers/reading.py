"""Reading a split as its description says."""

import os

import numpy as np

from trainer.data.index import Index
from trainer.data.readers import folders, imagenet, parquet, published, table, webdataset
from trainer.data.readers.spec import Description
from trainer.data.readers.tree import Trees
from trainer.data.wording import counted, some

READERS = {
    "folders": folders.read,
    "prefixes": folders.read_prefixes,
    "table": table.read,
    "parquet": parquet.read,
    "webdataset": webdataset.read,
    "class tars": imagenet.read_tars,
    "devkit": imagenet.read_with_devkit,
    "annotated": imagenet.read_annotated,
    "published": published.read,
}


def read(trees: Trees, description: Description, split: str) -> Index:
    """The split's images, with their labels as they are written."""
    spec = description[split]
    index = READERS[spec.reader](trees.of(spec), spec)
    for other in spec.without:
        listed = set(_real_paths(read(trees, description, other)))
        index = _kept(index, [path not in listed for path in _real_paths(index)])
    return index


def omitting(index: Index, names: set[str]) -> Index:
    if not names:
        return index
    kept = _kept(index, [name not in names for name in index.names()])
    return kept.noted(f"data.exclude leaves out {counted(len(index) - len(kept), 'listed image')}")


def _kept(index: Index, is_kept: list[bool]) -> Index:
    """Those images, and only the classes that they have."""
    index = index.select(np.array(is_kept, bool))
    return index.renamed(index.classes, [index.classes[at] for at in np.unique(index.labels)])


def _real_paths(index: Index) -> list[str]:
    root = os.path.realpath(index.root)
    return [os.path.normpath(os.path.join(root, name)) for name in index.names()]


def with_classes(index: Index, classes: dict[str, str]) -> Index:
    """The index with each label's class, and without the images that have none."""
    names = [classes.get(label, label) for label in index.classes]
    if names == index.classes and all(names):
        return index
    missing = [repr(label) for label, name in zip(index.classes, names, strict=True) if not name]
    index = index.renamed(names, sorted(set(names) - {""}))
    rows = np.flatnonzero(index.labels < 0)
    if not len(rows):
        return index
    return index.select(index.labels >= 0).noted(
        f"left out {counted(len(rows), 'image')} whose label is missing ({some(missing)}), "
        f"such as {index.names(rows[:1])[0]}"
    )
