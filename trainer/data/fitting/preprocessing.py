"""A new run's preprocessing, from its settings and its training images."""

from contextlib import suppress
from dataclasses import replace
from statistics import median

from torch import Tensor

from trainer.config.augment import AugmentConfig
from trainer.data.codecs.decode import Unreadable, stored_sides
from trainer.data.fitting import statistics
from trainer.data.fitting.decoding import measure_decoding
from trainer.data.index import Index
from trainer.data.loading.loader import Loader
from trainer.data.storage import read
from trainer.data.transforms.crops import scaled_side, square_side
from trainer.data.transforms.policies import chosen_policy
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.system.console import say
from trainer.system.errors import UserError

# A set counts as strips when the median of this many images is this much longer than it is wide.
MEASURED_SHAPES = 48
STRIP_ASPECT = 2.5


def fit_preprocessing(
    augment: AugmentConfig,
    crop: int,
    train: Index,
    workers: int | None,
    inherited: Preprocessing | None = None,
    alpha: str = "auto",
) -> tuple[Preprocessing, Tensor | None]:
    """The preprocessing, and the axes of AlexNet's colour noise if the run adds any.

    `inherited` is what the weights of `init=` expect. Their normalisation and resizing are kept.
    `alpha` is `data.alpha`.
    """
    chosen_policy(augment)  # a misspelt name stops the run before any image is read
    if inherited is None:
        preprocessing = Preprocessing.standard(crop, augment.normalize, augment.interpolation)
    else:
        has_fixed_window = augment.crop == "square" and augment.start_scale == 1
        if inherited.mean_image is not None and not has_fixed_window:
            raise UserError("the weights of init= subtract a mean image", "add augment=alexnet")
        preprocessing = inherited.at_crop(crop)
    if alpha == "auto" and preprocessing.alpha != "white" and train.storage != "pack":
        alpha = preprocessing.alpha
    preprocessing = replace(
        preprocessing.at_crop(scoring_crop(augment, crop)),
        **measure_decoding(train, alpha)._asdict(),
        whole=augment.crop == "whole",
        mirrors=augment.flip != "none",
    )
    if not preprocessing.whole:
        _tell_of_strips(train, preprocessing)
    needs_mean_image = augment.normalize == "mean_image" and inherited is None
    if not needs_mean_image and not augment.pca_noise:
        return preprocessing, None
    with Loader(workers) as loader:
        measured = statistics.measure(train, square_side(crop), loader, preprocessing.decoding)
    if needs_mean_image:
        preprocessing = replace(preprocessing, mean_image=measured.mean_image)
    return preprocessing, measured.colour_axes if augment.pca_noise else None


def scoring_crop(augment: AugmentConfig, crop: int) -> int:
    """Random crops magnify what they show, and a larger view matches that (Touvron et al. 2019)."""
    if augment.crop != "resized":
        return crop
    return max(crop, scaled_side(crop, augment.test_scale))


def _tell_of_strips(train: Index, preprocessing: Preprocessing) -> None:
    aspects = []
    for location in train.locations(train.spaced(MEASURED_SHAPES)):
        with suppress(Unreadable):
            sides = stored_sides(read(location))
            aspects.append(max(sides) / min(sides))
    if aspects and (aspect := median(aspects)) >= STRIP_ASPECT:
        kept = preprocessing.crop / preprocessing.resize / aspect
        say(
            f"the images are long strips ({aspect:.1f} to 1), and the centre crop keeps "
            f"{kept:.0%} of their length; augment.crop=whole shows the network all of each"
        )
