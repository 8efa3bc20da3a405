"""`data=` and `data.root=` -> the splits as they are stored."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data import classes
from trainer.data.builtin import demo, imagenette
from trainer.data.index import Index
from trainer.data.layouts.folders import UNSPLIT
from trainer.data.layouts.scan import scan
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import cache_folder

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    root: Path
    layout: str
    # The splits that were asked for, as found: nothing is held out yet. Each has its own classes.
    splits: dict[str, Index]
    # The root is one plain labelled set with no split words. Its images are under "train".
    unsplit: bool = False
    # Folders and label files that were left unused, each with the reason.
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Every labelled split that exists, whether or not it was asked for.
    available: tuple[str, ...] = ()


def find_dataset(data: DataConfig, wanted: Collection[str] = SPLITS) -> Dataset:
    """Index the `wanted` splits, where they exist. Prints nothing."""
    root = find_root(data)
    found = {split: index for split in SPLITS[:2] if (index := _named(data, split))}
    if not found:
        raise UserError(
            f"found no images in {root}; "
            "expected train/CLASS/ and val/CLASS/, or another layout of docs/data.md"
        )
    layout = next(iter(found.values())).layout
    splits = {split: index for split, index in found.items() if split in wanted}
    notes = [note for index in splits.values() for note in index.notes]
    return Dataset(root, layout, splits, layout == UNSPLIT, [], notes, tuple(found))


def find_dataset_as_released(data: DataConfig) -> Dataset:
    """The data set as version 0.1.0 read it, right or wrong, for a run that it started."""
    return find_dataset(data)


def describe(dataset: Dataset) -> list[str]:
    """The lines with which a command opens."""
    lines = []
    for split, index in dataset.splits.items():
        name = "found" if dataset.unsplit else split
        lines.append(f"{name}: {len(index):,} images in {dataset.root} ({index.layout})")
    if "test" in dataset.available:
        lines.append("test: this split chooses no checkpoint; `trainer eval split=test` scores it")
    return lines + dataset.notes + [f"unused: {item}" for item in dataset.unused]


def data_folders(data: DataConfig) -> list[Path]:
    """Every place that holds the data set, and so must never be written to."""
    return [find_root(data)]


def find_root(data: DataConfig) -> Path:
    if data.name == "imagenette":
        return imagenette.downloaded(Path(data.root) if data.root else cache_folder("imagenette"))
    if data.name == "demo":
        if data.root:
            raise UserError("data=demo draws its own images; remove it or data.root")
        return demo.drawn()
    if not data.root:
        raise UserError("data.root is not set; pass data.root=DIR, or data=demo to try things out")
    root = Path(data.root)
    if not root.is_dir():
        raise UserError(
            f"data.root={root} {'is not a folder' if root.exists() else 'does not exist'}"
        )
    return root


def open_split(data: DataConfig, split: str) -> Index | None:
    index = _named(data, split)
    if index is not None:
        name = "found" if index.layout == UNSPLIT else split
        details = "; ".join([index.layout, *index.notes[:5]])
        say(f"{name}: {len(index):,} images in {index.root} ({details})")
    return index


def _named(data: DataConfig, split: str) -> Index | None:
    root = find_root(data)
    index = scan(root, split)
    if index is None:
        return None
    if not classes.is_numbered(index):
        return index
    names, source = classes.number_names(index, data.names, whole=split == "train")
    if split == "val" and source == "the data set":
        # A validation split may lack some classes, so the training split has the last word.
        train = scan(root, "train")
        if train and classes.is_numbered(train):
            names, source = classes.number_names(train, data.names, whole=True)
        elif train and index.numbering is not None and len(train.classes) == 1000:
            names, source = dict(enumerate(train.classes)), "the 1000 sorted training classes"
    if not names:
        return index
    index = replace(index, notes=[*index.notes, f"integer labels are named by {source}"])
    return classes.named(index, names, source)
