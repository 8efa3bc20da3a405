"""Runs side by side: the settings that differ, the best scores and the time."""

import json
import statistics
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainer.analysis.runs import Run, read_run, validation_figures
from trainer.config.setting import spelled

# These say where a run keeps its records, and nothing about the experiment or its speed.
BOOKKEEPING = {"output", "resume", "json", "log", "keep", "save_minutes", "plugins"}
# Settings that would take more room than this as columns are listed under the table.
SETTINGS_WIDTH = 70
_SCORES = {"top1": "top-1 %", "balanced_top1": "class mean %", "top5": "top-5 %", "loss": "loss"}


class Group(NamedTuple):
    """Runs that differ only in their seeds."""

    runs: list[Run]
    settings: dict[str, Any]  # those in which the groups differ

    @property
    def name(self) -> str:
        first = str(self.runs[0].folder)
        return first if len(self.runs) == 1 else f"{first} ({len(self.runs)} seeds)"

    @property
    def words(self) -> str:
        return " ".join(f"{key}={spelled(value)}" for key, value in self.settings.items())


def comparison_table(folders: Sequence[Path]) -> list[str]:
    """The lines that `compare` prints for these run folders."""
    return table(by_seed([read_run(folder) for folder in folders]))


def by_seed(runs: Sequence[Run]) -> list[Group]:
    keys = [key for key in _differing(runs) if key != "seed"]
    groups: dict[tuple[str, int, int], Group] = {}
    repeats: Counter[tuple[str, int, int]] = Counter()
    for run in runs:
        settings = {key: run.settings.get(key) for key in keys}
        spelling = json.dumps(settings, default=str)
        # A run that is cut short would drag the mean down, unless patience is meant to do so.
        length = 0 if run.settings.get("patience") and run.history else len(run.history) + 1
        # The same seed again is no new sample.
        repeats[spelling, length, run.settings["seed"]] += 1
        identity = spelling, length, repeats[spelling, length, run.settings["seed"]]
        groups.setdefault(identity, Group([], settings)).runs.append(run)
    return list(groups.values())


def records(runs: Sequence[Run], groups: Sequence[Group]) -> list[dict[str, Any]]:
    """One for each run, in plain values."""
    keys = _differing(runs)
    seeds = {run: _seeds_record(group) for group in groups for run in group.runs}
    return [
        {
            "run": str(run.folder),
            "settings": {key: run.settings.get(key) for key in keys},
            **_figures(run),
            "seeds": seeds[run],
        }
        for run in runs
    ]


