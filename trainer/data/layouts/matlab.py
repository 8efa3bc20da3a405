"""Oxford Flowers-102 and Stanford Cars, whose labels are published as MATLAB files."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from trainer.data.index import Entry, Index
from trainer.data.layouts import folders
from trainer.data.layouts.source import Source
from trainer.data.layouts.tree import Tree, join
from trainer.system.errors import UserError

_FLOWER_SPLITS = {"train": "trnid", "val": "valid", "test": "tstid"}
_CAR_LABELS = {"train": "cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
_CAR_DEVKITS = ("devkit", "car_devkit/devkit", "")

# Gives the name and the label of each image.
Reader = Callable[[], Iterable[tuple[str, str]]]


def sources(tree: Tree, scope: str) -> dict[str, Source]:
    return _flowers(tree, scope) or _cars(tree, scope)


def _flowers(tree: Tree, scope: str) -> dict[str, Source]:
    labels = tree.find("imagelabels.mat", scope)
    ids = tree.find("setid.mat", scope)
    folder = tree.find_any("jpg", "102flowers/jpg", folder=scope)
    if not labels or not ids or not folder:
        return {}

    def read(key: str) -> Iterable[tuple[str, str]]:
        label_of = dict(enumerate(_variable(tree, labels, "labels").tolist(), 1))
        for number in _variable(tree, ids, key).tolist():
            yield f"image_{number:05}.jpg", str(label_of[number])

    return {
        split: _source(tree, "Flowers-102", (labels, ids), folder, partial(read, key))
        for split, key in _FLOWER_SPLITS.items()
    }


def _cars(tree: Tree, scope: str) -> dict[str, Source]:
    def find(name: str) -> str | None:
        return tree.find_any(*(join(place, name) for place in _CAR_DEVKITS), folder=scope)

    def read(labels: str, meta: str) -> Iterable[tuple[str, str]]:
        names = dict(enumerate(_variable(tree, meta, "class_names").tolist(), 1))
        for row in _variable(tree, labels, "annotations"):
            yield str(row["fname"]), str(names[row["class"]])

    found = {}
    meta = find("cars_meta.mat")
    for split, name in _CAR_LABELS.items():
        labels = find(name)
        folder = tree.find(f"cars_{split}", scope)
        if meta and labels and folder and tree.is_folder(folder):
            inner = folders.unwrapped(tree, folder)
            # Some copies have been sorted into class folders, and are read as those.
            if tree.children(inner).images:
                reader = partial(read, labels, meta)
                found[split] = _source(tree, "Stanford Cars", (labels, meta), inner, reader)
    return found


def _variable(tree: Tree, path: str, name: str) -> Any:
    from scipy.io import loadmat

    file = tree.open(path)
    try:
        return loadmat(file, squeeze_me=True)[name].reshape(-1)
    except Exception:  # SciPy has many ways to refuse a damaged file.
        raise UserError(f"cannot read '{name}' in {tree.root / path}; download it again") from None


def _source(tree: Tree, layout: str, files: tuple[str, ...], folder: str, read: Reader) -> Source:
    def index() -> Index:
        where = tree.root / files[0]
        try:
            labelled = list(read())
        except (LookupError, ValueError, TypeError):
            raise UserError(f"{where} is not as {layout} publishes it; download it again") from None
        present = set(tree.children(folder).images)
        for name, _ in labelled:
            if name not in present:
                raise UserError(
                    f"{where} lists {name}, which is not in {tree.root / folder}; restore the image"
                )
        entries = (Entry(join(folder, name), label) for name, label in labelled)
        return replace(tree.index(layout, entries), numbering={})

    return Source(layout, (*files, folder), index)
