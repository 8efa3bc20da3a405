"""The official tar files, read in place by offset."""

import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainer.data.index import Entry, Index
from trainer.data.layouts import devkit
from trainer.data.layouts.tree import IMAGE_NAME, Tree, is_hidden
from trainer.system.console import progress
from trainer.system.errors import UserError

CLASS_TAR = re.compile(r"n\d{8}\.tar")


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def official(tree: Tree, split: str) -> str | None:
    return tree.find(f"ILSVRC2012_img_{split}.tar")


def read(tree: Tree, split: str) -> Index | None:
    archive, folder = official(tree, split), tree.split_folder(split)
    if archive and split == "val":
        with tree.watch(archive).open("rb") as file:
            images = sorted(each for each in members(file) if IMAGE_NAME.search(each.name))
        label_of = devkit.labeller(tree, archive, len(images))
        entries = (Entry(name, label_of(name), archive, *place) for name, *place in images)
        return Index.build(tree.root, "official tar and devkit", entries, "tar")
    if archive:
        return Index.build(tree.root, "official tar", _tar_of_tars(tree, archive), "tar")
    if folder and (names := list(filter(CLASS_TAR.fullmatch, tree.children(folder)[1]))):
        return Index.build(
            tree.root, "a tar for each class", _class_tars(tree, folder, names), "tar"
        )
    return None


def _tar_of_tars(tree: Tree, archive: str) -> Iterator[Entry]:
    with tree.watch(archive).open("rb") as file:
        classes = sorted(each for each in members(file) if each.name.endswith(".tar"))
        with progress("index", len(classes), "class") as bar:
            for name, offset, size in classes:
                yield from _class_entries(members(file, offset, size), archive, Path(name).stem)
                bar.update()


def _class_tars(tree: Tree, folder: str, names: list[str]) -> Iterator[Entry]:
    for name in names:
        archive = os.path.join(folder, name)
        with tree.watch(archive).open("rb") as file:
            yield from _class_entries(members(file), archive, Path(name).stem)


def _class_entries(found: list[Member], archive: str, label: str) -> Iterator[Entry]:
    for name, offset, size in sorted(found):
        if IMAGE_NAME.search(name):
            yield Entry(f"{label}/{name}", label, archive, offset, size)


def members(file: BinaryIO, start: int = 0, size: int | None = None) -> list[Member]:
    """The visible files of the uncompressed tar that begins at `start`."""
    end = os.fstat(file.fileno()).st_size if size is None else start + size
    found: list[Member] = []
    places: dict[str, tuple[int, int]] = {}
    try:
        file.seek(start)
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                place = (member.offset_data, member.size) if member.isfile() else None
                if place := places.get(member.linkname) if member.islnk() else place:
                    places[member.name] = place
                    parts = [part for part in member.name.split("/") if part != "."]
                    if not any(map(is_hidden, parts)):
                        found.append(Member("/".join(parts), *place))
            # tarfile stops quietly at a cut or a damaged header; a whole tar ends in zeros.
            file.seek(tar.offset)
            if tar.offset < end and file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE):
                return found
    except tarfile.TarError:
        pass
    raise UserError(f"{file.name} is truncated, damaged or compressed; download it again")