def table(groups: Sequence[Group]) -> list[str]:
    columns = {"run": [group.name for group in groups]}
    settings = {
        key: [spelled(group.settings[key]) for group in groups] for key in groups[0].settings
    }
    settings_fit = sum(_column_width(*column) + 2 for column in settings.items()) <= SETTINGS_WIDTH
    if settings_fit:
        columns |= settings
    text_columns = len(columns)
    figures = [[_figures(run) for run in group.runs] for group in groups]
    for key, heading in _SCORES.items():
        cells = [_mean_and_spread([row[key] for row in rows]) for rows in figures]
        adds_nothing = set(cells) == {"-"} or cells == columns.get(_SCORES["top1"])
        if key == "top1" or not adds_nothing:
            columns[heading] = cells
    seen = [(group.runs[0].best or {}).get("batchnorm_images") for group in groups]
    batches = [group.runs[0].settings["batch_size"] for group in groups]
    if any(images not in (None, batch) for images, batch in zip(seen, batches, strict=True)):
        columns["BatchNorm sees"] = [str(images or "-") for images in seen]
    columns["best epoch"] = [_best_epoch(rows) for rows in figures]
    columns["time"] = [_time(group.runs) for group in groups]
    columns["img/s"] = [_rate(group.runs) for group in groups]
    lines = _aligned(columns, text_columns)
    if not settings_fit:
        for group in groups:
            lines += textwrap.wrap(
                f"{group.name}: {group.words}",
                100,
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
    return [*lines, *_notes(groups)]


def _differing(runs: Sequence[Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings if key not in BOOKKEEPING)
    first = runs[0].settings
    return [key for key in keys if any(run.settings.get(key) != first.get(key) for run in runs)]


def _figures(run: Run) -> dict[str, Any]:
    best = run.best
    scores = validation_figures(best) if best else {}
    return {
        **{key: scores.get(key) for key in _SCORES},
        "best_epoch": best["epoch"] if best else None,
        "epochs": run.epochs,
        "seconds": run.seconds,
        "images_per_second": run.images_per_second,
    }


def _seeds_record(group: Group) -> dict[str, Any] | None:
    top1 = [_figures(run)["top1"] for run in group.runs]
    if len(top1) == 1 or None in top1:
        return None
    return {
        "runs": [str(run.folder) for run in group.runs],
        "top1_mean": statistics.mean(top1),
        "top1_std": statistics.stdev(top1),
    }


def _mean_and_spread(values: list[Any]) -> str:
    if None in values:
        return "-"
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}"


def _best_epoch(rows: list[dict[str, Any]]) -> str:
    def span(key: str) -> str:
        values = sorted({row[key] or 0 for row in rows})
        return f"{values[0]}-{values[-1]}" if len(values) > 1 else str(values[0])

    return f"{span('best_epoch')} of {span('epochs')}"


def _time(runs: list[Run]) -> str:
    seconds = statistics.mean(run.seconds for run in runs)
    mark = "" if all(run.has_wall_time for run in runs) else "*"
    if seconds < 600:
        return f"{mark}{seconds:.1f} s"
    return f"{mark}{seconds / 60:.1f} min" if seconds < 7200 else f"{mark}{seconds / 3600:.1f} h"


def _rate(runs: list[Run]) -> str:
    rates = [run.images_per_second for run in runs if run.images_per_second]
    return f"{statistics.mean(rates):,.0f}" if rates else "-"


def _notes(groups: Sequence[Group]) -> Iterator[str]:
    runs = [run for group in groups for run in group.runs]
    if len(runs) > len(groups):
        yield "± is the standard deviation over seeds."
    by_images = _by_validation_set(runs)
    if len(by_images) > 1:
        sets = "; ".join(", ".join(folders) for folders in by_images)
        yield f"The runs were scored on different images, so compare only within each of: {sets}."
    if not all(run.has_wall_time for run in runs):
        yield "* Training alone: the run did not record the time of validation."
    for run in runs:
        best = run.best or {}
        if best.get("val_training_score"):
            yield f"{run.folder} has a training score: it was trained on all its validation images."
    if any((run.best or {}).get("val_without_copies") for run in runs):
        yield "The scores leave out validation images that are copies of training images."


def _by_validation_set(runs: Sequence[Run]) -> list[list[str]]:
    scored = {str(run.folder): best for run in runs if (best := run.best)}
    # A run that recorded no digest can be told apart only by the number of its images.
    has_digests = all("validation_set" in line for line in scored.values())
    folders: dict[object, list[str]] = {}
    for folder, line in scored.items():
        images = line.get("validation_set" if has_digests else "val_images")
        folders.setdefault(images, []).append(folder)
    return list(folders.values())


def _aligned(columns: dict[str, list[str]], text_columns: int) -> list[str]:
    """The first `text_columns` are set to the left, and the numbers to the right."""
    padded = []
    for number, (heading, cells) in enumerate(columns.items()):
        width = _column_width(heading, cells)
        gaps = [(cell, " " * (width - _width(cell))) for cell in (heading, *cells)]
        padded.append([cell + gap if number < text_columns else gap + cell for cell, gap in gaps])
    return ["  ".join(row) for row in zip(*padded, strict=True)]


def _column_width(heading: str, cells: list[str]) -> int:
    return max(map(_width, (heading, *cells)))


def _width(text: str) -> int:
    """In a terminal, where Chinese and Japanese letters take two places."""
    return sum(2 if unicodedata.east_asian_width(letter) in ("W", "F") else 1 for letter in text)
