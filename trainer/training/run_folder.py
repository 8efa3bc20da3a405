"""A run's files. last.pt is the record: the others are rewritten from it."""

import itertools
import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import yaml

from trainer.analysis.runs import CONFIG, METRICS
from trainer.config.commands.train import TrainConfig
from trainer.config.experiments import worked_out_comment
from trainer.system.errors import UserError
from trainer.system.files import write_text
from trainer.training.resume import saved_settings
from trainer.training.state import Progress
from trainer.weights import checkpoint
from trainer.weights.checkpoint import BEST, LAST, Checkpoint

CHANGES = "changes.jsonl"
_HEADING = "# trainer run folder, format "


def new_folder(name: str) -> Path:
    stem = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    stem.parent.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = stem if number == 1 else Path(f"{stem}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def refuse_foreign(folder: Path) -> None:
    """Without last.pt a run starts afresh, which must not replace anything of value."""
    if (folder / LAST).exists():
        return
    found = [name for name in (BEST, METRICS, CHANGES) if (folder / name).exists()]
    found += [path.name for path in folder.glob("epoch-*.pt")]
    config = folder / CONFIG
    if config.exists() and not config.read_bytes().startswith(_HEADING.encode()):
        found.append(CONFIG)
    if found:
        raise UserError(f"{folder} has a {found[0]} but no {LAST} to resume from; change output=")


def config_text(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def write_config(folder: Path, config: TrainConfig) -> None:
    heading = f"{_HEADING}{checkpoint.FORMAT}\n{worked_out_comment(config)}"
    write_text(folder / CONFIG, heading + config_text(saved_settings(config)))


def save(folder: Path, state: Checkpoint) -> None:
    checkpoint.save(folder / LAST, state)
    publish(folder, state)


def publish(folder: Path, state: Checkpoint, after_a_stop: bool = False) -> None:
    """Brings the other files up to `state`; a crash may have come between the writes."""
    assert state.training
    progress = Progress.from_dict(state.training.progress)
    if progress.changes:
        _write_lines(folder / CHANGES, progress.changes)
    if not progress.history:
        return
    best, keep = progress.best(state.config["best_by"]), state.config["keep"]
    paths = [folder / BEST] if best and best["step"] == state.step else []
    ends_an_epoch = progress.history[-1]["step"] == state.step
    if keep and ends_an_epoch:
        paths.append(_epoch_file(folder, state.epoch))
    for path in paths:
        if not (after_a_stop and _holds(path, state)):
            checkpoint.save(path, state.for_inference())
    if keep:
        for epoch in range(1, state.epoch - keep + 1):
            _epoch_file(folder, epoch).unlink(missing_ok=True)
    _write_lines(folder / METRICS, progress.history)


def _epoch_file(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch}.pt"


def _write_lines(path: Path, lines: list[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(line) + "\n" for line in lines))


def _holds(path: Path, state: Checkpoint) -> bool:
    try:
        return checkpoint.load(path).step == state.step
    except (UserError, OSError):
        return False


class BackgroundSaver:
    """Writes one checkpoint at a time beside the next steps. Leaving it waits for the write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._thread = ThreadPoolExecutor(1, "saver")
        self._writing: Future[None] | None = None

    def start(self, state: Checkpoint) -> None:
        self.wait()
        self._writing = self._thread.submit(save, self.folder, state)

    def wait(self) -> None:
        """Raises what the write raised."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self.wait()
