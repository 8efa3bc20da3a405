"""The rules for the batch size, the rates and fine-tuning, when they are `auto`."""

import statistics
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from trainer.config.commands.train import TrainConfig
from trainer.config.optimization import OptimizerConfig

# Trained weights need smaller steps than random ones.
FINE_TUNING_LR_SCALE = 0.5
ADAMW_LR = 1e-3
# AdamW moves each weight by about its rate, and published weights differ tenfold in size. So for
# trained weights the rate is this share of their typical size.
ADAMW_SHARE_OF_WEIGHTS = 0.005
# Below this many images, published weights beat any training from scratch, and are easily harmed.
SMALL_SET = 10_000
SMALL_SET_LAYER_DECAY = 0.6
# The changes of all layers add up, and a small set cannot repair much. They share this.
SMALL_SET_SHARE = 0.07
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
    """On a small set, the statistics of `init=` stay and its early layers move less.

    Both were chosen together with AdamW's rate, and another rate may diverge under them.
    """
    has_our_rate = config.optimizer.name == "adamw" and config.is_auto("optimizer.lr")
    if not config.init or config.freeze or not has_our_rate or images >= SMALL_SET:
        return config
    if config.is_auto("freeze_batchnorm"):
        config = replace(config, freeze_batchnorm=True)
    if config.is_auto("optimizer.layer_decay"):
        optimizer = replace(config.optimizer, layer_decay=SMALL_SET_LAYER_DECAY)
        config = replace(config, optimizer=optimizer)
    return config


def with_rates(
    config: TrainConfig, images: int, trained: Mapping[str, Any], keys: Collection[str] = RATES
) -> TrainConfig:
    """With those of `keys` worked out that are `auto`. `trained` is what `init=` holds."""

    def is_wanted(key: str) -> bool:
        return key in keys and config.is_auto(key)

    optimizer = config.optimizer
    if is_wanted("optimizer.lr"):
        optimizer = replace(optimizer, lr=_lr(config, images, trained))
    if optimizer.name == "muon" and is_wanted("optimizer.muon_lr"):
        scale = FINE_TUNING_MUON_SCALE if config.init else 1
        optimizer = replace(optimizer, muon_lr=OptimizerConfig.muon_lr * scale)
    if optimizer.name == "muon" and is_wanted("optimizer.muon_decay"):
        optimizer = replace(optimizer, muon_decay=_muon_decay(config, optimizer.muon_lr, images))
    return replace(config, optimizer=optimizer)


def _lr(config: TrainConfig, images: int, trained: Mapping[str, Any]) -> float:
    # The recipes' rates are SGD's, and Adam's steps do not grow with the batch as SGD's do.
    if config.optimizer.name == "adamw":
        # Under `freeze` only a new head learns, and no trained weights can be harmed.
        return _adamw_lr(images, trained if config.init and not config.freeze else {})
    lr = config.recipe.lr * config.batch / config.recipe.batch_size
    if config.recipe.largest_lr:
        lr = min(lr, config.recipe.largest_lr)
    return lr * FINE_TUNING_LR_SCALE if config.init else lr


def _adamw_lr(images: int, trained: Mapping[str, Any]) -> float:
    layers = (each for name, each in trained.items() if name.endswith("weight") and each.ndim > 1)
    sizes = [float(each.float().square().mean().sqrt()) for each in layers if each.any()]
    if not sizes:
        return ADAMW_LR
    share = ADAMW_SHARE_OF_WEIGHTS
    if images < SMALL_SET:
        share = min(share, SMALL_SET_SHARE / len(sizes))
    return float(f"{share * statistics.median(sizes):.2g}")


def _muon_decay(config: TrainConfig, muon_lr: float, images: int) -> float:
    if config.init:
        return FINE_TUNING_MUON_DECAY
    steps = max(1, images // config.batch) * config.epochs
    total = MUON_TOTAL_DECAY * (steps / MUON_REFERENCE_STEPS) ** MUON_DECAY_GROWTH
    decay = min(LARGEST_MUON_DECAY, total / (muon_lr * steps))
    return float(f"{decay:.2g}")  # people read it in config.yaml
