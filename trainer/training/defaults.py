"""The settings that a new run works out for itself when they are not given."""

from dataclasses import replace

from trainer.config.commands.train import TrainConfig

# Trained weights need smaller steps than random ones.
FINE_TUNING_LR_SCALE = 0.5
ADAMW_LR = 1e-3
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
_MUON_KEYS = {"optimizer", "optimizer.muon_lr", "optimizer.muon_decay"}


def resolved(config: TrainConfig, crop: int, images: int, ranks: int, memory: int) -> TrainConfig:
    """`ranks` replicas, each with `memory` bytes, train on a set of this many `images`."""
    batch = config.batch_size or automatic_batch(config, crop, images, ranks, memory)
    config = replace(config, batch_size=batch, data=replace(config.data, crop=crop))
    optimizer = config.optimizer = replace(config.optimizer)
    if config.init and optimizer.name == "muon":
        if not _MUON_KEYS & set(config.given.keys):
            optimizer.name = "sgd"  # a recipe's Muon is for training from scratch
        elif "optimizer.muon_lr" not in config.given.keys:
            optimizer.muon_lr *= FINE_TUNING_MUON_SCALE
    if optimizer.lr is None:
        optimizer.lr = scaled_lr(config)
    if optimizer.name == "muon" and optimizer.muon_decay is None:
        optimizer.muon_decay = muon_decay(config, images)
    return config


def automatic_batch(config: TrainConfig, crop: int, images: int, ranks: int, memory: int) -> int:
    batch = config.recipe.batch_size
    if "recipe.batch_size" in config.given.keys or images >= STEPS_PER_EPOCH * batch:
        return batch
    passes = ranks * config.accumulate
    # Without counting on accumulation, which has to keep the batch that it is advised for.
    fitting = ranks * memory / 2 / (BYTES_PER_PIXEL * crop**2)
    while batch // 2 >= max(SMALLEST_BATCH, 2 * passes) and batch > min(
        images / STEPS_PER_EPOCH, fitting
    ):
        batch //= 2
    return min(batch, images)


def scaled_lr(config: TrainConfig) -> float:
    lr = config.recipe.lr * config.batch / config.recipe.batch_size
    if config.optimizer.name == "adamw" and "recipe.lr" not in config.given.keys:
        # The recipes' rates are SGD's, and Adam's steps do not grow with the batch as SGD's do.
        lr = ADAMW_LR
    if config.recipe.largest_lr:
        lr = min(lr, config.recipe.largest_lr)
    return lr * FINE_TUNING_LR_SCALE if config.init else lr


def muon_decay(config: TrainConfig, images: int) -> float:
    if config.init:
        return FINE_TUNING_MUON_DECAY
    steps = max(1, images // config.batch) * config.epochs
    total = MUON_TOTAL_DECAY * (steps / MUON_REFERENCE_STEPS) ** MUON_DECAY_GROWTH
    decay = min(LARGEST_MUON_DECAY, total / (config.optimizer.muon_lr * steps))
    return float(f"{decay:.2g}")  # people read it in config.yaml
