"""One run from start to finish, as `train` and `kfold` make it."""

from dataclasses import dataclass
from pathlib import Path

from trainer.config.commands.train import TrainConfig
from trainer.data.splits import Splits
from trainer.system.console import say
from trainer.training.rank import train_rank
from trainer.training.resume import longer, resume_command
from trainer.training.setup import prepared
from trainer.training.state import Line, Progress


@dataclass(frozen=True)
class FinishedRun:
    config: TrainConfig
    progress: Progress
    splits: Splits

    @property
    def folder(self) -> Path:
        return Path(self.config.output or "")

    @property
    def best(self) -> Line:
        best = self.progress.best(self.config.best_by)
        assert best
        return best


def train(config: TrainConfig) -> FinishedRun:
    with prepared(config) as (run, launcher):
        progress = run.progress()
        if run.computation is None:
            command = resume_command(run.config, f"epochs={longer(run.config.epochs)}")
            say(f"{run.folder} has already finished; to train for longer: {command}")
        else:
            captures = run.computation.execution.graph
            progress = launcher.run(train_rank, run, handles_signals=True, captures=captures)
            if progress.epochs_done < run.config.epochs:
                say(f"stopping early: {run.config.patience} validations brought no gain")
    return FinishedRun(run.config, progress, run.splits)
