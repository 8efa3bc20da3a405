"""Which images a set of weights was trained on, also for the runs that did not record it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config.data import DataConfig
from trainer.config.setting import from_dict
from trainer.data.contents import contents_of
from trainer.data.dataset import find_dataset_as_released
from trainer.data.index import Index
from trainer.data.record import Coverage, DataRecord, HashedNames, place_of_folder
from trainer.data.splits import SEARCH_LIMIT, SavedData, restore_splits
from trainer.system.errors import UserError
from trainer.system.files import refuse_inside
from trainer.weights import checkpoint
from trainer.weights.bundle import Weights


def record_of(weights: Weights, data: DataConfig | None = None) -> DataRecord:
    """`data` is one more place in which to look for the images of a run of version 0.1.0."""
    if weights.data_record:
        return DataRecord.from_json(weights.data_record)
    if weights.own_file is None:
        return DataRecord()
    if weights.own_file.suffix == ".safetensors":
        return DataRecord(Coverage.NONE)
    return _reconstructed(weights.own_file, data)


def refuse_inside_training_data(output: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """For commands that are given no data set. A picture or a table there would become data."""
    places = {record.get("place") for record in records}
    folders = output.resolve().parents
    refuse_inside(output, [folder for folder in folders if place_of_folder(folder) in places])


def _reconstructed(path: Path, data: DataConfig | None) -> DataRecord:
    """Version 0.1.0 saved names, and a fingerprint in last.pt that proves a copy of the data.

    The files are read as that version wrote them, and their tensors are never touched.
    """
    run = checkpoint.read_file(path)
    last = run if "fingerprint" in run else _last_of(run, path.with_name(checkpoint.LAST))
    if last.get("data_record"):  # the run has been resumed since
        return DataRecord.from_json(last["data_record"])
    settings = run["config"]
    trained_at = from_dict(DataConfig, settings["data"])
    is_folder = trained_at.name == "root"  # looking for a built-in set would download it
    if last:
        saved = SavedData(last["classes"], last["held_out"], last["fingerprint"])
        folds = settings["folds"], settings["fold"], settings["seed"]
        for place in filter(None, [trained_at if is_folder else None, data]):
            with suppress(UserError, OSError):
                _, splits = restore_splits(place, *folds, saved)
                return splits.data_record()
    held_out = HashedNames.of(run.get("held_out", []))
    if held_out and is_folder:
        with suppress(UserError, OSError):
            return _from_unchanged_files(trained_at, held_out, path.stat().st_mtime_ns)
    return DataRecord(Coverage.UNSURE, held_out=held_out)


def _last_of(run: dict[str, Any], path: Path) -> dict[str, Any]:
    """The last.pt beside `run`. Empty if there is none, or if it is another run's."""
    with suppress(UserError, OSError, KeyError, TypeError):
        last = checkpoint.read_file(path)
        is_same_run = last["classes"] == run["classes"] and last["held_out"] == run["held_out"]
        if is_same_run and "fingerprint" in last:
            return last
    return {}


def _from_unchanged_files(data: DataConfig, held_out: HashedNames, saved_at: int) -> DataRecord:
    """Where the run's data has changed, a name still counts if its file is older than the run."""
    index = find_dataset_as_released(data).splits.get("train")
    if index is None:
        return DataRecord(Coverage.UNSURE, held_out=held_out)
    chosen = held_out.find_alike(index)
    validated = contents_of(_older_than(index.select(chosen), saved_at))
    trained = validated[:0]
    if len(validated) and len(index) <= SEARCH_LIMIT:
        trained = np.unique(contents_of(_older_than(index.select(~chosen), saved_at)))
    return DataRecord(Coverage.UNSURE, trained, validated=validated, held_out=held_out)


def _older_than(index: Index, nanoseconds: int) -> Index:
    """By ctime, which renaming a file changes too."""
    older = np.zeros(len(index), bool)
    for row, location in enumerate(index.locations(np.arange(len(index)))):
        with suppress(OSError):
            older[row] = os.stat(location.path).st_ctime_ns <= nanoseconds
    return index.select(older)
