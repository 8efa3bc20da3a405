"""Scoring saved weights on one rank or several, as `eval` and `kfold` do."""

import math
from dataclasses import dataclass

from trainer.config.schema import DataConfig
from trainer.data.index import Index
from trainer.data.loader import Loader
from trainer.data.unreadable import UnreadableFiles
from trainer.errors import UserError
from trainer.hardware import choose_runtime, tune_process
from trainer.inference.classifier import Classifier, Inference
from trainer.inference.scoring import Scores, score
from trainer.inference.weights import Weights
from trainer.parallel.mesh import Mesh


@dataclass(frozen=True)
class Evaluation:
    members: list[Weights]
    index: Index
    data: DataConfig
    device: str
    precision: str = "fp32"
    crops: int = 1
    batch_size: int | None = None

    def __call__(self, mesh: Mesh) -> Scores:
        runtime = choose_runtime(self.device, self.precision)
        tune_process(runtime)
        with Loader(self.data.workers) as loader:
            members = [Classifier.of(each, runtime.device, self.data.crop) for each in self.members]
            inference = Inference(members, runtime, self.crops, self.batch_size)
            unreadable = UnreadableFiles(self.index, self.data.max_unreadable)
            scores = score(inference, unreadable, loader, mesh)
        if not math.isfinite(scores.summary()["loss"]):
            raise UserError(
                "the network's outputs are not finite; check the weights and precision="
            )
        return scores
