import shlex

from trainer.commands import Result
from trainer.config.commands.train import TrainConfig
from trainer.evaluation.ranking import summary_in
from trainer.evaluation.scoring import describe_scores
from trainer.training.loggers import TENSORBOARD
from trainer.training.run import train


def run(config: TrainConfig) -> Result:
    finished = train(config)
    folder, best = finished.folder, finished.best
    scores = summary_in(best)
    result = {
        "output": str(folder),
        "epochs": finished.progress.epochs_done,
        "best_epoch": best["epoch"],
    }
    lines = [f"best: epoch {best['epoch']}, {describe_scores(scores)}, in {folder}"]
    if result["epochs"] and not best["epoch"]:
        lines.append(
            "fine-tuning did not beat the weights that it began with, so best.pt has those"
        )
    if TENSORBOARD in finished.config.log:
        lines.append(f"curves: tensorboard --logdir {shlex.quote(str(folder / TENSORBOARD))}")
    return Result(result | scores, lines)
