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
    index = READERS[spec.reader](trees.open(spec.root, spec.archives, spec.exclude), spec)
    for other in spec.without:
        listed = set(_real_paths(read(trees, description, other)))
        index = index.select(np.array([path not in listed for path in _real_paths(index)], bool))
    if spec.without:  # A folder may have held nothing else.
        present = [index.classes[label] for label in np.unique(index.labels)]
        index = index.renamed(index.classes, present)
    return index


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
