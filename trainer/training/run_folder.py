"""A run's files. last.pt is the record: the others are rewritten from it."""

import itertools
import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import yaml

from trainer.analysis.runs import METRICS
from trainer.config import RUN_FILE
from trainer.config.commands.train import TrainConfig
from trainer.config.setting import flatten
from trainer.system.console import say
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
    config = folder / RUN_FILE
    if config.exists() and not config.read_bytes().startswith(_HEADING.encode()):
        found.append(RUN_FILE)
    if found:
        raise UserError(f"{folder} has a {found[0]} but no {LAST} to resume from", "change output=")


def config_text(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def write_config(folder: Path, config: TrainConfig) -> None:
    """The plan's settings. Under `auto` are those that the request left to it, and the folder."""
    settings = saved_settings(config)
    values = flatten(settings)
    auto = {key: values[key] for key in (*config.request.auto, "output")}
    text = config_text(settings | {"auto": auto})
    write_text(folder / RUN_FILE, f"{_HEADING}{checkpoint.FORMAT}\n{text}")


def save(folder: Path, state: Checkpoint) -> None:
    checkpoint.save(folder / LAST, state)
    publish(folder, state)


def with_weights_at_hand(folder: Path, state: Checkpoint) -> Checkpoint:
    """A run whose best.pt has been deleted must not go on reporting that epoch's score."""
    assert state.training
    progress = Progress.from_state_dict(state.training.progress)
    best = progress.best(state.config["best_by"])
    # The present weights may be the best, and a crash may have come before they were published.
    if not best or best["step"] == state.step or (folder / BEST).exists():
        return state
    say(f"{folder / BEST} is gone, so epoch {best['epoch']} no longer counts as the best")
    progress.forget_best_weights()
    return replace(state, training=replace(state.training, progress=progress.state_dict()))


def publish(folder: Path, state: Checkpoint, after_a_stop: bool = False) -> None:
    """Brings the other files up to `state`; a crash may have come between the writes."""
    assert state.training
    progress = Progress.from_state_dict(state.training.progress)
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
        for epoch in range(state.epoch - keep + 1):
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
