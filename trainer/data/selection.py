"""Which images `eval` scores. Unless `split=` asks for them, training images are left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.config.data import DataConfig
from trainer.data import classes, strata
from trainer.data.contents import Mask, is_known
from trainer.data.dataset import Dataset, describe, find_dataset
from trainer.data.index import Index
from trainer.data.layouts.words import names_split, split_of
from trainer.data.recognition import Pool
from trainer.data.record import Coverage, DataRecord, place_of
from trainer.system.console import say
from trainer.system.errors import UserError

# A large set's validation split may hold a few copies. Past this share of the sampled training
# images, it is the training split under another name.
STRAY_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Selection:
    index: Index  # with the checkpoint's classes
    copies: Mask  # the images that the weights were trained on
    own_classes: list[int]  # the checkpoint's classes that the split has too


class Choice(NamedTuple):
    rows: Mask
    message: str = ""


def select_images(
    data: DataConfig,
    known: list[str],
    records: Sequence[DataRecord] = (DataRecord(),),
    split: str | None = None,
) -> Selection:
    """`records` has one record for each member of an ensemble, and `known` their classes."""
    dataset, stored = _open(data, split)
    for line in describe(dataset):
        say(line)
    pool = Pool(dataset.splits[stored])
    choices = [_Chooser(dataset, pool, record, data.holdout).choose(split) for record in records]
    # An ensemble is scored only on images that suit every member.
    rows = np.logical_and.reduce([choice.rows for choice in choices])
    if not rows.any():
        if len(records) > 1 and split != "train":
            raise UserError(
                "the runs held out no image in common; put the images to score under val/"
            )
        raise UserError(f"the run held out every image in {dataset.root}; remove split=train")
    if any((choice.rows != rows).any() for choice in choices):
        say(f"scoring the {rows.sum():,} images that suit every member of the ensemble")
    elif choices[0].message:
        say(choices[0].message)
    copies = ~pool.everything()
    for record in records:
        # A few hits in a sample would pass for the number of copies.
        if record.coverage is Coverage.ALL or len(record.validated):
            copies |= pool.trained_on(record)
        may_be_training_split = split == "train" or (split and stored != "train")
        is_sample = record.coverage is Coverage.SAMPLE
        if is_sample and may_be_training_split and pool.is_training_data(record):
            copies |= ~pool.held_out(record)  # the sample stands for the whole split
    index = _with_former_names(pool, records[0], known)
    chosen = classes.matched(index.select(rows), known, "the checkpoint")
    present = set(classes.spelt_as(index.classes, known))
    own = [label for label, name in enumerate(known) if name in present]
    return Selection(chosen, copies[rows], own)


def open_trained_on(data: DataConfig, record: DataRecord) -> Index:
    """The training split, without the images that the run is known to have held out."""
    dataset = find_dataset(data, ("train",))
    if "train" not in dataset.splits:
        raise UserError(f"{dataset.root} has no training split; name the images with data.train=")
    for line in describe(dataset):
        say(line)
    pool = Pool(dataset.splits["train"])
    held_out = pool.held_out(record)
    return pool.index if held_out.all() else pool.index.select(~held_out)


def _open(data: DataConfig, split: str | None) -> tuple[Dataset, str]:
    """The data set with just one split indexed, and that split's name."""
    wanted = split or "val"
    dataset = find_dataset(data, (wanted,))
    if wanted in dataset.splits:
        return dataset, wanted
    if dataset.unsplit or (wanted == "val" and "train" in dataset.available):
        return find_dataset(data, ("train",)), "train"
    if split is None and "test" in dataset.available:
        return find_dataset(data, ("test",)), "test"
    raise UserError(
        f"{dataset.root} has no labelled {wanted} split; "
        f"use split={' or split='.join(dataset.available)}, or name it with data.{wanted}="
    )


def _with_former_names(pool: Pool, record: DataRecord, known: list[str]) -> Index:
    former = pool.renamed_classes(record, known)
    for name, old in former.items():
        say(f"the class '{name}' is scored as the checkpoint's '{old}', whose images it holds")
    if not former:
        return pool.index
    return pool.index.renamed([former.get(name, name) for name in pool.index.classes])


