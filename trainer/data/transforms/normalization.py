"""The user's own mean and standard deviation."""

from dataclasses import replace

from trainer.config.model import ModelConfig
from trainer.data.transforms.preprocessing import Preprocessing


def with_normalization(preprocessing: Preprocessing, model: ModelConfig) -> Preprocessing:
    """With `model.mean` and `model.std`, where they are set."""
    if model.mean:
        preprocessing = replace(preprocessing, mean=[255 * x for x in model.mean], mean_image=None)
    if model.std:
        preprocessing = replace(preprocessing, std=[255 * x for x in model.std])
    return preprocessing
