"""A data set -> the images that a run trains and validates on, with one map of classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from trainer.config.data import DataConfig
from trainer.data import classes, strata
from trainer.data.builtin.imagenet import display_name
from trainer.data.contents import (
    Contents,
    Mask,
    among,
    contents_of,
    images_fingerprint,
    is_known,
    repeats,
)
from trainer.data.dataset import Dataset, describe, find_dataset, find_dataset_as_released
from trainer.data.index import Index, Rows
from trainer.data.record import Coverage, DataRecord, HashedNames, place_of
from trainer.system.console import say
from trainer.system.errors import UserError

# Reading more files than this would hold up the first step, so training looks for no copies.
SEARCH_LIMIT = 100_000
# The evenly spaced training images by which a larger split is recognised.
SAMPLE = 1000
NAMED_CLASSES = 12


class Part(NamedTuple):
    """Some images, with their contents if those were read."""

    images: Index
    contents: Contents | None

    def select(self, rows: Mask) -> "Part":
        contents = None if self.contents is None else self.contents[rows]
        return Part(self.images.select(rows), contents)


@dataclass(frozen=True)
class SavedData:
    """What a stopped run's last.pt says of its data. Version 0.1.0 saved no `data_record`."""

    classes: list[str]
    held_out: list[str]
    fingerprint: str
    data_record: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Splits:
    train: Index
    val: Index
    # The cross-validation fold that was left out of both.
    left_out: Index | None = None
    train_contents: Contents | None = None
    val_contents: Contents | None = None
    # What the weights that the run started from were trained on.
    inherited: Contents = field(default_factory=lambda: np.empty(0, np.uint64))
    as_released: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two runs only if they see the same images in the same order."""
        if self.as_released or self.train_contents is None or self.val_contents is None:
            return self.train.fingerprint() + self.val.fingerprint()
        train = images_fingerprint(self.train, self.train_contents)
        return train + images_fingerprint(self.val, self.val_contents)

    @cached_property
    def val_copies(self) -> Mask:
        """The validation images that choose no checkpoint, because the weights have seen them."""
        if self.as_released:  # its earlier epochs were ranked on every image
            return np.zeros(len(self.val), bool)
        return self._seen_in_training()

    def _seen_in_training(self) -> Mask:
        if self.train_contents is None or self.val_contents is None:
            return np.zeros(len(self.val), bool)
        return among(self.val_contents, np.concatenate([self.train_contents, self.inherited]))

    def left_out_copies(self) -> Mask | None:
        """The left-out fold's images that the starting weights were trained on."""
        if self.left_out is None or self.train_contents is None:
            return None
        return among(contents_of(self.left_out), self.inherited)

    def inheriting(self, earlier: DataRecord) -> Self:
        """For a new run that starts from weights which were trained on `earlier`'s images."""
        seen = np.concatenate([self.inherited, earlier.trained, earlier.inherited])
        splits = replace(self, inherited=np.unique(seen))
        if self._may_validate_on(earlier):
            say(
                "copies: the starting weights were trained on some of these images and record only "
                "a sample of them, so the score may be too high; give new images as data.val="
            )
        elif added := int(splits.val_copies.sum() - self.val_copies.sum()):
            say(
                f"copies: the starting weights were trained on {added:,} of the {len(self.val):,} "
                f"validation images; {_consequence(splits.val_copies)}"
            )
        return splits

    def _may_validate_on(self, earlier: DataRecord) -> bool:
        """Whether its sample suggests that `earlier` trained on unlisted validation images."""
        train, val = self.train_contents, self.val_contents
        if earlier.coverage is not Coverage.SAMPLE or train is None or val is None:
            return False
        is_its_own = among(val, earlier.validated) | earlier.held_out.find(self.val)
        drawn_from = np.concatenate([train, val]) if self.val.held_out else val
        return not is_its_own.all() and bool(among(drawn_from, earlier.trained).any())

    def record(self) -> dict[str, Any]:
        """The checkpoint's `data_record`."""
        return self._record_as_json

    @cached_property
    def _record_as_json(self) -> dict[str, Any]:
        return self.data_record().as_json()

    def data_record(self) -> DataRecord:
        coverage = Coverage.SAMPLE
        if self.train_contents is None or self.val_contents is None:
            trained = contents_of(self.train.select(sample_rows(self.train)))
        elif len(self.train) > SEARCH_LIMIT:
            copied = self.val_contents[self._seen_in_training()]
            trained = np.concatenate([self.train_contents[sample_rows(self.train)], copied])
        else:
            coverage = Coverage.ALL
            trained = self.train_contents
        record = DataRecord(
            coverage if is_known(self.train) else Coverage.UNSURE,
            np.unique(trained),
            self.inherited,
            held_out=HashedNames.of(self.val.names() if self.val.held_out else []),
            place=place_of(self.train),
            as_released=self.as_released,
        )
        if self.val_contents is None:
            return record
        return replace(record, validated=self.val_contents, validated_labels=self.val.labels)

    def describe(self) -> Iterator[str]:
        """The opening lines that follow the data set's own."""
        if self.val.held_out and self.val.storage != "pack":
            held_out = f"{len(self.val):,} images are held out (data.holdout)"
            yield f"val: there is no such split, so {held_out}"
        yield describe_classes(self.train)
        if self.train_contents is None:
            yield (
                f"copies: not looked for above {SEARCH_LIMIT:,} files; "
                "`trainer inspect` finds them, and `trainer pack` keeps them out of the score"
            )
            return
        if repeated := int(repeats(self.train_contents).sum()):
            yield f"copies: {repeated:,} training images repeat another one"
        seen = self._seen_in_training()
        if seen.any():
            kept = "a run that version 0.1.0 began goes on counting them"
            yield (
                f"copies: {seen.sum():,} of {len(seen):,} validation images are also training "
                f"images; {kept if self.as_released else _consequence(seen)}"
            )


