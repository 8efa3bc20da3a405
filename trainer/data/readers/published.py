"""Sets whose labels are published in a form of their own: Flowers-102, Stanford Cars and CUB."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from trainer.data.index import Entry, Index
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.text import read_lines
from trainer.data.readers.tree import Tree, join
from trainer.system.errors import UserError

FLOWERS, CARS, BIRDS = "Flowers-102", "Stanford Cars", "class folders and train_test_split.txt"
# Each image's path under the set's folder, and its label.
Labelled = Iterator[tuple[str, str]]


def read(tree: Tree, spec: SplitSpec) -> Index:
    """The paths are the folder of images, and the set's two files."""
    folder, first, second = spec.paths
    layout, where = spec.options["layout"], tree.root / first
    with as_published(where):
        labelled = list(_SETS[layout](tree, first, second, spec.options.get("part", "")))
    present = set(tree.images(folder))
    for name, _ in labelled:
        if join(folder, name) not in present:
            raise UserError(
                f"{where} lists {name}, which is not in {tree.root / folder}", "restore the image"
            )
    return tree.index(layout, (Entry(join(folder, name), label) for name, label in labelled))


def _flowers(tree: Tree, labels: str, ids: str, part: str) -> Labelled:
    label_of = dict(enumerate(_variable(tree, labels, "labels").tolist(), 1))
    for number in _variable(tree, ids, part).tolist():
        yield f"image_{number:05}.jpg", str(label_of[number])


def _cars(tree: Tree, labels: str, meta: str, part: str) -> Labelled:
    names = dict(enumerate(_variable(tree, meta, "class_names").tolist(), 1))
    for row in _variable(tree, labels, "annotations"):
        yield str(row["fname"]), str(names[row["class"]])


def _birds(tree: Tree, images: str, flags: str, part: str) -> Labelled:
    """One file numbers the images, and the other marks each number 1 to train on, or else 0."""
    flag_of = {line.split()[0]: line.split()[-1] for _, line in read_lines(tree, flags)}
    for _, line in read_lines(tree, images):
        key, _, name = line.strip().partition(" ")
        if {"0": "test", "1": "train"}[flag_of[key]] == part:
            yield name, os.path.basename(os.path.dirname(name))


def _variable(tree: Tree, path: str, name: str) -> Any:
    return matlab_variable(tree.root / path, tree.open(path), name)


def matlab_variable(where: Path, file: BinaryIO, name: str) -> Any:
    from scipy.io import loadmat

    with as_published(where):
        return loadmat(file, squeeze_me=True)[name].reshape(-1)


@contextmanager
def as_published(where: Path) -> Iterator[None]:
    """SciPy, tarfile and a lookup each have their own ways to refuse a damaged file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"cannot read {where}", "download it again") from error


_SETS: dict[str, Callable[..., Labelled]] = {FLOWERS: _flowers, CARS: _cars, BIRDS: _birds}
