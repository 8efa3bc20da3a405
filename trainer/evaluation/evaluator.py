"""Scoring saved weights on one rank or several, as `eval` and `kfold` do."""

from dataclasses import dataclass

import numpy as np

from trainer.config.data import DataConfig
from trainer.data.contents import Mask
from trainer.data.index import Index
from trainer.data.loading.source import cpu_source
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.evaluation.classifier import Classifier, Inference
from trainer.evaluation.scoring import Scores, score
from trainer.parallel.mesh import Mesh
from trainer.system.errors import NotFinite
from trainer.system.hardware import choose_runtime, tuned
from trainer.weights.bundle import Weights


@dataclass(frozen=True)
class Evaluator:
    members: list[Weights]
    index: Index
    data: DataConfig
    device: str
    precision: str = "fp32"
    crops: int = 1
    batch_size: int | None = None
    # The rows that the weights were trained on.
    copies: Mask | None = None
    only_classes: list[int] | None = None

    def __call__(self, mesh: Mesh) -> Scores:
        runtime = choose_runtime(self.device, self.precision)
        with tuned(runtime), cpu_source(self.data.workers, runtime.device) as source:
            members = [
                Classifier.of(weights, runtime.device, self.data.crop) for weights in self.members
            ]
            inference = Inference(members, runtime, self.crops, self.batch_size, self.only_classes)
            unreadable = UnreadableFiles(self.index, self.data.max_unreadable)
            scores = score(inference, unreadable, source, mesh, copies=self.copies)
        if not np.isfinite(scores.losses).all():
            raise NotFinite
        return scores
