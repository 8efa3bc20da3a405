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


def with_possible_crops(config: TrainConfig) -> TrainConfig:
    """Checks the crops. The smaller ones are dropped if the network cannot take them."""
    check_crop(config.model, config.crop, config.has_aux_heads)
    _check_scoring_crop(config, config.crop)
    return replace(config, augment=_growing_if_possible(config, config.crop))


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
        for smaller in set(sampler.crops()) - {crop}:
            check_crop(model, smaller, config.has_aux_heads)
    except UserError:
        name = model.arch or model.name
        say(f"{name} cannot take crops that grow to {crop} pixels, so all have that size")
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
            f"{model.arch or model.name} cannot be trained at {crop} pixels and scored at {larger}",
            "use augment.test_scale=1",
        ) from None
