"""Whether a new run's network takes each size of crop that it will be given."""

from dataclasses import replace

from trainer.config.commands.train import TrainConfig
from trainer.config.model import ModelConfig
from trainer.data.fitting.preprocessing import scoring_crop
from trainer.data.sampler import Sampler
from trainer.models.build import check_crop
from trainer.models.registry import smallest_crop
from trainer.system.console import say
from trainer.system.errors import UserError


def with_possible_crops(config: TrainConfig) -> TrainConfig:
    """Checks the crops. The smaller ones are dropped if the network cannot take them."""
    model, crop = config.model, config.crop
    name = model.arch or model.name
    check_crop(model, crop, config.has_aux_heads)
    larger = scoring_crop(config.augment, crop)
    if not _takes(model, {larger} - {crop}, with_aux=False):
        raise UserError(
            f"{name} cannot be trained at {crop} pixels and scored at {larger}",
            "use augment.test_scale=1",
        )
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
    if _takes(model, set(sampler.crops()) - {crop}, config.has_aux_heads):
        return config
    say(f"{name} cannot take crops that grow to {crop} pixels, so all have that size")
    return replace(config, augment=replace(config.augment, start_scale=1.0))


def _takes(model: ModelConfig, crops: set[int], with_aux: bool) -> bool:
    try:
        for crop in crops:
            check_crop(model, crop, with_aux)
    except UserError:
        return False
    return True
