"""Which images `eval` scores. Unless `split=` asks for them, training images are left out."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from trainer.config.data import DataConfig
from trainer.data import classes, contents, duplicates, strata
from trainer.data.codecs.decode import PLAIN, Decoding
from trainer.data.contents import Mask, among
from trainer.data.dataset import Dataset, announce, find_dataset, read_dataset
from trainer.data.index import Index
from trainer.data.record import DataRecord, place_of
from trainer.system.console import say
from trainer.system.errors import UserError


@dataclass(frozen=True, eq=False)
class Selection:
    index: Index  # with the checkpoint's classes
    copies: Mask  # the images that the weights were trained on
    own_classes: list[int]  # the checkpoint's classes that the split has too


def select_images(
    data: DataConfig,
    known: list[str],
    records: Sequence[DataRecord] = (DataRecord(),),
    split: str | None = None,
    decoding: Decoding = PLAIN,
) -> Selection:
    """`records` has one record for each member of an ensemble, and `known` their classes."""
    dataset = _open(data, split, known)
    announce(dataset)
    [(stored, pool)] = dataset.splits.items()
    pool = _with_hashes(pool, records)
    rows = np.logical_and.reduce([_rows(dataset, pool, one, split, data) for one in records])
    if not rows.any():
        if len(records) > 1 and split != "train":
            raise UserError(
                "the runs held out no image in common", "put images to score under val/"
            )
        raise UserError(f"the run held out every image in {dataset.root}", "remove split=train")
    chosen = classes.matched(pool.select(rows), known, "the checkpoint")
    is_share = stored == "train" or pool.held_out
    seen = [_seen(chosen, record, data, split, decoding, is_share) for record in records]
    copies = np.logical_or.reduce(seen)
    # A run's own validation images are scored as the run scored them: with and without copies.
    validated = contents.union(*(record.validated for record in records))
    is_asked = split == stored or split == "test"
    if not is_asked and not among(contents.known(chosen), validated)[copies].all():
        if copies.all():
            raise UserError(
                f"the checkpoint was trained on all {len(copies):,} images to score in "
                f"{dataset.root}",
                f"give others, or add split={stored} for a training score",
            )
        say(f"left out {copies.sum():,} images that the checkpoint was trained on")
        chosen, copies = chosen.select(~copies), copies[~copies]
    say(f"scoring {len(chosen):,} of the {len(pool):,} images")
    present = set(classes.spelt_as(pool.classes, known))
    return Selection(chosen, copies, [at for at, name in enumerate(known) if name in present])


def open_trained_on(data: DataConfig, record: DataRecord) -> Index:
    """The training split, without the images that the run is known to have held out."""
    dataset = find_dataset(data, ("train",))
    if "train" not in dataset.splits:
        raise UserError(f"{dataset.root} has no training split", "name the images with data.train=")
    announce(dataset)
    pool = _with_hashes(dataset.splits["train"], [record])
    held_out = _held_out(dataset, pool, record)
    return pool if held_out.all() else pool.select(~held_out)


def _open(data: DataConfig, split: str | None, known: list[str]) -> Dataset:
    """The data set with just one split indexed."""
    wanted = split or "val"
    dataset = find_dataset(data, (wanted,), known)
    if dataset.splits:
        return dataset
    dataset = find_dataset(data, ("train",), known)
    if dataset.splits and (dataset.unsplit or wanted == "val"):
        return dataset
    if split is None and "test" in dataset.available:
        return find_dataset(data, ("test",), known)
    raise UserError(
        f"{dataset.root} has no labelled {wanted} split",
        f"use split={' or split='.join(dataset.available)}, or name it with data.{wanted}=",
    )


def _with_hashes(pool: Index, records: Sequence[DataRecord]) -> Index:
    """The files are read only if there is something to compare them with."""
    if any(len(record.trained) or len(record.validated) for record in records):
        return contents.with_hashes(pool)
    return replace(pool, hashes=np.zeros(len(pool), np.uint64))


def _held_out(dataset: Dataset, pool: Index, record: DataRecord) -> Mask:
    """The run's validation images in a training split. A copy that was added since is none."""
    hashes = contents.known(pool)
    left = Counter([] if "val" in dataset.available else record.validated.tolist())
    chosen = np.zeros(len(pool), bool)
    rows = np.flatnonzero(among(hashes, record.validated))
    for row in rows[np.argsort(pool.table["name_size"][rows], kind="stable")]:
        chosen[row] = left[hashes[row]] > 0
        left[hashes[row]] -= 1
    return chosen


