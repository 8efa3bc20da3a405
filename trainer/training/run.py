"""One run from start to finish, as `train` and `kfold` make it."""

from dataclasses import dataclass, replace
from pathlib import Path

from trainer.config.commands.train import TrainConfig
from trainer.data.splits import Splits
from trainer.models.alexnet import TOWERS
from trainer.parallel.launch import Launcher
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.training.computation import choose_computation
from trainer.training.rank import train_rank
from trainer.training.resume import resume_command, stored_settings, with_saved_values
from trainer.training.setup import prepared
from trainer.training.state import Line, Progress
from trainer.weights import checkpoint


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


def launcher_for(config: TrainConfig) -> Launcher:
    towers = TOWERS if config.parallel == "split" else 1
    return Launcher(config.device, config.devices, towers)


def located(config: TrainConfig) -> TrainConfig:
    """With resume=, the run's folder and where it was computed, which the launcher needs first."""
    if not config.resume:
        return config
    folder = Path(config.resume)
    folder = folder.parent if folder.name == checkpoint.LAST else folder
    if not (folder / checkpoint.LAST).is_file():
        raise UserError(f"resume={config.resume} has no {checkpoint.LAST}; give a run's folder")
    if config.output and Path(config.output).resolve() != folder.resolve():
        raise UserError("resume= continues a run in its own folder; remove output=")
    config = replace(config, output=str(folder))
    saved = with_saved_values(
        config, stored_settings(checkpoint.load(folder / checkpoint.LAST), config)
    )
    return replace(
        config,
        device=saved.device,
        precision=saved.precision,
        devices=saved.devices,
        parallel=saved.parallel,
    )


def train(config: TrainConfig, launcher: Launcher) -> FinishedRun:
    with prepared(config, launcher) as job:
        progress = job.progress()
        if progress.is_finished(job.config):
            longer = resume_command(job.config, f"epochs={2 * job.config.epochs}")
            say(f"{job.folder} has already finished; to train for longer: {longer}")
        else:
            computation = choose_computation(
                job.blueprint, job.splits, job.sampler, launcher, False
            )
            captures = computation.execution.graph
            progress = launcher.run(
                train_rank, job, computation, handles_signals=True, captures=captures
            )
            if len(progress.history) < job.config.epochs:
                say(f"stopping early: {job.config.patience} validations brought no gain")
    return FinishedRun(job.config, progress, job.splits)
