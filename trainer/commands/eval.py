from dataclasses import replace
from pathlib import Path

from trainer.analysis import report
from trainer.commands import Result
from trainer.config.commands.eval import EvalConfig
from trainer.config.data import DataConfig
from trainer.data.dataset import data_folders, find_dataset
from trainer.data.selection import select_images
from trainer.evaluation.calibration import calibration
from trainer.evaluation.class_names import named_by_data
from trainer.evaluation.classifier import announce_views, read_ensemble
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.provenance import record_of
from trainer.evaluation.scoring import describe_scores
from trainer.parallel.launch import Launcher
from trainer.system.console import is_first_rank, say
from trainer.system.errors import UserError
from trainer.system.files import refuse_inside
from trainer.system.hardware import common_precision


def run(config: EvalConfig) -> Result:
    folders = data_folders(config.data)
    if config.output:
        refuse_inside(Path(config.output), folders)
        report.check_folder(Path(config.output))
    members = read_ensemble(config.checkpoint, config.model, config.weights, config.data.crop)
    members, data = named_by_data(members, config.data)
    if any(weights.onnx for weights in members) and config.split in (None, "val"):
        _require_split(data)
    networks = [("model", weights.model.name) for weights in members if not weights.onnx]
    launcher = Launcher(config.device, config.devices, parts=networks)
    precision = common_precision(launcher.devices, config.precision)
    if (alpha := config.data.alpha) != "auto":
        members = [
            replace(one, preprocessing=replace(one.preprocessing, alpha=alpha)) for one in members
        ]
    classes, decoding = members[0].classes, members[0].preprocessing.decoding
    records = [record_of(weights, data) for weights in members]
    selection = select_images(data, classes, records, config.split, decoding)
    announce_views((weights.preprocessing for weights in members), config.crops)
    if config.restrict_classes:
        say(f"predicting among {len(selection.own_classes):,} of {len(classes):,} classes")
    evaluator = Evaluator(
        members,
        selection.index,
        config.data,
        config.device,
        precision,
        config.crops,
        config.batch_size,
        selection.copies,
        selection.own_classes if config.restrict_classes else None,
    )
    scores = launcher.run(evaluator)
    if config.output and is_first_rank():
        report.write(Path(config.output), selection.index, scores, decoding)
        say(f"report: {config.output}")
    summary = scores.summary() | calibration(scores)
    details = {"crops": config.crops, "precision": precision, "unreadable": scores.unreadable}
    parts = [describe_scores(summary), "1 crop" if config.crops == 1 else f"{config.crops} crops"]
    parts.append(f"calibration error {summary['calibration_error']:.1f} points")
    if scores.unreadable:
        parts.append(f"{len(scores.unreadable):,} more could not be read")
    return Result(summary | details, ["; ".join(parts)])


def _require_split(data: DataConfig) -> None:
    """The share that a run held out cannot be found again without its record."""
    dataset = find_dataset(data, ())
    if not {"val", "test"} & set(dataset.available):
        raise UserError(
            f"an ONNX file does not record its training images, and {dataset.root} has no "
            "validation split",
            "score the run instead, or add split=test if these images are all new",
        )
