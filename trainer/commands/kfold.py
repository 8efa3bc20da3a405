import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.analysis.comparison import comparison_table
from trainer.commands import Result
from trainer.config.commands.train import TrainConfig
from trainer.data.dataset import data_folders
from trainer.evaluation.classifier import read_ensemble
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.ranking import on_new_images
from trainer.evaluation.scoring import describe_scores
from trainer.parallel.launch import host_mesh
from trainer.parallel.mesh import Mesh
from trainer.system.console import say
from trainer.system.errors import Diverged, Interrupted, UserError
from trainer.system.files import refuse_inside
from trainer.training.run import FinishedRun, train
from trainer.training.run_folder import new_folder


def run(config: TrainConfig) -> Result | None:
    if not config.folds or config.fold is not None:
        raise UserError("kfold needs folds=N and runs every fold", "`train fold=K` runs just one")
    if config.resume:
        raise UserError("kfold has no resume=", "the same command with the same output= continues")
    refuse_inside(Path(config.output or "runs"), data_folders(config.data))
    mesh, parent = host_mesh(), config.output
    if not parent:
        parent = mesh.broadcast(mesh.is_leader and str(new_folder(f"kfold-{config.model.name}")))
    folds: list[dict[str, Any]] = []
    for fold in range(config.folds):
        say(f"fold {fold + 1} of {config.folds}")
        finished = _train_fold(config, fold, parent)
        if mesh.is_leader:
            folds.append(_left_out_scores(finished) | {"output": str(finished.folder)})
    if not mesh.is_leader:
        return None
    top1 = [on_new_images(scores)["top1"] for scores in folds]
    mean, deviation = statistics.mean(top1), statistics.stdev(top1)
    lines = comparison_table([Path(scores["output"]) for scores in folds])
    lines += ["", "on the fold that each run left out:"]
    lines += [f"{scores['output']}: {describe_scores(scores)}" for scores in folds]
    lines.append(f"top-1 {mean:.2f}% with a standard deviation of {deviation:.2f}")
    return Result({"folds": folds, "top1_mean": mean, "top1_std": deviation}, lines)


def _train_fold(config: TrainConfig, fold: int, parent: str) -> FinishedRun:
    """A run's own advice names its folder, which is not how the folds go on."""
    own = replace(config, fold=fold, output=str(Path(parent, f"fold-{fold}")))
    try:
        return train(own)
    except Interrupted as stop:
        advice = f"the same command with output={parent} continues"
        raise Interrupted(stop.signal_number, stop.cause, advice) from None
    except Diverged as error:
        advice = "start again in another output= with a lower optimizer.lr, or with clip_norm"
        raise Diverged(error.cause, advice) from None


def _left_out_scores(finished: FinishedRun) -> dict[str, Any]:
    """best.pt was chosen on the validation split, so the fold has had no part in the run."""
    splits, config = finished.splits, finished.config
    assert splits.left_out
    weights = read_ensemble([str(finished.folder)])
    evaluator = Evaluator(
        weights, splits.left_out, config.data, config.device, copies=splits.left_out_copies()
    )
    return evaluator(Mesh()).summary()
