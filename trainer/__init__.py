"""Train AlexNet, GoogLeNet and Inception on ImageNet or on your own photos."""

from __future__ import annotations

from os import PathLike, fspath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainer.evaluation.predictor import Predictor


def load(*checkpoints: str | PathLike[str], device: str = "auto") -> Predictor:
    """Load a run folder, a checkpoint file or `pretrained:NAME`; several make an ensemble."""
    # Imported here so that the command line and the loader's workers start without torch.
    from trainer.evaluation.predictor import Predictor
    from trainer.system.hardware import choose_runtime

    return Predictor([fspath(each) for each in checkpoints], choose_runtime(device, "fp32"))
