"""Whether a new run's network takes each size of crop that it will be given."""

from dataclasses import replace

from trainer.config.augment import AugmentConfig
from trainer.config.commands.train import TrainConfig
from trainer.data.fitting.preprocessing import scoring_crop
from trainer.data.sampler import Sampler
from trainer.models.build import check_crop
from trainer.models.registry import smallest_crop
from trainer.system.console import say
from trainer.system.errors import UserError


def with_possible_crops(config: TrainConfig, crop: int) -> TrainConfig:
    """Checks the crops. A recipe's smaller ones are dropped if the network cannot take them."""
    check_crop(config.model, crop, config.has_aux_heads)
    config = replace(config, augment=_growing_if_possible(config, crop))
    if config.init and "augment.test_scale" not in config.given.keys:
        # Fine-tuning starts at the source's test crop, which would grow with each generation.
        return replace(config, augment=replace(config.augment, test_scale=1.0))
    _check_scoring_crop(config, crop)
    return config


def _growing_if_possible(config: TrainConfig, crop: int) -> AugmentConfig:
    model = config.model
    # The crops depend only on the share of the run that has passed.
    sampler = Sampler(
        images=1,
        batch_size=1,
        epochs=100,
        seed=0,
        augment=config.augment,
        crop=crop,
        smallest_crop=smallest_crop(model),
    )
    try:
        for smaller in {sampler.crop_at(step) for step in range(sampler.steps)} - {crop}:
            check_crop(model, smaller, config.has_aux_heads)
    except UserError:
        problem = f"{model.arch or model.name} cannot take crops that grow to {crop} pixels"
        if "augment.start_scale" in config.given.keys:
            raise UserError(f"{problem}; use augment.start_scale=1") from None
        say(f"{problem}, so all have that size")
        return replace(config.augment, start_scale=1.0)
    return config.augment


def _check_scoring_crop(config: TrainConfig, crop: int) -> None:
    model = config.model
    larger = scoring_crop(config.augment, crop)
    if larger == crop:
        return
    try:
        check_crop(model, larger)
    except UserError:
        raise UserError(
            f"{model.arch or model.name} cannot be trained at {crop} pixels and scored at "
            f"{larger}; use augment.test_scale=1"
        ) from None
