"""The `data.*` settings -> the splits as they are stored."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data import classes
from trainer.data.builtin import demo, imagenette
from trainer.data.index import Index
from trainer.data.layouts import released
from trainer.data.layouts.cache import Scanner
from trainer.data.layouts.folders import UNSPLIT
from trainer.data.layouts.plan import given_paths
from trainer.data.layouts.tree import enclosing_zip
from trainer.data.layouts.words import SPLITS
from trainer.data.numbering import Namer
from trainer.data.pack import pack_format
from trainer.system.errors import UserError
from trainer.system.files import cache_folder

# The opening lines name this many unused folders and files; `inspect` has them all.
UNUSED_SHOWN = 8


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
    if pack_format.is_pack(root):
        return _open_pack(root, data, wanted)
    scanner = Scanner(_searched_root(data), data)
    summary = scanner.summary
    available, unused = list(summary.layouts), list(summary.unused)

    @cache
    def read(split: str) -> Index | None:
        if split not in available:
            return None
        if not len(index := scanner.index(split)):
            raise UserError(f"the {split} split of {root} has no labelled images")
        return index

    namer = Namer(read, data.names, [Path(folder) for folder in summary.folders])
    splits: dict[str, Index] = {}
    for split in [split for split in available if split in wanted]:
        try:
            splits[split] = namer.named(split, follow_train="train" in wanted)
        except UserError as error:
            # A test split that nobody asked for by name must not stand in the others' way.
            if split != "test" or data.test or not set(SPLITS) <= set(wanted) or not splits:
                raise
            available.remove(split)
            unused.append(f"the test split: {error}")
    if "train" in splits:
        known = splits["train"].classes
        splits = {split: classes.respelt(index, known) for split, index in splits.items()}
    layout = summary.layouts[available[0]]
    return Dataset(root, layout, splits, summary.unsplit, unused, _notes(splits), tuple(available))


def _open_pack(root: Path, data: DataConfig, wanted: Collection[str]) -> Dataset:
    for key in (*SPLITS, "image_column", "label_column"):
        if getattr(data, key) is not None:
            raise UserError(
                f"{root} is a pack, with its own splits; give it as data.root, without data.{key}"
            )
    found = {split: index for split in SPLITS if (index := pack_format.read(root, split))}
    splits = {split: index for split, index in found.items() if split in wanted}
    layout = next((index.layout for index in found.values()), "pack")
    return Dataset(root, layout, splits, False, [], _notes(splits), tuple(found))


def find_dataset_as_released(data: DataConfig) -> Dataset:
    """The data set as version 0.1.0 read it, right or wrong, for a run that it started."""
    root = find_root(data)
    if pack_format.is_pack(root):
        return find_dataset(data)
    read: Callable[[str], Index | None] = cache(partial(released.read_split, root))
    found = [split for split in ("train", "val") if root.is_dir() and read(split)]
    if not found:
        raise UserError(
            f"version 0.1.0 would find no images in {root}; use the run's own data.root"
        )
    namer = Namer(read, data.names, [root], as_released=True)
    splits = {split: namer.named(split, follow_train=False) for split in found}
    layout = splits[found[0]].layout
    return Dataset(root, layout, splits, layout == UNSPLIT, [], _notes(splits), tuple(found))


def _notes(splits: dict[str, Index]) -> list[str]:
    if len(splits) == 1:
        return [note for index in splits.values() for note in index.notes]
    return [f"{split}: {note}" for split, index in splits.items() for note in index.notes]


def describe(dataset: Dataset) -> list[str]:
    """The lines with which a command opens."""
    lines = []
    for split, index in dataset.splits.items():
        name = "found" if dataset.unsplit else split
        lines.append(f"{name}: {len(index):,} images in {index.root} ({index.layout})")
    if "test" in dataset.available and "test" not in dataset.splits:
        lines.append("test: this split chooses no checkpoint; `trainer eval split=test` scores it")
    lines += dataset.notes
    lines += [f"unused: {item}" for item in dataset.unused[:UNUSED_SHOWN]]
    if (more := len(dataset.unused) - UNUSED_SHOWN) > 0:
        lines.append(f"unused: {more:,} more, which `trainer inspect json=true` lists")
    return lines


def data_folders(data: DataConfig) -> list[Path]:
    """Every place that holds the data set, and so must never be written to."""
    given = list(given_paths(data).values())
    places = [find_root(data), *given]
    # The images of a label file may be anywhere near it.
    if any(path.is_file() for path in given):
        places += map(Path, Scanner(_searched_root(data), data).summary.places)
    return list(dict.fromkeys(places))


def find_root(data: DataConfig) -> Path:
    """A folder or a zip archive. Without data.root, the first split that is given."""
    root = _searched_root(data) or next(iter(given_paths(data).values()), None)
    if root is None:
        raise UserError("data.root is not set; pass data.root=DIR, or data=demo to try things out")
    return root


def _searched_root(data: DataConfig) -> Path | None:
    if data.name == "imagenette":
        return imagenette.downloaded(Path(data.root) if data.root else cache_folder("imagenette"))
    if data.name == "demo":
        if data.root:
            raise UserError("data=demo draws its own images; remove it or data.root")
        return demo.drawn()
    if not data.root:
        return None
    root = Path(data.root)
    if root.is_dir() or enclosing_zip(root):
        return root
    if not root.exists():
        raise UserError(f"data.root={root} does not exist")
    raise UserError(
        f"data.root={root} is not a folder or a zip archive; unpack another archive, "
        "and give a label file or a shard as data.train"
    )
