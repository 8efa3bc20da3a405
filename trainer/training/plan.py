"""A request, the data, the source's weights and the hardware -> the plan that a run follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from trainer.config.commands.train import TrainConfig
from trainer.data.fitting.preprocessing import fit_preprocessing
from trainer.data.index import Index
from trainer.data.sampler import Sampler
from trainer.data.transforms.normalization import with_normalization
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.unlabelled import open_folder
from trainer.models.registry import MODELS, smallest_crop
from trainer.training.crop_sizes import with_possible_crops
from trainer.training.defaults import Hardware, automatic_batch, with_fine_tuning, with_rates
from trainer.training.finetune import Config
from trainer.weights.bundle import Weights


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a run's batches and steps are made from. No setting in it is left to work out."""

    config: TrainConfig
    classes: list[str]
    images_per_class: Sequence[int]
    preprocessing: Preprocessing
    colour_axes: Tensor | None = None
    teachers: Sequence[Weights] = ()
    # In their place: for each training image their probabilities, and then 1 if it has no label.
    soft_labels: Tensor | None = None

    @classmethod
    def for_images(
        cls, config: TrainConfig, train: Index, preprocessing: Preprocessing, axes: Tensor | None
    ) -> "Plan":
        counts = np.bincount(train.labels, minlength=len(train.classes)).tolist()
        return cls(config, train.classes, counts, preprocessing, axes)

    def sampler(self, train: Index) -> Sampler:
        config = self.config
        return Sampler(
            images=len(train),
            batch_size=config.batch,
            epochs=config.epochs,
            seed=config.seed,
            augment=config.augment,
            crop=config.crop,
            smallest_crop=smallest_crop(config.model),
            decoding=self.preprocessing.decoding,
            balanced_by=train.labels if config.balance else None,
        )


def make_plan(
    config: TrainConfig, train: Index, source: Weights | None, hardware: Hardware
) -> Plan:
    """Only the preprocessing reads images, for their range and any colour statistics."""
    photos = len(open_folder(config.data.unlabelled)) if config.data.unlabelled else 0
    config = resolve(config, len(train) + photos, source, hardware)
    inherited = source.preprocessing if source else None
    fitted, colour_axes = fit_preprocessing(
        config.augment, config.crop, train, config.data.workers, inherited, config.data.alpha
    )
    preprocessing = _for_weights(config, fitted) if source else _for_network(config, fitted)
    return Plan.for_images(config, train, preprocessing, colour_axes)


def resolve(
    config: TrainConfig, images: int, source: Weights | None, hardware: Hardware
) -> TrainConfig:
    """The settings with a value for each `auto`, but for `accumulate`, which a card decides."""
    config = with_possible_crops(with_sizes(config, source))
    batch = config.batch_size or automatic_batch(config, images, hardware)
    config = with_fine_tuning(replace(config, batch_size=batch), images)
    return with_rates(config, images, source.tensors if source else {})


def with_sizes(config: Config, source: Weights | None) -> Config:
    """The part of the plan that needs no data: the crop, and the size that the network has."""
    model = config.model
    crop = config.data.crop or (source.preprocessing.crop if source else model.size)
    if source and model.name == source.model.name and config.is_auto("model.size"):
        follows_crop = MODELS[model.name].is_built_for_size(model)
        model = replace(model, size=crop if follows_crop else source.model.size)
    return replace(config, model=model, data=replace(config.data, crop=crop))


def _for_network(config: TrainConfig, standard: Preprocessing) -> Preprocessing:
    """From scratch: the network's own preprocessing, in all that is `auto`."""
    entry = MODELS[config.model.name]
    preprocessing = standard
    if entry.has_own_preprocessing and standard.mean_image is None:
        own = entry.preprocessing(config.model).at_crop(standard.crop)
        if config.augment.crop != "square":
            preprocessing = replace(preprocessing, resize=own.resize)
        if config.is_auto("augment.normalize"):
            preprocessing = replace(preprocessing, mean=own.mean, std=own.std)
        if config.is_auto("augment.interpolation"):
            preprocessing = replace(preprocessing, interpolation=own.interpolation)
    return with_normalization(preprocessing, config.model)


def _for_weights(config: TrainConfig, inherited: Preprocessing) -> Preprocessing:
    """The filter of `init=` is kept for scoring, unless the settings name one."""
    chosen = config.augment.interpolation
    if config.is_auto("augment.interpolation") or chosen == "random":
        return inherited
    return replace(inherited, interpolation=chosen)