def _consequence(copies: Mask) -> str:
    if copies.all():
        return "the score is a training score, which says nothing of new images"
    return f"the score on the other {(~copies).sum():,} chooses best.pt"


def sample_rows(index: Index) -> Rows:
    """The first image of each class is among them, so that no class's folder passes for new."""
    return np.union1d(index.spaced(SAMPLE), np.unique(index.labels, return_index=True)[1])


def describe_classes(index: Index) -> str:
    counts = np.bincount(index.labels, minlength=len(index.classes))
    names = [display_name(name) for name in index.classes]
    listed = ", ".join(names[:NAMED_CLASSES])
    if len(names) > NAMED_CLASSES:
        listed += f" and {len(names) - NAMED_CLASSES:,} more"
    if counts.min() == counts.max():
        return f"classes: {listed}; {counts.min():,} images in each"
    smallest = f"smallest {names[counts.argmin()]} ({counts.min():,} images)"
    largest = f"largest {names[counts.argmax()]} ({counts.max():,})"
    return f"classes: {listed}; {smallest}, {largest}"


def open_splits(
    data: DataConfig,
    folds: int | None = None,
    fold: int | None = None,
    seed: int = 0,
    resumed: SavedData | None = None,
) -> Splits:
    """Prints the opening lines. A resumed run gets its own splits, or is refused."""
    if resumed:
        dataset, splits = restore_splits(data, folds, fold, seed, resumed)
    else:
        dataset = find_dataset(data, ("train", "val"))
        splits = next(_candidates(dataset, data.holdout, folds, fold, seed))
    for line in (*describe(dataset), *splits.describe()):
        say(line)
    return splits


def restore_splits(
    data: DataConfig, folds: int | None, fold: int | None, seed: int, saved: SavedData
) -> tuple[Dataset, Splits]:
    if saved.data_record:
        record = DataRecord.from_json(saved.data_record)
    else:
        record = DataRecord(held_out=HashedNames.of(saved.held_out), as_released=True)
    if record.as_released:
        dataset = find_dataset_as_released(data)
    else:
        dataset = find_dataset(data, ("train", "val"))
    for splits in _candidates(dataset, data.holdout, folds, fold, seed, record):
        if splits.train.classes == saved.classes and splits.fingerprint == saved.fingerprint:
            return dataset, splits
    raise UserError(
        f"the data has changed since the run began (in {dataset.root}); "
        "restore it to resume, or change output="
    )


def _candidates(
    dataset: Dataset,
    holdout: float,
    folds: int | None,
    fold: int | None,
    seed: int,
    record: DataRecord | None = None,
    at_any_size: bool = False,
) -> Iterator[Splits]:
    """The splits of a new run; or, given a run's record, each way in which it may have split."""
    earlier = record or DataRecord()
    train, val = _training_parts(dataset, at_any_size)
    left_out = None
    if folds and fold is not None:
        grouping = None if earlier.as_released else train.contents
        chosen = strata.folds(train.images, folds, seed, grouping) == fold
        left_out = train.images.select(chosen)
        train = train.select(~chosen)

    def splits_of(train: Part, val: Part) -> Splits:
        return Splits(
            train.images,
            val.images,
            left_out,
            train.contents,
            val.contents,
            earlier.inherited,
            earlier.as_released,
        )

    if val:
        yield splits_of(train, val)
        return
    for chosen in _held_out_choices(train, holdout, earlier):
        images, contents = train.select(chosen)
        yield splits_of(train.select(~chosen), Part(replace(images, held_out=True), contents))


def _training_parts(dataset: Dataset, at_any_size: bool) -> tuple[Part, Part | None]:
    if "train" not in dataset.splits:
        raise UserError(
            f"found no training images in {dataset.root}; "
            "expected train/CLASS/ and val/CLASS/, or another layout of docs/data.md"
        )
    train = dataset.splits["train"]
    val = dataset.splits.get("val")
    files = len(train) + len(val or ())
    searched = at_any_size or files <= SEARCH_LIMIT or train.storage == "pack"

    def part(index: Index) -> Part:
        return Part(index, contents_of(index) if searched else None)

    if val is None:
        return part(train), None
    val = classes.matched(val, train.classes, "the training split")
    return part(train), part(val)


def _held_out_choices(train: Part, holdout: float, earlier: DataRecord) -> Iterator[Mask]:
    if earlier.held_out:
        yield earlier.held_out.find(train.images)
    yield strata.held_out(train.images, holdout, None if earlier.as_released else train.contents)
    if earlier.held_out and train.contents is not None:  # the files may have been renamed
        yield among(train.contents, earlier.validated)


def open_test(data: DataConfig, known: list[str]) -> Index:
    """The data set's test split, with its labels numbered as `known` is."""
    dataset = find_dataset(data, ("test",))
    if "test" not in dataset.splits:
        raise UserError(f"{dataset.root} has no labelled test split; name one with data.test=")
    return classes.matched(dataset.splits["test"], known, "the training split")


def open_for_packing(data: DataConfig, as_released: bool = False) -> dict[str, Index]:
    """The splits that have images. A held-out share is chosen now, so that it keeps its bytes."""
    dataset = find_dataset_as_released(data) if as_released else find_dataset(data)
    for line in describe(dataset):
        say(line)
    if "train" not in dataset.splits:
        return dataset.splits
    record = DataRecord(as_released=as_released)
    splits = next(_candidates(dataset, data.holdout, None, None, 0, record, at_any_size=True))
    for line in splits.describe():
        say(line)
    found = dataset.splits | {"train": splits.train, "val": splits.val}
    return {name: found[name] for name in ("train", "val", "test") if found.get(name)}
