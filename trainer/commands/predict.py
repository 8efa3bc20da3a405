from pathlib import Path

from trainer.analysis.outputs import check_output, write_csv, write_json, write_picture
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.config.commands.predict import PredictConfig
from trainer.data.storage import Location
from trainer.evaluation.predictor import Prediction, Predictor
from trainer.system.console import say, show
from trainer.system.hardware import choose_runtime, tune_process


def run(config: PredictConfig) -> None:
    suffix = config.output and check_output(Path(config.output), ".csv", ".json", ".png")
    runtime = choose_runtime(config.device, config.precision)
    tune_process(runtime)
    predictions = Predictor(config.checkpoint, runtime, config.model, config.data.crop).predict(
        *config.images,
        top=config.top,
        crops=config.crops,
        batch_size=config.batch_size,
        workers=config.data.workers,
    )
    if config.output:
        WRITERS[str(suffix)](Path(config.output), predictions)
        say(f"wrote {config.output}")
    width = max(len(each["path"]) for each in predictions)
    lines = (f"{each['path']:<{width}}  {', '.join(_captions(each))}" for each in predictions)
    show(predictions, lines, config.json)


def _captions(prediction: Prediction) -> list[str]:
    pairs = zip(prediction["probabilities"], prediction["names"], strict=True)
    return [f"{probability:.1%} {name}" for probability, name in pairs]


def _write_table(path: Path, predictions: list[Prediction]) -> None:
    rows = (
        (each["path"], rank, *guess)
        for each in predictions
        for rank, guess in enumerate(
            zip(each["classes"], each["names"], each["probabilities"], strict=True), 1
        )
    )
    write_csv(path, ("path", "rank", "class", "name", "probability"), rows)


def _write_sheet(path: Path, predictions: list[Prediction]) -> None:
    tiles = [
        Tile(Location("file", each["path"]), [Path(each["path"]).name, *_captions(each)[:5]])
        for each in predictions
    ]
    write_picture(path, contact_sheet(tiles))


WRITERS = {".csv": _write_table, ".json": write_json, ".png": _write_sheet}
