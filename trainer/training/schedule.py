"""The learning rate, as a pure function of the step and the validation scores so far."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainer.config.optimization import ScheduleConfig


class Position(NamedTuple):
    done: float  # the share of the steps after the warm-up that lie behind
    epoch: int
    top1: Sequence[float]


def _plateau(config: ScheduleConfig, position: Position) -> float:
    best, waited, cuts = -math.inf, 0, 0
    for score in position.top1:
        waited = 0 if score > best else waited + 1
        best = max(best, score)
        if waited == config.patience:
            cuts += 1
            waited = 0
    return config.factor ** min(config.cuts, cuts)


SCHEDULES: dict[str, Callable[[ScheduleConfig, Position], float]] = {
    "cosine": lambda _, position: (1 + math.cos(math.pi * position.done)) / 2,
    "linear": lambda _, position: 1 - position.done,
    "step": lambda config, position: config.factor ** (position.epoch // config.every),
    "plateau": _plateau,
}


def lr_factor(
    config: ScheduleConfig,
    step: int,
    steps: int,
    steps_per_epoch: int,
    top1: Sequence[float],
    start: int = 0,
) -> float:
    """The share of the peak rate for the update numbered `step`, from 0.

    A run that was extended at step `start` warms up and anneals again over the rest of its steps.
    """
    length, taken = steps - start, step - start
    # Only random weights need the fixed minimum, which would take up much of a short extension.
    fewest = 0 if start else min(config.warmup_steps, length // 4)
    warmup = max(round(config.warmup_share * length), fewest)
    if taken < warmup:
        return (taken + 1) / warmup
    position = Position((taken - warmup) / (length - warmup), step // steps_per_epoch, top1)
    return SCHEDULES[config.name](config, position)
