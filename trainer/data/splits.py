"""A data set -> the images that a run trains and validates on, and its record of them."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xxhash

from trainer.config.data import LOCATING, DataConfig
from trainer.data import classes, contents, duplicates, strata
from trainer.data.builtin.imagenet import display_name
from trainer.data.contents import UNKNOWN, Mask, among
from trainer.data.dataset import Dataset, announce, find_dataset, find_root, read_dataset, readings
from trainer.data.fitting.decoding import measure_decoding
from trainer.data.groups import find_groups
from trainer.data.index import SPLITS, Index, Rows
from trainer.data.readers.tree import enclosing_zip
from trainer.data.record import DataRecord, decoded, encoded, place_of
from trainer.data.wording import counted, some
from trainer.system.console import say
from trainer.system.errors import UserError

# Reading more files than this would hold up the first step. The loader then hashes what it reads.
HASHED_AT_START = 100_000
NAMED_CLASSES = 12


@dataclass(eq=False)
class Splits:
    train: Index
    val: Index
    # The cross-validation fold that was left out of both.
    left_out: Index | None
    data_record: DataRecord
    # The images were not hashed at the start, so the record grows as they are read.
    grows: bool = False

    @property
    def fingerprint(self) -> str:
        """Equal for two runs only if they see the same images in the same order."""
        return self.data_record.fingerprint

    def record(self) -> dict[str, Any]:
        """The checkpoint's `data_record`."""
        return self.data_record.as_json()

    def exchange(self, gather: Callable[[str], list[str]]) -> None:
        """Records what the ranks have read. All must call it, before they validate or save."""
        if self.grows:
            trained, hashes = self.data_record.trained, contents.known(self.train)
            hashes = hashes[hashes != UNKNOWN]
            news = map(decoded, gather(encoded(hashes[~among(hashes, trained)])))
            self.data_record = replace(self.data_record, trained=contents.union(trained, *news))

    @property
    def val_copies(self) -> Mask:
        """The validation images that choose no checkpoint, because the weights have seen them."""
        if not self.grows:
            return among(contents.known(self.val), self.data_record.copies)
        if not len(self.data_record.validated):
            self.data_record = replace(self.data_record, validated=contents.contents_of(self.val))
        return among(self.data_record.validated, self.data_record.trained)

    def validation_digest(self) -> str:
        """Equal for runs that score the same images under the same names. Ask after validating."""
        names = np.array(self.val.classes)[self.val.labels].tolist()
        pairs = sorted(zip(self.data_record.validated.tolist(), names, strict=True))
        return xxhash.xxh3_64_hexdigest(ascii(pairs).encode())

    def left_out_copies(self) -> Mask | None:
        """The left-out fold's images that the weights have seen."""
        if self.left_out is None:
            return None
        return among(contents.contents_of(self.left_out), self.data_record.trained)

    def inheriting(self, earlier: DataRecord) -> Self:
        """For a run that learns from weights which were trained on `earlier`'s images."""
        record, hashes = self.data_record, contents.known(self.val)
        seen = among(hashes, contents.union(earlier.trained, earlier.copies))
        if added := int((seen & ~among(hashes, record.copies)).sum()):
            say(
                f"copies: the weights of init= or teacher= have seen {added:,} of the "
                f"{len(seen):,} validation images; {_consequence(seen | self.val_copies)}"
            )
        if record.complete and not earlier.complete:
            say(
                "copies: the weights of init= or teacher= do not record their training images, "
                "so the score is too high if they have seen these validation images"
            )
        record = replace(
            record,
            trained=contents.union(record.trained, earlier.trained),
            copies=contents.union(record.copies, hashes[seen]),
            complete=record.complete and earlier.complete,
        )
        return replace(self, data_record=record)


def open_splits(
    data: DataConfig,
    folds: int | None = None,
    fold: int | None = None,
    seed: int = 0,
    resumed: DataRecord | None = None,
) -> Splits:
    """Prints the opening lines. A resumed run gets the splits of its record, or is refused."""
    if resumed:
        return _restored(data, resumed)
    dataset = hashed(find_dataset(data, ("train", "val")))
    announce(dataset)
    return _chosen(data, dataset, duplicates.SEARCH_LIMIT, folds, fold, seed)


