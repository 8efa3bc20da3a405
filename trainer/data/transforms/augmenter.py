"""Training crops on the device -> augmented images and their targets."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.config.augment import AugmentConfig
from trainer.data.transforms.colour import TrainingInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.raw_images import RawImages
from trainer.data.transforms.targets import Targets


class Augmenter:
    def __init__(
        self,
        preprocessing: Preprocessing,
        augment: AugmentConfig,
        colour_axes: Tensor | None,
        device: torch.device,
    ) -> None:
        self.colours = TrainingInput(preprocessing, augment, colour_axes, device)
        self.value_count = 0
        self.mixes = False

    def random_values(
        self, seed: int, step: int, batch_size: int, rank: int = 0, ranks: int = 1
    ) -> NDArray[np.float32]:
        """One rank's rows of the values that a step's whole batch gets."""
        values = np.empty((batch_size, self.value_count), np.float32)
        return values[batch_size * rank // ranks : batch_size * (rank + 1) // ranks]

    def __call__(
        self, pixels: Tensor, labels: Tensor, draws: Tensor, values: Tensor
    ) -> tuple[RawImages, Targets]:
        return self.colours(pixels, draws), Targets(labels)
