"""The rules for the batch size and the rates, when they are `auto`."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from torch import nn

from trainer.config.commands.train import TrainConfig
from trainer.config.optimization import OptimizerConfig
from trainer.models.build import meta_model

# Trained weights need smaller steps than random ones.
FINE_TUNING_LR_SCALE = 0.5
# AdamW's rates. Trained attention bears smaller steps than convolutions under BatchNorm do.
ADAMW_LR = 1e-3
TRAINED_TRANSFORMER_LR = 1e-4
# For a small set the recipe's batch is halved until an epoch has this many steps.
STEPS_PER_EPOCH = 40
# Below this BatchNorm's statistics are too noisy, and a step wastes the hardware.
SMALLEST_BATCH = 16
# What a step of the papers' networks holds at its peak in fp32, for each input pixel.
BYTES_PER_PIXEL = 2000
# Muon's rate x decay x steps did best near 2 for 700 steps, and at 6 to 17 for 6,000. So a longer
# run needs less decay, though not in proportion.
MUON_TOTAL_DECAY, MUON_REFERENCE_STEPS, MUON_DECAY_GROWTH = 2.0, 700, 0.4
LARGEST_MUON_DECAY = 0.5
# Muon's steps have the same size however good the weights are, so trained ones need far smaller.
FINE_TUNING_MUON_SCALE = 0.1
FINE_TUNING_MUON_DECAY = 0.01
RATES = ("optimizer.lr", "optimizer.muon_lr", "optimizer.muon_decay")


class Hardware(NamedTuple):
    replicas: int
    # The bytes that each of them has.
    memory: int


def automatic_batch(config: TrainConfig, images: int, hardware: Hardware) -> int:
    batch = config.recipe.batch_size
    if images >= STEPS_PER_EPOCH * batch:
        return batch
    smallest = max(SMALLEST_BATCH, 2 * hardware.replicas * config.accumulate)
    # Ignore accumulate: we suggest it after running out of memory, so it must not change the batch.
    fitting = hardware.replicas * hardware.memory / 2 / (BYTES_PER_PIXEL * config.crop**2)
    while batch // 2 >= smallest and batch > min(images / STEPS_PER_EPOCH, fitting):
        batch //= 2
    return min(batch, images)


def with_fine_tuning(config: TrainConfig, images: int) -> TrainConfig:
    return config


def with_rates(config: TrainConfig, images: int, keys: Collection[str] = RATES) -> TrainConfig:
    """With those of `keys` worked out that are `auto`. The batch size has been."""

    def is_wanted(key: str) -> bool:
        return key in keys and config.is_auto(key)

    optimizer = config.optimizer
    if is_wanted("optimizer.lr"):
        optimizer = replace(optimizer, lr=_lr(config))
    if optimizer.name == "muon" and is_wanted("optimizer.muon_lr"):
        scale = FINE_TUNING_MUON_SCALE if config.init else 1
        optimizer = replace(optimizer, muon_lr=OptimizerConfig.muon_lr * scale)
    if optimizer.name == "muon" and is_wanted("optimizer.muon_decay"):
        optimizer = replace(optimizer, muon_decay=_muon_decay(config, optimizer.muon_lr, images))
    return replace(config, optimizer=optimizer)


def _lr(config: TrainConfig) -> float:
    # The recipes' rates are SGD's, and Adam's steps do not grow with the batch as SGD's do.
    if config.optimizer.name == "adamw":
        # Under `freeze` only a new head learns, and no trained weights can be harmed.
        is_delicate = config.init and not config.freeze and not _is_convolutional(config)
        return TRAINED_TRANSFORMER_LR if is_delicate else ADAMW_LR
    lr = config.recipe.lr * config.batch / config.recipe.batch_size
    if config.recipe.largest_lr:
        lr = min(lr, config.recipe.largest_lr)
    return lr * FINE_TUNING_LR_SCALE if config.init else lr


def _is_convolutional(config: TrainConfig) -> bool:
    layers = list(meta_model(config.model, 2, with_aux=False).modules())
    has_attention = any("Attention" in type(layer).__name__ for layer in layers)
    return any(isinstance(layer, nn.BatchNorm2d) for layer in layers) and not has_attention


def _muon_decay(config: TrainConfig, muon_lr: float, images: int) -> float:
    if config.init:
        return FINE_TUNING_MUON_DECAY
    steps = max(1, images // config.batch) * config.epochs
    total = MUON_TOTAL_DECAY * (steps / MUON_REFERENCE_STEPS) ** MUON_DECAY_GROWTH
    decay = min(LARGEST_MUON_DECAY, total / (muon_lr * steps))
    return float(f"{decay:.2g}")  # people read it in config.yaml
