"""A run's files. last.pt is the record: the others are rewritten from it."""

import itertools
import json
import time
from pathlib import Path
from typing import Any

import yaml

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import as_dict
from trainer.system.errors import UserError
from trainer.system.files import write_text
from trainer.weights import checkpoint
from trainer.weights.checkpoint import BEST, LAST, Checkpoint

CONFIG, METRICS, TENSORBOARD = "config.yaml", "metrics.jsonl", "tensorboard"
_HEADING = "# trainer run folder, format "
_FOR_INFERENCE = ("model", "classes", "config", "preprocessing", "held_out", "epoch", "step")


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
    found = [name for name in (BEST, METRICS) if (folder / name).exists()]
    if (folder / CONFIG).exists() and not (folder / CONFIG).read_bytes().startswith(
        _HEADING.encode()
    ):
        found.append(CONFIG)
    if found:
        raise UserError(f"{folder} has a {found[0]} but no {LAST} to resume from; change output=")


def config_text(config: TrainConfig) -> str:
    return yaml.safe_dump(as_dict(config), sort_keys=False, allow_unicode=True)


def write_config(folder: Path, config: TrainConfig) -> None:
    write_text(folder / CONFIG, f"{_HEADING}{checkpoint.FORMAT}\n{config_text(config)}")


def best_epoch(history: list[dict[str, Any]]) -> dict[str, Any]:
    """A tie goes to the later epoch, which has trained for longer."""
    return max(reversed(history), key=lambda epoch: epoch["val_top1"])


def save(folder: Path, state: Checkpoint) -> None:
    checkpoint.save(folder / LAST, state)
    publish(folder, state, fresh=True)


def publish(folder: Path, state: Checkpoint, fresh: bool = False) -> None:
    """Bring best.pt and metrics.jsonl up to `state`; a crash may have come between the writes."""
    history = state["progress"]["history"]
    if not history:
        return
    if best_epoch(history)["step"] == state["step"] and (fresh or not _holds(folder / BEST, state)):
        checkpoint.save(folder / BEST, {key: state[key] for key in _FOR_INFERENCE})
    write_text(folder / METRICS, "".join(json.dumps(epoch) + "\n" for epoch in history))


def _holds(path: Path, state: Checkpoint) -> bool:
    try:
        return checkpoint.load(path)["step"] == state["step"]
    except (UserError, OSError):
        return False
