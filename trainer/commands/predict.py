from pathlib import Path

from trainer.analysis import predictions
from trainer.commands import Result
from trainer.config.commands.predict import PredictConfig
from trainer.data.unlabelled import open_images
from trainer.evaluation.class_names import named_by_file
from trainer.evaluation.classifier import read_ensemble
from trainer.evaluation.predictor import Predictor
from trainer.evaluation.provenance import refuse_inside_training_data
from trainer.system.hardware import choose_runtime


def run(config: PredictConfig) -> Result:
    if config.output:
        predictions.check_file(Path(config.output))
    runtime = choose_runtime(config.device, config.precision)
    members = read_ensemble(config.checkpoint, config.model, config.weights, config.data.crop)
    members = [named_by_file(weights, config.data.names) for weights in members]
    predictor = Predictor(members, runtime, config.data.crop)
    if config.output:
        refuse_inside_training_data(Path(config.output), predictor.data_records)
    result = predictor.predict(
        open_images(config.images).names(),
        top=config.top,
        crops=config.crops,
        batch_size=config.batch_size,
        workers=config.data.workers,
    )
    if config.output:
        decoding = predictor.members[0].preprocessing.decoding
        predictions.write(Path(config.output), result, decoding)
        return Result(result, [f"wrote {len(result):,} predictions to {config.output}"])
    return Result(result, predictions.lines(result))
