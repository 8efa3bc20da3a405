"""Which images a set of weights was trained on."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trainer.config.data import DataConfig
from trainer.data.record import DataRecord, place_of_folder
from trainer.migrate.data import UNKNOWN, first_release_record, upgraded_record
from trainer.system.files import refuse_inside
from trainer.weights import checkpoint
from trainer.weights.bundle import Weights


def record_of(weights: Weights, data: DataConfig | None = None) -> DataRecord:
    """`data` is a place in which to look for the images of a run that did not record them."""
    if weights.data_record:
        return upgraded_record(weights.data_record)
    if weights.own_file is None:
        return DataRecord()
    if weights.own_file.suffix.lower() in (".safetensors", ".onnx"):
        return UNKNOWN
    return first_release_record(weights.own_file, checkpoint.read_file, data)


def refuse_inside_training_data(output: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """For commands that are given no data set. A picture or a table there would become data."""
    places = {record.get("place") for record in records}
    folders = output.resolve().parents
    refuse_inside(output, [folder for folder in folders if place_of_folder(folder) in places])
