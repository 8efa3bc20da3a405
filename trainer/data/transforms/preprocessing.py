"""What a network's weights expect of an image. Stored in each checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

from trainer.data.codecs.decode import FULL_RANGE, Decoding
from trainer.data.transforms.crops import square_side
from trainer.data.transforms.views import Views

IMAGENET_MEAN, IMAGENET_STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
# Mean and deviation on the 0-255 scale, for each value of augment.normalize.
NORMALIZATIONS = {
    "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
    "symmetric": ([127.5] * 3, [127.5] * 3),
    "mean": (IMAGENET_MEAN, [1.0] * 3),
    "mean_image": ([0.0] * 3, [1.0] * 3),
}


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Resize the short side to `resize`, cut `crop`, then (pixels - mean_image - mean) / std."""

    crop: int
    resize: int
    mean: list[float]
    std: list[float]
    interpolation: str = "bilinear"
    mean_image: Tensor | None = None  # [side, side, 3], of the central square
    white_level: int = FULL_RANGE  # the 16-bit sample that becomes 255
    whole: bool = False  # squash the whole image to `crop`, in place of resizing and cutting
    mirrors: bool = True  # whether a mirrored image is of the same class
    alpha: str = "white"  # what transparency is laid over, or "ignore"

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.white_level, self.alpha)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            **{field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        )

    @classmethod
    def standard(cls, crop: int, normalize: str, interpolation: str = "bilinear") -> Self:
        interpolation = "bilinear" if interpolation == "random" else interpolation
        return cls(crop, square_side(crop), *NORMALIZATIONS[normalize], interpolation)

    def at_crop(self, crop: int | None) -> Self:
        if crop in (None, self.crop):
            return self
        return replace(self, crop=crop, resize=round(crop * self.resize / self.crop))

    def mean_image_colour(self) -> Tensor:
        """Stands in for the mean image where a crop's place in it is not known."""
        return torch.zeros(3) if self.mean_image is None else self.mean_image.mean((0, 1))

    def views(self, crops: int) -> Views:
        return Views(
            self.crop,
            self.resize,
            crops,
            self.interpolation,
            self.decoding,
            self.whole,
            self.mirrors,
        )

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