def _rows(
    dataset: Dataset, pool: Index, record: DataRecord, split: str | None, data: DataConfig
) -> Mask:
    """The images that one set of weights may be scored on, before any copies are left out."""
    hashes, everything = contents.known(pool), np.ones(len(pool), bool)
    if "train" not in dataset.splits:
        is_known = record.complete or among(hashes, record.validated).all()
        if pool.held_out and not is_known and not split:
            raise _cannot_tell(dataset)
        return everything
    held_out = _held_out(dataset, pool, record)
    trained = among(hashes, record.trained)
    if split == "test":
        if 2 * among(record.trained, hashes).sum() > len(record.trained):
            raise UserError(
                f"{dataset.root} is the checkpoint's training data and has no test split",
                "name one with data.test=, or remove split=test",
            )
        return everything
    if 2 * held_out.sum() > len(record.validated) and (trained.any() or not record.complete):
        say(f"val: the run held out {held_out.sum():,} of these images")
        return ~held_out if split == "train" else held_out
    if not record.complete:
        if not split:
            raise _cannot_tell(dataset)
        if "val" not in dataset.available:
            say(f"val: taking the share that data.holdout={data.holdout} picks by the files' names")
            held_out = strata.held_out(replace(pool, hashes=None), data.holdout)
        return ~held_out if split == "train" else held_out
    if split != "train" and record.place == place_of(pool) and 2 * trained.sum() < len(pool):
        raise UserError(
            f"cannot tell whether the new files in {dataset.root} are the training images, edited "
            "in place",
            "restore those, or add split=test if these are all new",
        )
    if split != "train" and not dataset.unsplit and not held_out.any():
        raise UserError(
            f"{dataset.root} has a training split but no validation split to score",
            f"add split={' or split='.join(reversed(dataset.available))}",
        )
    return ~held_out if split == "train" else everything


def _cannot_tell(dataset: Dataset) -> UserError:
    other = "split=test if they are all new" if dataset.unsplit else "split=train for the rest"
    return UserError(
        f"cannot tell which images in {dataset.root} the checkpoint was trained on",
        f"add split=val for the held-out share if this is its training data, or {other}",
    )


def _seen(
    chosen: Index,
    record: DataRecord,
    data: DataConfig,
    split: str | None,
    decoding: Decoding,
    is_share: bool,
) -> Mask:
    """The training images among them, and those saved again if the originals are at hand."""
    if split == "train" and not (record.complete and contents.is_known(chosen)):
        return np.ones(len(chosen), bool)
    seen = among(contents.known(chosen), contents.union(record.trained, record.copies))
    # A share that the run held out was chosen with related images on one side.
    is_own_share = is_share and among(contents.known(chosen), record.validated).all()
    if not len(record.trained) or seen.all() or is_own_share:
        return seen
    if len(record.trained) + len(chosen) > duplicates.SEARCH_LIMIT:
        reason = f"there are more than {duplicates.SEARCH_LIMIT:,} images"
    elif originals := _training_images(record, data, chosen.classes):
        return seen | duplicates.copies_among(chosen, originals, decoding)
    else:
        reason = "the training images are not at hand"
    say(f"copies: compared bytes only, as {reason}; one that was saved again would pass for new")
    return seen


def _training_images(record: DataRecord, data: DataConfig, known: list[str]) -> Index | None:
    """From where the run read them, or from today's data."""
    for is_stored in (True, False) if record.root else (False,):
        with suppress(UserError, KeyError):
            if is_stored:
                dataset = read_dataset(DataConfig(root=record.root), record.description)
            else:
                dataset = find_dataset(data, ("train",), known)
            if len(dataset.splits["train"]) > 2 * duplicates.SEARCH_LIMIT:  # It is another set.
                continue
            index = contents.with_hashes(dataset.splits["train"])
            if (rows := among(contents.known(index), record.trained)).any():
                return index.select(rows)
    return None
