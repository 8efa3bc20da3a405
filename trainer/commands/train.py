import shlex

from trainer.config.commands.train import TrainConfig
from trainer.evaluation.scoring import describe
from trainer.system.console import show
from trainer.training.run import launcher_for, train
from trainer.training.run_folder import TENSORBOARD, best_epoch


def run(config: TrainConfig) -> None:
    finished = train(config, launcher_for(config))
    best = best_epoch(finished.history)
    scores = {name: best[f"val_{name}"] for name in ("top1", "top5", "images")}
    result = {"output": str(finished.folder), "epochs": config.epochs, "best_epoch": best["epoch"]}
    lines = [
        f"best: epoch {best['epoch']}, {describe(**scores)}, in {finished.folder}",
        f"curves: tensorboard --logdir {shlex.quote(str(finished.folder / TENSORBOARD))}",
    ]
    show(result | scores, lines, config.json)
