"""The `optimizer.*`, `schedule.*`, `loss.*` and `recipe.*` settings."""

from dataclasses import dataclass
from typing import Any

from trainer.config.setting import (
    AT_LEAST_0,
    AT_LEAST_1,
    BELOW_1,
    POSITIVE,
    UP_TO_1,
    Affects,
    changeable,
    setting,
)


def _for_optimizers(*names: str) -> dict[str, tuple[str, ...]]:
    return {"optimizer.name": names}


def _for_schedules(*names: str) -> dict[str, tuple[str, ...]]:
    return {"schedule.name": names}


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    name: str = setting("The update rule's name in the registry, which `optimizer=` sets.")
    lr: float | None = changeable(
        "The peak learning rate. auto is the recipe's, scaled to batch_size, or AdamW's own, "
        "which follows the size of the weights of init=.",
        None,
        allowed=AT_LEAST_0,
        auto=True,
    )
    layer_decay: float = setting(
        "The network is cut into five stages, and each gets this share of the next one's rate. "
        "auto is 1, but for fine-tuning on a small set.",
        1.0,
        allowed=UP_TO_1,
        auto=True,
        used_when=_for_optimizers("sgd", "rmsprop", "adamw"),
    )
    momentum: float = setting("The momentum, which is AdamW's beta 1.", 0.9, allowed=BELOW_1)
    weight_decay: float = changeable("The weight decay.", 0.0, allowed=AT_LEAST_0)
    decay_norms_and_biases: bool = setting("Decay norms and biases as well as kernels.", True)
    nesterov: bool = setting(
        "Use Nesterov's momentum.", False, used_when=_for_optimizers("sgd", "muon")
    )
    rate_in_momentum: bool = setting(
        "The velocity keeps the learning rate that each gradient came in with, as in Caffe.",
        False,
        used_when=_for_optimizers("sgd", "muon"),
    )
    rho: float = setting(
        "The decay of the mean squared gradient, which is AdamW's beta 2.",
        0.9,
        allowed=BELOW_1,
        used_when=_for_optimizers("rmsprop", "adamw"),
    )
    eps: float = setting(
        "Keeps the division by the root of that mean finite.",
        1.0,
        allowed=POSITIVE,
        used_when=_for_optimizers("rmsprop", "adamw"),
    )
    muon_lr: float = changeable(
        "Muon's peak learning rate, for the convolutions. auto is 0.03 at any batch_size, and a "
        "tenth of that with init=.",
        0.03,
        auto=True,
        allowed=POSITIVE,
        used_when=_for_optimizers("muon"),
    )
    muon_decay: float | None = changeable(
        "Muon's decoupled weight decay. auto follows the length of the run.",
        None,
        auto=True,
        allowed=AT_LEAST_0,
        used_when=_for_optimizers("muon"),
    )
    options: dict[str, Any] = setting("The keyword arguments of a registered optimizer.", {})


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    name: str = changeable(
        "The learning rate's shape, which `schedule=` sets.",
        choices=("cosine", "linear", "step", "plateau"),
    )
    warmup_share: float = changeable("The share of the run that warms up.", 0.0, allowed=BELOW_1)
    warmup_steps: int = changeable(
        "A new run warms up for at least this many steps, up to a quarter of the run.",
        0,
        allowed=AT_LEAST_0,
    )
    factor: float = changeable(
        "Each cut multiplies the learning rate by this.",
        1.0,
        allowed=UP_TO_1,
        used_when=_for_schedules("step", "plateau"),
    )
    every: int = changeable(
        "The epochs between cuts.", 1, allowed=AT_LEAST_1, used_when=_for_schedules("step")
    )
    patience: int = changeable(
        "The validations without a new best top-1 before a cut.",
        1,
        allowed=AT_LEAST_1,
        used_when=_for_schedules("plateau"),
    )
    cuts: int = changeable(
        "The largest number of cuts.", 0, allowed=AT_LEAST_0, used_when=_for_schedules("plateau")
    )


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    name: str = setting("The loss's name in the registry, which `loss=` sets.", "cross_entropy")
    aux_weight: float = setting(
        "The weight of each auxiliary head's loss. At 0 no such head is built.", allowed=AT_LEAST_0
    )
    label_smoothing: float = changeable(
        "The share of each target that is spread over all classes.",
        allowed=BELOW_1,
        used_when={"loss.name": ("cross_entropy",)},
    )
    teacher_weight: float = changeable(
        "The teacher's share of the loss. The labels have the rest.", 0.7, allowed=UP_TO_1
    )
    temperature: float = changeable(
        "Softens the teacher's and the student's probabilities.", 2.0, allowed=POSITIVE
    )
    options: dict[str, Any] = setting("The keyword arguments of a registered loss.", {})


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    # A resumed run compares the learning rate that these two give.
    lr: float = setting(
        "The recipe's peak learning rate, at its own batch. AdamW does not use it.",
        allowed=AT_LEAST_0,
        affects=Affects.NOTHING,
    )
    batch_size: int = setting(
        "The recipe's own batch.", allowed=AT_LEAST_1, affects=Affects.NOTHING
    )
    largest_lr: float | None = setting(
        "The learning rate stops growing with batch_size here.",
        None,
        allowed=POSITIVE,
        affects=Affects.NOTHING,
    )
