"""One run from start to finish, as `train` and `kfold` make it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.config.commands.train import TrainConfig
from trainer.data.splits import Splits
from trainer.models.alexnet import TOWERS
from trainer.parallel.launch import Launcher
from trainer.system.console import say
from trainer.training.loop import train_rank
from trainer.training.setup import prepared


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    history: list[dict[str, Any]]
    splits: Splits


def launcher_for(config: TrainConfig) -> Launcher:
    return Launcher(config.device, config.devices, TOWERS if config.parallel == "split" else 1)


def train(config: TrainConfig, launcher: Launcher) -> FinishedRun:
    with prepared(config, launcher) as job:
        history = job.start.get("progress", {}).get("history", [])
        if len(history) == config.epochs:
            say(f"{job.folder} has already finished")
        else:
            history = launcher.run(train_rank, job, handles_signals=True)
    return FinishedRun(job.folder, history, job.splits)
