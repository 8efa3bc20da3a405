"""ImageNet as it is handed out: official tars, flat folders, Kaggle's tree and Tiny ImageNet."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from trainer.data.index import Entry, Index
from trainer.data.layouts import devkit, tars
from trainer.data.layouts.labels import cleaned, noted
from trainer.data.layouts.source import Source
from trainer.data.layouts.table import Table
from trainer.data.layouts.tree import IMAGE_NAME, Tree
from trainer.data.layouts.words import folded
from trainer.system.console import progress
from trainer.system.errors import UserError

KAGGLE_CSV = "LOC_val_solution.csv"
TINY_TABLE = "val_annotations.txt"
_CLASS_TAR = re.compile(r"n\d{8}\.tar")
_OFFICIAL_IMAGE = re.compile(r"ILSVRC20\d\d_(val|test)_", re.IGNORECASE)


def is_official(path: str) -> bool:
    """Whether a tar file is ImageNet's own, and so no WebDataset shard."""
    name = os.path.basename(path)
    is_named = name.lower().startswith(("ilsvrc2010_", "ilsvrc2012_", "patch_images"))
    return is_named or bool(_CLASS_TAR.fullmatch(name))


def kaggle_base(tree: Tree, scope: str) -> str | None:
    return tree.find_any("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC", folder=scope)


def archive_source(tree: Tree, scope: str, split: str) -> Source | None:
    names = (f"ILSVRC2012_img_{split}.tar", f"ILSVRC2010_images_{split}.tar")
    archive = tree.find_any(*names, folder=scope)
    if archive is None:
        return None
    if split == "train":
        return _tar_source(tree, "official tar", (archive,), lambda: _tar_of_tars(tree, archive))
    truth = devkit.find_test_truth(tree, scope)
    if split == "test" and not (truth and devkit.year_of(archive) == 2010):
        return None
    layout = "official tar and devkit"

    def read() -> Index:
        with tree.watch(archive).open("rb") as file:
            images = sorted(found for found in tars.members(file) if IMAGE_NAME.search(found.name))
        if not images:
            raise UserError(f"{tree.root / archive} holds no images; download it again")
        labels, notes = devkit.labels(tree, scope, split, [image.name for image in images])
        entries = (
            Entry(name, label, archive, offset, size)
            for (name, offset, size), label in zip(images, labels, strict=True)
        )
        return noted(Index.build(tree.root, layout, entries, "tar"), *notes)

    return Source(layout, (archive, *_devkit_paths(tree, scope)), read)


def _devkit_paths(tree: Tree, scope: str) -> list[str]:
    paths = [devkit.find(tree, scope, year) for year in (2010, 2012)]
    return list(filter(None, [*paths, devkit.find_test_truth(tree, scope)]))


def class_tars_source(tree: Tree, folder: str) -> Source | None:
    files = tree.files(folder, ".tar")
    archives = [path for path in files if _CLASS_TAR.fullmatch(os.path.basename(path))]
    if not archives:
        return None
    return _tar_source(tree, "a tar for each class", (folder,), lambda: _class_tars(tree, archives))


def _tar_source(
    tree: Tree, layout: str, paths: tuple[str, ...], entries: Callable[[], Iterator[Entry]]
) -> Source:
    return Source(layout, paths, lambda: Index.build(tree.root, layout, entries(), "tar"))


def _tar_of_tars(tree: Tree, archive: str) -> Iterator[Entry]:
    with tree.watch(archive).open("rb") as file:
        classes = sorted(found for found in tars.members(file) if found.name.endswith(".tar"))
        with progress("index", len(classes), "class") as bar:
            for name, offset, size in classes:
                yield from _class_entries(tars.members(file, offset, size), archive, name)
                bar.update()


def _class_tars(tree: Tree, archives: list[str]) -> Iterator[Entry]:
    for archive in archives:
        with tree.watch(archive).open("rb") as file:
            yield from _class_entries(tars.members(file), archive, archive)


def _class_entries(members: list[tars.Member], archive: str, class_tar: str) -> Iterator[Entry]:
    label = PurePath(class_tar).stem
    for name, offset, size in sorted(members):
        if IMAGE_NAME.search(name):
            yield Entry(f"{label}/{name}", label, archive, offset, size)


def flat_source(tree: Tree, scope: str, folder: str, split: str) -> Source | None:
    """A validation or test folder whose labels are in one of ImageNet's own files."""
    children = tree.children(folder)
    # Sorting the official images into folders may have been left half done.
    is_flat = not children.folders or any(map(_OFFICIAL_IMAGE.match, children.images[:100]))
    if not is_flat and [name.lower() for name in children.folders] != ["images"]:
        return None
    first = next(tree.images(folder), None)
    if first is None or split == "train":
        return None
    if split == "val":
        tables = {
            "Tiny ImageNet": tree.find(TINY_TABLE, folder),
            "Kaggle's CSV": _kaggle_csv(tree, scope, folder),
        }
        for layout, table in tables.items():
            if table:
                return _table_source(tree, layout, folder, table)
    name = os.path.basename(first)
    has_devkit = devkit.IMAGE_NUMBER.search(name) and _devkit_paths(tree, scope)
    if not _OFFICIAL_IMAGE.match(name) and not has_devkit:
        return None
    if split == "test" and not (
        devkit.year_of(name) == 2010 and devkit.find_test_truth(tree, scope)
    ):
        return None
    layout = "flat folder and devkit"

    def read() -> Index:
        images = list(tree.images(folder))
        labels, notes = devkit.labels(tree, scope, split, images)
        return noted(tree.index(layout, map(Entry, images, labels)), *notes)

    return Source(layout, (folder, *_devkit_paths(tree, scope)), read)


def _kaggle_csv(tree: Tree, scope: str, folder: str) -> str | None:
    """It lies beside ILSVRC/, which is above the root when the root is a folder inside that."""
    parts = (tree.root / scope).resolve().parts
    levels = next((up for up in (1, 2, 3) if parts[-up:][:1] == ("ILSVRC",)), 0)
    beside = tree.find_any(KAGGLE_CSV, "../" * levels + KAGGLE_CSV, folder=scope)
    return beside or tree.find(KAGGLE_CSV, folder)


def _table_source(tree: Tree, layout: str, folder: str, path: str) -> Source:
    """The folder says which images there are, so that a subset of them works."""

    def entries() -> Iterator[Entry]:
        table = Table(tree, path)
        labels: dict[str, str] = {}
        for number, (name, *cells) in next(table.dialects())(table.lines):
            label = cleaned(cells[0]) if cells else ""
            if label and labels.setdefault(_key(name), label) != label:
                raise UserError(f"{table.path} line {number} gives {name} a second class; keep one")
        for image in tree.images(folder):
            if _key(image) not in labels:
                raise UserError(
                    f"{table.path} has no label for {image}; add one or remove the image"
                )
            yield Entry(image, labels[_key(image)])

    return Source(layout, (folder, path), lambda: tree.index(layout, entries()))


def _key(name: str) -> str:
    return folded(IMAGE_NAME.sub("", os.path.basename(name)))
