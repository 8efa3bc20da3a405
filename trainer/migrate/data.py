"""What runs of versions 0.1.0 and 0.2.0 stored about their data -> today's `DataRecord`.

They stored no description, so their classes and fingerprint are matched among today's readings.
"""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config.data import LOCATING, DataConfig
from trainer.config.setting import from_dict, spelled
from trainer.data import contents, strata
from trainer.data.contents import Mask, among
from trainer.data.dataset import Dataset, find_root, readings
from trainer.data.index import Index
from trainer.data.record import FORMAT, DataRecord, decoded
from trainer.data.splits import Splits, divided, hashed
from trainer.system.errors import UserError

UNKNOWN = DataRecord(complete=False)


@dataclass(frozen=True)
class SavedData:
    """What a last.pt says of its data. Version 0.1.0 saved no `data_record`."""

    classes: list[str]
    held_out: list[str]
    fingerprint: str
    data_record: dict[str, Any]
    folds: int | None = None
    fold: int | None = None
    seed: int = 0

    @property
    def is_first_release(self) -> bool:
        """Version 0.2.0 went on with such a run's own splits and fingerprint."""
        return bool(self.data_record.get("as_released", not self.data_record))


def upgraded_record(values: dict[str, Any]) -> DataRecord:
    """A stored `data_record` of any format. One of 0.2.0 gives its sets, but no description."""
    if values.get("format", FORMAT) >= FORMAT:
        return DataRecord.from_json(values)
    try:
        # A sample must never pass for the whole set.
        own = decoded("" if values["coverage"] == "sample" else values["trained"])
        trained = contents.union(own, decoded(values["inherited"]))
        validated = decoded(values["validated"])
        # Version 0.1.0 ranked its epochs on every validation image.
        copies = validated[among(validated, trained) & (not values["as_released"])]
        return DataRecord(trained, validated, copies, values["coverage"] == "all", values["place"])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"the checkpoint's data_record is damaged ({error})") from None


def resumable_record(saved: SavedData, data: DataConfig, run: Path) -> DataRecord:
    """The record with which `open_splits` gives the run in that folder its own splits again."""
    if saved.data_record.get("format", 0) >= FORMAT:
        return DataRecord.from_json(saved.data_record)
    if record := _matched(saved, data):
        return record
    settings = [(key, getattr(data, key)) for key in LOCATING]
    own = [f"data.{key}={spelled(value)}" for key, value in settings if value and value != "auto"]
    command = shlex.join(["trainer", f"init={run}", *(own or [f"data={data.name}"])])
    raise UserError(
        f"the data has changed since the run began (in {find_root(data)}), or the version that "
        "began it misread the data",
        f"restore it, or start from the run's weights: {command}",
    )


def first_release_record(
    path: Path, read: Callable[[Path], Any], data: DataConfig | None
) -> DataRecord:
    """Of a checkpoint of 0.1.0. It is exact if its last.pt is there and its data is unchanged.

    `read` gives a checkpoint's contents, and `data` is one more place in which to look.
    """
    with suppress(UserError, OSError, KeyError, TypeError):
        run = read(path)
        last = run if "fingerprint" in run else read(path.with_name("last.pt"))
        if last["classes"] == run["classes"] and last.get("data_record"):
            return upgraded_record(last["data_record"])  # The run has been resumed since.
        if (last["classes"], last["held_out"]) == (run["classes"], run["held_out"]):
            return _from_last(last, data)
    return UNKNOWN


def _from_last(last: Mapping[str, Any], data: DataConfig | None) -> DataRecord:
    settings = last["config"]
    folds = settings["folds"], settings["fold"], settings["seed"]
    saved = SavedData(last["classes"], last["held_out"], last["fingerprint"], {}, *folds)
    trained_at = from_dict(DataConfig, settings["data"])
    # Looking for a built-in set would download it.
    places = filter(None, [trained_at if trained_at.name == "root" else None, data])
    return next(filter(None, (_matched(saved, place) for place in places)), UNKNOWN)


def _matched(saved: SavedData, data: DataConfig) -> DataRecord | None:
    for dataset in _todays_readings(data):
        if "train" not in dataset.splits or dataset.splits["train"].classes != saved.classes:
            continue
        with suppress(UserError):
            for splits in _divisions(saved, data, hashed(dataset)):
                train, val = splits.train, splits.val
                is_sampled = saved.is_first_release
                found = (
                    train.fingerprint() + val.fingerprint() if is_sampled else splits.fingerprint
                )
                if found == saved.fingerprint:
                    return _with_saved_sets(splits, saved)
    return None


def _todays_readings(data: DataConfig) -> Iterator[Dataset]:
    for labels in ("auto", "tidy", "exact"):
        yield from readings(replace(data, labels=labels))
    # Version 0.1.0 took any top folders for the classes.
    if data.root and not data.train:
        yield from readings(replace(data, train=data.root, labels="exact"))


def _divisions(saved: SavedData, data: DataConfig, dataset: Dataset) -> Iterator[Splits]:
    """Those versions grouped no images but equal files, and 0.1.0 not even those."""
    whole = dataset.splits["train"]
    compared = replace(whole, hashes=None) if saved.is_first_release else whole
    rows = np.arange(len(whole))
    for is_left_out in _fold_choices(saved, compared):
        rest = rows[~is_left_out]
        if "val" in dataset.splits:
            yield divided(data, dataset, rows[:0], rows[is_left_out])
            continue
        for is_held_out in _held_out_choices(saved, compared.select(rest), data.holdout):
            if not is_held_out.all():
                yield divided(data, dataset, rest[is_held_out], rows[is_left_out])


def _fold_choices(saved: SavedData, whole: Index) -> Iterator[Mask]:
    if not saved.folds or saved.fold is None:
        yield np.zeros(len(whole), bool)
        return
    yield strata.folds(whole, saved.folds, saved.seed) == saved.fold
    if whole.hashes is not None:  # Of equal files, the first row stood for the others.
        used = (decoded(saved.data_record[key]) for key in ("trained", "validated"))
        yield ~among(whole.hashes, contents.union(*used))


def _held_out_choices(saved: SavedData, train: Index, holdout: float) -> Iterator[Mask]:
    names = set(saved.held_out)
    yield np.array([name in names for name in train.names()])
    yield strata.held_out(train, holdout)  # A label file may repeat a name.
    if train.hashes is not None:  # The files may have been renamed.
        yield among(train.hashes, upgraded_record(saved.data_record).validated)


def _with_saved_sets(splits: Splits, saved: SavedData) -> DataRecord:
    record = splits.data_record
    old = upgraded_record(saved.data_record) if saved.data_record else DataRecord()
    return replace(
        record,
        trained=contents.union(record.trained, old.trained),
        copies=old.copies,
        # What a large run has read so far was not recorded.
        complete=record.complete and old.complete and not splits.grows,
    )
