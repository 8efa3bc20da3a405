"""The learning rate, as a pure function of the step and the validation scores so far."""

import math
from collections.abc import Sequence

from trainer.config.optimization import ScheduleConfig


def lr_factor(
    config: ScheduleConfig, step: int, steps: int, steps_per_epoch: int, top1: Sequence[float]
) -> float:
    """The share of the peak rate for the update numbered `step`, from 0."""
    warmup = max(round(config.warmup_share * steps), min(config.warmup_steps, steps // 4))
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    if config.name == "cosine":
        return (1 + math.cos(math.pi * done)) / 2
    if config.name == "linear":
        return 1 - done
    if config.name == "step":
        return config.factor ** (step // steps_per_epoch // config.every)
    return config.factor ** min(config.cuts, _plateaus(top1, config.patience))


def _plateaus(scores: Sequence[float], patience: int) -> int:
    best, waited, count = -math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited == patience:
            count, waited = count + 1, 0
    return count
