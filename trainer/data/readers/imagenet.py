"""ImageNet as it is handed out: official tars, and flat folders with a devkit or a table."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePath

from trainer.data.index import Entry, Index
from trainer.data.readers import devkit, tars
from trainer.data.readers.locator import image_id
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.text import read_lines
from trainer.data.readers.tree import IMAGE_NAME, Tree
from trainer.system.console import progress
from trainer.system.errors import UserError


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
    """The paths are a folder or a tar of images, the devkit, and perhaps the test labels."""
    place = spec.paths[0]
    is_flat = tree.is_folder(place)
    if is_flat:
        entries = [Entry(path, "") for path in tree.images(place)]
    else:
        with tree.watch(place).open("rb") as file:
            images = sorted(item for item in tars.members(file) if IMAGE_NAME.search(item.name))
        entries = [Entry(name, "", place, offset, size) for name, offset, size in images]
    if not entries:
        raise UserError(f"{tree.root / place} holds no images", "download it again")
    labels, notes = devkit.labels(tree, spec, [entry.name for entry in entries])
    labelled = (entry._replace(label=label) for entry, label in zip(entries, labels, strict=True))
    if is_flat:
        return tree.index("flat folder and devkit", labelled).noted(*notes)
    return tree.index("official tar and devkit", labelled, "tar").noted(*notes)


def read_annotated(tree: Tree, spec: SplitSpec) -> Index:
    """Kaggle's and Tiny ImageNet's tables. The folder says which images there are."""
    folder, path = spec.paths
    labels: dict[str, str] = {}
    for number, line in read_lines(tree, path):
        name, label, *_ = *re.findall(r'[^\s,;|"]+', line), ""
        if label and labels.setdefault(image_id(os.path.basename(name)), label) != label:
            raise UserError(f"{tree.root / path} line {number} gives {name} a second class")
    entries = []
    for image in tree.images(folder):
        label = labels.get(image_id(os.path.basename(image)), "")
        if not label and not tree.is_excluded(image):
            raise UserError(f"{tree.root / path} has no label for {image}", "add one or remove it")
        entries.append(Entry(image, label))
    return tree.index(spec.options["layout"], entries)
