"""The `augment.*` settings."""

from dataclasses import dataclass
from typing import Any

from trainer.config.setting import AT_LEAST_0, BELOW_1, UP_TO_1, Range, changeable, setting


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    crop: str = setting(
        "resized is a crop of random area and aspect; square is a window of the central square; "
        "whole squashes the whole image to the square, in training and in scoring.",
        choices=("resized", "square", "whole"),
    )
    min_area: float = changeable(
        "The smallest share of the image that a crop covers.",
        allowed=UP_TO_1,
        used_when={"augment.crop": ("resized",)},
    )
    flip: str = setting(
        "Horizontal flips. With alternate, each image is flipped in every other epoch. any adds "
        "vertical flips and quarter turns, for images that have no up. After none, scoring adds "
        "no mirrors.",
        choices=("random", "alternate", "none", "any"),
    )
    interpolation: str = setting(
        "How crops are resized. random applies in training only. auto trains with bilinear, and "
        "scores with the filter that the weights or timm's network expect.",
        "bilinear",
        choices=("bilinear", "nearest", "bicubic", "random"),
        auto=True,
    )
    start_scale: float = setting(
        "Below 1, early steps train on smaller crops, of 48 pixels or more.", allowed=UP_TO_1
    )
    test_scale: float = setting(
        "Above 1, validation and every later use of the weights take a crop this many times the "
        "training size, to the nearest 16 pixels.",
        1.0,
        allowed=Range.between(1, 2),
        used_when={"augment.crop": ("resized",)},
    )
    photometric: float = changeable(
        "The share by which brightness, contrast and saturation vary.", allowed=BELOW_1
    )
    pca_noise: float = setting("The sigma of AlexNet's colour noise.", allowed=AT_LEAST_0)
    normalize: str = setting(
        "ImageNet's mean and deviation; -1 to 1; or 0-255 less the means or a mean image. auto is "
        "timm's own for its networks, and otherwise ImageNet's. The weights of init= keep theirs.",
        "imagenet",
        choices=("imagenet", "symmetric", "mean", "mean_image"),
        auto=True,
    )
    policy: str = changeable(
        "none, trivial (TrivialAugment), or the name of a registered augmentation.", "none"
    )
    mixup: float = changeable(
        "The alpha of mixup's Beta distribution, such as 0.2. 0 turns it off.",
        0.0,
        allowed=AT_LEAST_0,
    )
    cutmix: float = changeable(
        "The alpha of CutMix's Beta distribution, such as 1. Beside mixup, each gets half the "
        "images. 0 turns it off.",
        0.0,
        allowed=AT_LEAST_0,
    )
    erase: float = changeable(
        "The probability that a random box of an image is erased.", 0.0, allowed=Range.between(0, 1)
    )
    options: dict[str, Any] = setting("The keyword arguments of a registered augmentation.", {})