@dataclass(frozen=True)
class _Chooser:
    """The choice for one set of weights. `pool` is the data set's one indexed split."""

    dataset: Dataset
    pool: Pool
    record: DataRecord
    holdout: float

    def choose(self, split: str | None) -> Choice:
        if "train" not in self.dataset.splits:
            return Choice(self.pool.everything()) if split else self._in_scoring_split()
        if split == "train":
            return self._training_images()
        if split == "test":
            return self._unsplit_as_test()
        if self.record.coverage is Coverage.ALL:
            return self._by_content(asked=split is not None)
        return self._with_partial_knowledge(asked=split is not None)

    def _in_scoring_split(self) -> Choice:
        pool, record = self.pool, self.record
        [stored] = self.dataset.splits
        can_compare = record.coverage is Coverage.ALL and is_known(pool.index)
        if pool.index.held_out and record.held_out and not can_compare:
            if not (record.held_out.find(pool.index) | pool.among(record.validated)).all():
                raise UserError(
                    f"{self.dataset.root} holds out other images than the checkpoint's run did; "
                    "score on the data that it trained on, or add split=val to score these"
                )
            return Choice(pool.everything())
        if record.coverage is not Coverage.SAMPLE:
            return self._without_training_images(stored)
        strays = pool.among(record.trained) & ~pool.among(record.validated)
        if strays.sum() > STRAY_SHARE * len(record.trained):
            raise UserError(
                f"the {stored} split of {self.dataset.root} holds images that the checkpoint was "
                f"trained on; add split={stored} to score it all the same"
            )
        return Choice(pool.everything())

    def _without_training_images(self, stored: str) -> Choice:
        trained = self.pool.trained_on(self.record)
        # The run's own validation split is scored as the run scored it: with and without copies.
        if self.pool.among(self.record.validated)[trained].all():
            return Choice(self.pool.everything())
        if trained.all():
            raise UserError(
                f"the checkpoint was trained on all {len(trained):,} images to score in "
                f"{self.dataset.root}; give others, or add split={stored} for a training score"
            )
        return Choice(
            ~trained,
            f"left out {trained.sum():,} images that the checkpoint was trained on; "
            f"scoring the other {(~trained).sum():,}",
        )

    def _by_content(self, asked: bool) -> Choice:
        pool, record = self.pool, self.record
        held_out = pool.held_out(record)
        unseen = ~(held_out | pool.trained_on(record) | pool.among(record.validated))
        if self._has_most(held_out) and pool.is_training_data(record):
            return self._held_out(held_out, others=int(unseen.sum()))
        if unseen.any() and self._is_at_training_place():
            # They may be training images that were resized or tagged in place.
            return self._with_partial_knowledge(asked)
        if not self.dataset.unsplit and not held_out.any():
            raise self._no_validation_split()
        choice = self._without_training_images("train")
        return choice if choice.message else self._every_image()

    def _with_partial_knowledge(self, asked: bool) -> Choice:
        pool, record = self.pool, self.record
        held_out = pool.held_out(record)
        if self._has_most(held_out):
            return self._held_out(held_out)
        if self.dataset.unsplit:
            is_new = record.coverage is Coverage.SAMPLE and not pool.among(record.trained).any()
            if (is_new and not self._is_at_training_place()) or pool.among(record.validated).all():
                return self._every_image()
        elif not record.held_out and record.coverage is not Coverage.NONE:
            raise self._no_validation_split()
        if not asked:
            raise self._cannot_tell()
        held_out = self._presumably_held_out()
        if held_out.any():
            return Choice(
                held_out,
                f"val: scoring the {held_out.sum():,} images that a run on this data holds out",
            )
        if not self.dataset.unsplit or pool.is_training_data(record):
            raise self._no_validation_split()
        return self._every_image()

    def _presumably_held_out(self) -> Mask:
        """By their names alone, once `split=` has said that this is the run's own data."""
        index = self.pool.index
        if self.record.held_out:
            return self.record.held_out.find_alike(index)
        folder = self.dataset.root.name
        is_for_scoring = names_split(folder) and split_of(folder) != "train"
        has_val = "val" in self.dataset.available
        if self.record.coverage is Coverage.NONE and not is_for_scoring and not has_val:
            return strata.held_out(index, self.holdout)
        return ~self.pool.everything()

    def _training_images(self) -> Choice:
        held_out = self.pool.held_out(self.record)
        if not held_out.any() and self.record.coverage in (Coverage.UNSURE, Coverage.NONE):
            held_out = self._presumably_held_out()
        left_out = f"train: left out {held_out.sum():,} held-out images" if held_out.any() else ""
        return Choice(~held_out, left_out)

    def _unsplit_as_test(self) -> Choice:
        if self.pool.is_training_data(self.record):
            raise UserError(
                f"{self.dataset.root} is the checkpoint's training data and has no test split; "
                "name one with data.test=, or remove split=test"
            )
        return Choice(self.pool.everything(), "test: every image is scored")

    def _is_at_training_place(self) -> bool:
        return self.record.place == place_of(self.pool.index)

    def _has_most(self, held_out: Mask) -> bool:
        return 2 * int(held_out.sum()) > len(self.record.held_out)

    def _held_out(self, rows: Mask, others: int = 0) -> Choice:
        message = f"val: scoring the {rows.sum():,} images that the run held out"
        if (gone := len(self.record.held_out) - int(rows.sum())) > 0:
            message += f"; {gone:,} more are gone or changed"
        if others:
            message += f"; {others:,} that it never saw can be scored from a folder of their own"
        return Choice(rows, message)

    def _every_image(self) -> Choice:
        return Choice(
            self.pool.everything(), "val: there is no such split, so every image is scored"
        )

    def _no_validation_split(self) -> UserError:
        return UserError(
            f"{self.dataset.root} has a training split but no validation split to score; "
            f"add split={' or split='.join(reversed(self.dataset.available))}"
        )

    def _cannot_tell(self) -> UserError:
        if self.dataset.unsplit:
            other = "split=test if they are all new"
        elif "test" in self.dataset.available:
            other = "split=test for the test split"
        else:
            other = "split=train for the rest"
        return UserError(
            f"cannot tell which images in {self.dataset.root} the checkpoint was trained on; "
            f"add split=val for the held-out share if this is its training data, or {other}"
        )
