"""Training crops on the device -> augmented images and their targets."""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.config.augment import AugmentConfig
from trainer.data.transforms import regions
from trainer.data.transforms.colour import ColourChanges
from trainer.data.transforms.policies import chosen_policy
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.raw_images import RawImages
from trainer.data.transforms.targets import Targets

ApplyEdits = Callable[[Tensor, regions.Edits, Tensor], Tensor]


class _Stream(NamedTuple):
    value_count: int
    draw: Callable[[np.random.Generator, int], np.ndarray]


class Augmenter:
    """The policy, colour changes, quarter turns, erasing and mixing, in that order.

    A call runs the same operations on the same shapes whatever the values are, and neither reads
    from the device nor copies to it, so it can be captured in a CUDA graph.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        augment: AugmentConfig,
        colour_axes: Tensor | None,
        device: torch.device,
    ) -> None:
        self.policy = chosen_policy(augment)
        self.colours = ColourChanges(preprocessing, augment, colour_axes, device)
        self.streams: dict[str, _Stream] = {}
        if self.policy:
            self.streams["policy"] = _Stream(self.policy.value_count, self.policy.draw)
        if augment.flip == "any":
            self.streams["turn"] = _Stream(1, regions.draw_turns)
        if augment.erase:
            self.streams["erase"] = _Stream(4, partial(regions.draw_erasing, augment.erase))
        if augment.mixup:
            self.streams["mixup"] = _Stream(1, partial(regions.draw_mixup, augment.mixup))
        if augment.cutmix:
            self.streams["cutmix"] = _Stream(3, partial(regions.draw_cutmix, augment.cutmix))
        self.value_count = sum(stream.value_count for stream in self.streams.values())
        self.mixes = bool(augment.mixup or augment.cutmix)
        self._apply_edits: ApplyEdits = regions.apply_edits

    def editing_with(self, apply_edits: ApplyEdits) -> Self:
        """A copy that turns, erases and mixes with another form of `regions.apply_edits`."""
        other = copy.copy(self)
        other._apply_edits = apply_edits
        return other

    def random_values(
        self, seed: int, step: int, batch_size: int, rank: int = 0, ranks: int = 1
    ) -> NDArray[np.float32]:
        """One rank's rows of the values that a step's whole batch gets."""

        def generator(name: str) -> np.random.Generator:
            # The sampler's streams start with 0, 1 or 2, and these with a letter.
            return np.random.default_rng([*name.encode(), step, seed])

        drawn = {
            name: stream.draw(generator(name), batch_size) for name, stream in self.streams.items()
        }
        if "mixup" in drawn and "cutmix" in drawn:
            takes_mixup = generator("mixup or cutmix").random(batch_size) < 0.5
            drawn["mixup"][~takes_mixup] = 0
            drawn["cutmix"][takes_mixup] = 0
        values = np.hstack([np.empty((batch_size, 0)), *drawn.values()], dtype=np.float32)
        return values[batch_size * rank // ranks : batch_size * (rank + 1) // ranks]

    def __call__(
        self,
        pixels: Tensor,
        labels: Tensor,
        draws: Tensor,
        values: Tensor,
        soft_labels: Tensor | None = None,
    ) -> tuple[RawImages, Targets]:
        """`draws` are the sampler's, and `values` are from `random_values`. No input is changed."""
        counts = [stream.value_count for stream in self.streams.values()]
        own = dict(zip(self.streams, values.split(counts, dim=1), strict=True)) if counts else {}
        if self.policy:
            pixels = self.policy.apply(pixels, own["policy"])
        pixels, mean, std = self.colours(pixels, draws)
        has_soft_labels = soft_labels is not None and soft_labels.shape[1] > 0
        targets = Targets(labels, soft_labels=soft_labels if has_soft_labels else None)
        if not own.keys() - {"policy"}:
            return RawImages(pixels, mean, std), targets
        side = pixels.shape[1]
        edits = regions.Edits()
        if self.mixes:
            edits, targets = regions.plan_mixing(targets, side, own.get("mixup"), own.get("cutmix"))
        erased = regions.erased_boxes(own["erase"], side) if "erase" in own else None
        edits = edits._replace(turns=own.get("turn"), erased=erased)
        fill = mean if pixels.is_floating_point() else mean.round().byte()
        return RawImages(self._apply_edits(pixels, edits, fill), mean, std), targets
