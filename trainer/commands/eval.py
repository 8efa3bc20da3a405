from pathlib import Path

from trainer.analysis import report
from trainer.config.commands.eval import EvalConfig
from trainer.data.dataset import find_root
from trainer.data.splits import open_validation
from trainer.evaluation.classifier import read_ensemble
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.scoring import describe
from trainer.parallel.launch import Launcher
from trainer.system.console import is_first_rank, say, show
from trainer.system.files import refuse_inside
from trainer.system.hardware import choose_runtime


def run(config: EvalConfig) -> None:
    root = find_root(config.data)
    precision = choose_runtime(config.device, config.precision).precision
    if config.output:
        refuse_inside(Path(config.output), root)
        report.check_folder(Path(config.output))
    members = read_ensemble(config.checkpoint, config.model, config.data.crop)
    index = open_validation(config.data, members[0].classes, [each.held_out for each in members])
    evaluation = Evaluator(
        members, index, config.data, config.device, precision, config.crops, config.batch_size
    )
    scores = Launcher(config.device, config.devices).run(evaluation)
    summary = scores.summary()
    result = summary | {
        "crops": config.crops,
        "precision": precision,
        "unreadable": scores.unreadable,
    }
    if config.output and is_first_rank():
        report.write(Path(config.output), index, scores)
        say(f"report: {config.output}")
    line = describe(summary["top1"], summary["top5"], summary["images"])
    line += f", {config.crops} crop{'s' * (config.crops > 1)}"
    line += f"; {len(scores.unreadable)} more could not be read" if scores.unreadable else ""
    show(result, [line], config.json)
