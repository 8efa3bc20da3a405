import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.config.commands.train import TrainConfig
from trainer.data.dataset import find_root
from trainer.evaluation.classifier import read_ensemble
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.scoring import describe
from trainer.parallel.mesh import Mesh
from trainer.system.console import say, show
from trainer.system.errors import UserError
from trainer.system.files import refuse_inside
from trainer.training.run import launcher_for, train
from trainer.training.run_folder import new_folder


def run(config: TrainConfig) -> None:
    if not config.folds or config.fold is not None:
        raise UserError("kfold needs folds=N and runs every fold; `train fold=K` runs just one")
    refuse_inside(Path(config.output or "runs"), find_root(config.data))
    launcher = launcher_for(config)
    mesh, parent = launcher.mesh, config.output
    if not parent:
        parent = mesh.broadcast(mesh.is_leader and str(new_folder(f"kfold-{config.model.name}")))
    folds: list[dict[str, Any]] = []
    for fold in range(config.folds):
        say(f"fold {fold + 1} of {config.folds}; the same command with output={parent} continues")
        # best.pt is chosen on the validation split, so the fold has no part in the run.
        finished = train(
            replace(config, fold=fold, output=str(Path(parent, f"fold-{fold}"))), launcher
        )
        if mesh.is_leader:
            assert finished.splits.test
            weights = read_ensemble([str(finished.folder)])
            scores = Evaluator(weights, finished.splits.test, config.data, config.device)(Mesh())
            folds.append(scores.summary() | {"output": str(finished.folder)})
    if mesh.is_leader:
        top1 = [each["top1"] for each in folds]
        mean, deviation = statistics.mean(top1), statistics.stdev(top1)
        lines = [
            f"{each['output']}: {describe(each['top1'], each['top5'], each['images'])}"
            for each in folds
        ]
        lines.append(f"top-1 {mean:.2f}% with a standard deviation of {deviation:.2f}")
        show({"folds": folds, "top1_mean": mean, "top1_std": deviation}, lines, config.json)
