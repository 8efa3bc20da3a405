"""Naming unlabelled photos: the `predict` command, and `trainer.load` from Python."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import TypedDict

from trainer.config.inference import CROPS
from trainer.config.model import ModelConfig
from trainer.data.builtin.imagenet import ENGLISH
from trainer.data.loading.source import cpu_source
from trainer.data.splits import open_images
from trainer.evaluation.classifier import Classifier, Inference, read_ensemble
from trainer.system.console import progress, say
from trainer.system.errors import UserError
from trainer.system.hardware import Runtime

# Fewer images than this are decoded sooner than workers can start.
FEW_IMAGES = 32


class Prediction(TypedDict):
    """Best first. `names` is `classes` with ImageNet's wnids in English."""

    path: str
    classes: list[str]
    names: list[str]
    probabilities: list[float]


class Predictor:
    def __init__(
        self,
        checkpoints: Sequence[str],
        runtime: Runtime,
        model: ModelConfig | None = None,
        crop: int | None = None,
    ) -> None:
        weights = read_ensemble(checkpoints, model, crop)
        self.classes, self.runtime = weights[0].classes, runtime
        self.members = [Classifier.of(each, runtime.device, crop) for each in weights]

    def predict(
        self,
        *images: str | PathLike[str],
        top: int = 5,
        crops: int = 1,
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> list[Prediction]:
        """Files, folders or globs. An unreadable file is named on stderr and left out."""
        if crops not in CROPS:
            raise UserError(f"crops={crops} is not one of {CROPS}")
        index = open_images([fspath(each) for each in images])
        inference = Inference(self.members, self.runtime, crops, batch_size)
        predictions: list[Prediction] = []
        workers = 0 if workers is None and len(index) < FEW_IMAGES else workers
        with (
            cpu_source(workers, self.runtime.device) as source,
            progress("predict", len(index)) as bar,
        ):
            for rows, scores, failures in inference.run(
                index, inference.batches(len(index)), source
            ):
                best, numbers = scores.exp().topk(min(top, len(self.classes)))
                for row, values, chosen in zip(
                    rows.tolist(), best.tolist(), numbers.tolist(), strict=True
                ):
                    if row in failures:
                        say(f"skipped {index.path(row)}: {failures[row]}")
                        continue
                    classes = [self.classes[number] for number in chosen]
                    names = [ENGLISH.get(name, name) for name in classes]
                    predictions.append(
                        Prediction(
                            path=index.path(row), classes=classes, names=names, probabilities=values
                        )
                    )
                bar.update(len(rows))
        if not predictions:
            raise UserError("none of the images could be read")
        return predictions