def open_for_packing(data: DataConfig) -> dict[str, Index]:
    """The splits that have images. A held-out share is chosen now, so that it keeps its bytes."""
    dataset = find_dataset(data)
    announce(dataset)
    if "train" not in dataset.splits:
        return dataset.splits
    splits = _chosen(data, hashed(dataset, at_any_size=True), np.inf)
    val = replace(splits.val, copies=splits.data_record.copies.tolist())
    found = dataset.splits | {"train": splits.train, "val": val}
    return {name: found[name] for name in SPLITS if found.get(name)}


def open_test(data: DataConfig, known: list[str]) -> Index:
    """The data set's test split, with its labels numbered as `known` is."""
    dataset = find_dataset(data, ("test",), known)
    if "test" not in dataset.splits:
        raise UserError(f"{dataset.root} has no labelled test split", "name one with data.test=")
    return classes.matched(dataset.splits["test"], known, "the training split")


def hashed(dataset: Dataset, at_any_size: bool = False) -> Dataset:
    """With the training split's classes for validation, and with hashes unless it is large."""
    if "train" not in dataset.splits:
        raise UserError(
            f"found no training images in {dataset.root}",
            "expected train/CLASS/ and val/CLASS/, or another layout of docs/data.md",
        )
    parts = {"train": (train := dataset.splits["train"])}
    if "val" in dataset.splits:
        parts["val"] = classes.matched(dataset.splits["val"], train.classes, "the training split")
    if at_any_size or train.storage == "pack" or sum(map(len, parts.values())) <= HASHED_AT_START:
        parts = {split: contents.with_hashes(index) for split, index in parts.items()}
    return replace(dataset, splits=dataset.splits | parts)


def divided(data: DataConfig, dataset: Dataset, held_out: Rows, left_out: Rows) -> Splits:
    """The splits of a `hashed` data set, once those rows of its training split are set aside."""
    whole = train = dataset.splits["train"]
    if len(held_out) or len(left_out):
        train = whole.select(np.delete(np.arange(len(whole)), np.concatenate([held_out, left_out])))
    val = dataset.splits.get("val") or replace(whole.select(held_out), held_out=True)
    record = DataRecord(
        complete=contents.is_known(train),
        place=place_of(train),
        description={
            split: replace(spec, root=os.path.abspath(spec.root))
            for split, spec in dataset.description.items()
        },
        root=os.path.abspath(_tree_root(data)),
        settings=_locating_settings(data),
        held_out=held_out,
        left_out=left_out,
    )
    fold = whole.select(left_out) if len(left_out) else None
    if train.hashes is None or val.hashes is None:
        record = replace(record, fingerprint=train.fingerprint() + val.fingerprint())
        train, val = (replace(part, hashes=np.zeros(len(part), np.uint64)) for part in (train, val))
        return Splits(train, val, fold, record, grows=True)
    record = replace(
        record,
        trained=contents.union(train.hashes),
        validated=val.hashes,
        copies=contents.union(val.hashes[among(val.hashes, train.hashes)]),
        fingerprint=contents.images_fingerprint(train) + contents.images_fingerprint(val),
    )
    return Splits(train, val, fold, record)


def _chosen(
    data: DataConfig,
    dataset: Dataset,
    search_limit: float,
    folds: int | None = None,
    fold: int | None = None,
    seed: int = 0,
) -> Splits:
    whole, given = dataset.splits["train"], dataset.splits.get("val")
    needs_groups = fold is not None or not given
    needs_copies = given is not None and given.copies is None and not given.held_out
    is_small = whole.hashes is not None and len(whole) + len(given or ()) <= search_limit
    is_searched = is_small and (needs_groups or needs_copies)
    decoding = measure_decoding(whole, data.alpha) if is_searched else None
    rows = np.arange(len(whole))
    held_out = left_out = rows[:0]
    if needs_groups:
        groups, lines = find_groups(whole, data.group, decoding)
        for line in lines:
            say(line)
        if folds and fold is not None:
            is_left_out = strata.folds(whole, folds, seed, groups) == fold
            left_out, rows = rows[is_left_out], rows[~is_left_out]
        if not given:
            held_out = rows[strata.held_out(whole.select(rows), data.holdout, groups[rows])]
    splits = divided(data, dataset, held_out, left_out)
    record = splits.data_record
    resaved = np.array(splits.val.copies or [], np.uint64)
    if decoding and needs_copies:
        resaved = record.validated[duplicates.copies_among(splits.val, splits.train, decoding)]
    splits.data_record = replace(record, copies=contents.union(record.copies, resaved))
    for line in _describe(splits, data.holdout):
        say(line)
    if not is_small and (needs_groups or needs_copies):
        kind = "copies and near-duplicates" if splits.grows else "near-duplicates"
        limit = HASHED_AT_START if splits.grows else duplicates.SEARCH_LIMIT
        say(
            f"copies: {kind} are not looked for above {limit:,} files; `trainer inspect` finds "
            "them, and `trainer pack` keeps them out of the score"
        )
    return splits


