"""ImageNet as it is handed out: official tars, and flat folders with a devkit or a table."""

import io
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import BinaryIO

from trainer.data.index import Entry, Index
from trainer.data.readers import tars
from trainer.data.readers.locator import image_id
from trainer.data.readers.published import as_published, matlab_variable
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.text import read_lines
from trainer.data.readers.tree import IMAGE_NAME, Tree
from trainer.system.console import progress
from trainer.system.errors import UserError

IMAGE_NUMBER = re.compile(r"_(?:val|test)_(\d+)[^/]*$", re.IGNORECASE)


def read_tars(tree: Tree, spec: SplitSpec) -> Index:
    """A tar for each class, or one tar that holds those."""
    layout = "official tar" if spec.options["nested"] else "a tar for each class"
    return tree.index(layout, _tar_entries(tree, spec), "tar")


def _tar_entries(tree: Tree, spec: SplitSpec) -> Iterator[Entry]:
    for archive in spec.paths:
        with tree.watch(archive).open("rb") as file:
            classes = [tars.Member(archive, 0, tree.size(archive))]
            if spec.options["nested"]:
                classes = sorted(item for item in tars.members(file) if item.name.endswith(".tar"))
            with progress("index", len(classes), "class") as bar:
                for class_tar, start, length in classes:
                    label = PurePath(class_tar).stem
                    for name, offset, size in sorted(tars.members(file, start, length)):
                        if IMAGE_NAME.search(name):
                            yield Entry(f"{label}/{name}", label, archive, offset, size)
                    bar.update()


def read_with_devkit(tree: Tree, spec: SplitSpec) -> Index:
    """The paths are the images, the devkit, and perhaps the test labels. Line N labels image N."""
    place, devkit, *test_labels = spec.paths
    year, part = spec.options["year"], spec.options["part"]
    where = tree.root / devkit
    synsets = matlab_variable(where / "meta.mat", _devkit_file(tree, devkit, "meta.mat"), "synsets")
    name = f"ILSVRC{year}_{part}_ground_truth.txt"
    file = tree.open(test_labels[0]) if test_labels else _devkit_file(tree, devkit, name)
    with as_published(where / "meta.mat"):
        # The devkit's IDs are not in the order of the sorted wnids.
        leaves = synsets[synsets["num_children"] == 0]
        wnids = {int(leaf[f"ILSVRC{year}_ID"]): str(leaf["WNID"]) for leaf in leaves}
    with as_published(tree.root / test_labels[0] if test_labels else where / name):
        ids = re.findall(r'[^\s,;"]+', file.read().decode("utf-8-sig"))
        truth = {number: wnids[int(word)] for number, word in enumerate(ids, 1)}

    def label_of(image: str) -> str | None:
        return truth.get(int(match[1])) if (match := IMAGE_NUMBER.search(image)) else None

    layout = f"{'flat folder' if tree.is_folder(place) else 'official tar'} and devkit"
    index = _labelled(tree, place, layout, where, label_of)
    subset = f"a subset: {len(index):,} of the devkit's {len(truth):,} {part} images"
    return index.noted(subset) if len(index) < len(truth) else index


def read_annotated(tree: Tree, spec: SplitSpec) -> Index:
    """Kaggle's and Tiny ImageNet's tables."""
    folder, path = spec.paths
    labels: dict[str, str] = {}
    for number, line in read_lines(tree, path):
        name, label, *_ = *re.findall(r'[^\s,;|"]+', line), ""
        if label and labels.setdefault(image_id(os.path.basename(name)), label) != label:
            raise UserError(f"{tree.root / path} line {number} gives {name} a second class")

    def label_of(image: str) -> str | None:
        return labels.get(image_id(os.path.basename(image)))

    return _labelled(tree, folder, spec.options["layout"], tree.root / path, label_of)


def _labelled(
    tree: Tree, place: str, layout: str, source: Path, label_of: Callable[[str], str | None]
) -> Index:
    """The folder or tar says which images there are, so a subset works."""
    if is_folder := tree.is_folder(place):
        entries = [Entry(path, label_of(path) or "") for path in tree.images(place)]
    else:
        with tree.watch(place).open("rb") as file:
            images = sorted(item for item in tars.members(file) if IMAGE_NAME.search(item.name))
        entries = [Entry(name, label_of(name) or "", place, at, size) for name, at, size in images]
    for entry in entries:
        if not entry.label and not tree.is_excluded(entry.name):
            raise UserError(f"{source} has no label for {entry.name}", "add one or remove it")
    return tree.index(layout, entries, "file" if is_folder else "tar")


def _devkit_file(tree: Tree, devkit: str, name: str) -> BinaryIO:
    """The devkit may be packed or unpacked."""
    if not tree.is_folder(devkit):
        with as_published(tree.root / devkit), tarfile.open(fileobj=tree.open(devkit)) as tar:
            for member in tar:
                if PurePath(member.name).name == name and (file := tar.extractfile(member)):
                    return io.BytesIO(file.read())
    elif path := tree.find(devkit, name):
        return tree.open(path)
    raise UserError(f"{tree.root / devkit} has no {name}", "download the devkit again")
