"""Reading run folders' settings and metrics, without their checkpoints and without torch."""

import glob
import json
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

import yaml

from trainer.config import RUN_FILE
from trainer.config.commands.train import TrainConfig
from trainer.config.setting import declared_fields, field_default, flatten
from trainer.evaluation.ranking import best_line, on_new_images, summary_in
from trainer.migrate.checkpoints import with_seconds
from trainer.system.errors import UserError

METRICS = "metrics.jsonl"
# A sweep of kfold keeps its runs two folders down.
SEARCH_DEPTH = 2
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader

Line = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    settings: dict[str, Any]  # by dotted key
    history: list[Line]  # every line has `seconds`
    # Whether those include the validation.
    has_wall_time: bool

    @property
    def seconds(self) -> float:
        return sum(line["seconds"] for line in self.history)

    @property
    def images_per_second(self) -> float | None:
        rates = [line["images_per_second"] for line in self.history if line["epoch"]]
        return statistics.harmonic_mean(rates) if rates else None

    @property
    def epochs(self) -> int:
        return self.history[-1]["epoch"] if self.history else 0

    @property
    def best(self) -> Line | None:
        return best_line(self.history, self.settings.get("best_by", "top1"))


def validation_figures(line: Line) -> Mapping[str, Any]:
    return on_new_images(summary_in(line))


def find_runs(references: Iterable[str]) -> list[Path]:
    """From run folders, folders of runs and globs. A run that is named twice is taken once."""
    found: dict[Path, Path] = {}
    for reference in references:
        path = Path(reference).expanduser()
        matches = [path] if path.exists() else _in_order(map(Path, glob.glob(str(path))))
        if not matches:
            raise UserError(f"runs={reference} does not exist")
        folders = [folder for match in matches for folder in _runs_under(match, SEARCH_DEPTH)]
        if not folders:
            raise UserError(f"{reference} is not a run folder, with {RUN_FILE}, and holds none")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    if not found:
        raise UserError("no run was given", "write runs=[runs/a,runs/b] or runs=FOLDER")
    return list(found.values())


def read_run(folder: Path) -> Run:
    settings = _read_settings(folder / RUN_FILE)
    path = folder / METRICS
    try:
        rows = path.read_bytes().splitlines() if path.exists() else []
        history = [json.loads(row) for row in rows if row.strip()]
        has_wall_time = all("seconds" in line for line in history)
        if not has_wall_time:
            history = with_seconds(history, settings["batch_size"])
        if not all(line.keys() >= {"epoch", "val_top1", "images_per_second"} for line in history):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or is not a run's metrics") from None
    return Run(folder, settings, history, has_wall_time)


def _read_settings(path: Path) -> dict[str, Any]:
    """A setting that is newer than the run takes the value that describes what the run did."""
    try:
        saved = yaml.load(path.read_bytes(), _LOADER)
    except yaml.YAMLError:
        saved = None
    if not isinstance(saved, dict) or not saved.keys() >= {"model", "epochs", "batch_size"}:
        raise UserError(f"{path} is damaged, or is not a run's settings")
    defaults = {key: field_default(member) for key, member in declared_fields(TrainConfig).items()}
    known = {key: value for key, value in defaults.items() if value not in (MISSING, {})}
    saved.pop("auto", None)
    return known | flatten(saved)


def _runs_under(folder: Path, depth: int) -> Iterator[Path]:
    # A project's folder may have a config.yaml of its own.
    has_output = any((folder / name).exists() for name in (METRICS, "last.pt", "tensorboard"))
    if (folder / RUN_FILE).is_file() and has_output:
        yield folder
    elif depth and folder.is_dir():
        for inner in _in_order(folder.iterdir()):
            yield from _runs_under(inner, depth - 1)


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """With sweep/2 before sweep/10."""

    def padded(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))

    return sorted(paths, key=padded)