def _restored(data: DataConfig, record: DataRecord) -> Splits:
    for dataset in _candidates(data, record):
        with suppress(UserError, IndexError):
            splits = divided(data, hashed(dataset), record.held_out, record.left_out)
            if splits.fingerprint == record.fingerprint:
                sets = {key: getattr(record, key) for key in ("trained", "validated", "copies")}
                splits.data_record = replace(splits.data_record, complete=record.complete, **sets)
                announce(dataset)
                for line in _describe(splits, data.holdout):
                    say(line)
                return splits
    raise UserError(
        f"the data has changed since the run began (in {find_root(data)})",
        "restore it to resume, or change output=",
    )


def _candidates(data: DataConfig, record: DataRecord) -> Iterator[Dataset]:
    """The stored reading, at today's root. Other settings may still find the same images."""
    if record.settings == _locating_settings(data):
        moved = {
            split: replace(spec, root=_tree_root(data)) if spec.root == record.root else spec
            for split, spec in record.description.items()
        }
        with suppress(UserError):
            yield read_dataset(data, moved)
    yield from readings(data)


def _tree_root(data: DataConfig) -> str:
    root = find_root(data)
    return str(archive.parent if (archive := enclosing_zip(root)) else root)


def _locating_settings(data: DataConfig) -> str:
    return repr([getattr(data, key) for key in LOCATING if key != "root"])


def _describe(splits: Splits, holdout: float) -> Iterator[str]:
    train, val = splits.train, splits.val
    if val.held_out and val.storage != "pack":
        share = f"{len(val) / (len(val) + len(train)):.1%}, for data.holdout={holdout}"
        yield f"val: there is no such split, so {len(val):,} images are held out ({share})"
        absent = [
            train.classes[at] for at in np.setdiff1d(np.arange(len(train.classes)), val.labels)
        ]
        if absent:
            yield f"val: none is of {some(absent)}, where the images are too few or all related"
    yield describe_classes(train)
    if splits.grows:
        return
    if repeated := int(contents.repeats(contents.known(train)).sum()):
        yield f"copies: {repeated:,} training images repeat another one"
    if (seen := splits.val_copies).any():
        count = f"{seen.sum():,} of {len(seen):,} validation images are also training images"
        yield f"copies: {count}; {_consequence(seen)}"
    if train.subjects is None or val.subjects is None:
        return
    if shared := int(among(val.subjects, train.subjects).sum()):
        images = counted(shared, "validation image")
        yield f"groups: the training split has the patient, video or the like of {images}"


def _consequence(copies: Mask) -> str:
    if copies.all():
        return "the score is a training score, which says nothing of new images"
    return f"the score on the other {(~copies).sum():,} chooses best.pt"


def describe_classes(index: Index) -> str:
    counts = np.bincount(index.labels, minlength=len(index.classes))
    names = [display_name(name) for name in index.classes]
    if counts.min() == counts.max():
        return f"classes: {some(names, NAMED_CLASSES)}; {counts.min():,} images in each"
    smallest = f"smallest {names[counts.argmin()]} ({counts.min():,} images)"
    largest = f"largest {names[counts.argmax()]} ({counts.max():,})"
    return f"classes: {some(names, NAMED_CLASSES)}; {smallest}, {largest}"
