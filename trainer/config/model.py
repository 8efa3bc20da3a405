"""The `model.*` settings."""

from dataclasses import dataclass
from typing import Any

from trainer.config.setting import AT_LEAST_0, BELOW_1, IMAGE_SIDE, Affects, setting
from trainer.system.errors import UserError
from trainer.system.registry import REGISTRIES


@dataclass(frozen=True)
class ModelConfig:
    name: str = setting("The network's name in the registry, which `model=` sets.")
    size: int = setting(
        "The network's own input size, in pixels.", 224, allowed=IMAGE_SIDE, auto=True
    )
    dropout: float = setting("The share of activations that dropout drops.", 0.0, allowed=BELOW_1)
    conv: str = setting(
        "How convolutions are computed on a CPU. The weights are the same for each.",
        "auto",
        choices=("auto", "direct", "fft"),
        affects=Affects.COMPUTATION,
    )
    init: str = setting(
        "The starting weights: he, or small (0.3 times that before a BatchNorm). AlexNet also has "
        "authors and text, and GoogLeNet has caffe.",
        "he",
    )
    activation: str = setting("The nonlinearity.", "relu", choices=("relu", "tanh", "sigmoid"))
    norm: str = setting(
        "BatchNorm, local response normalisation (AlexNet and GoogLeNet), or neither.",
        "batch",
        choices=("batch", "lrn", "none"),
    )
    lrn_alpha: float = setting(
        "Multiplies the sum of squares in LRN.",
        1e-4,
        allowed=AT_LEAST_0,
        used_when={"model.norm": ("lrn",)},
    )
    pool: str = setting(
        "What takes the max pools' place. blur smooths each strided one before it subsamples.",
        "max",
        choices=("max", "average", "blur"),
    )
    pool_overlap: bool = setting("Pool over 3x3 windows; false pools over 2x2.", True)
    towers: str = setting(
        "AlexNet's two towers, one tower (half as wide), or full (no groups).",
        "two",
        choices=("two", "one", "full"),
    )
    bottleneck: bool = setting("False builds GoogLeNet's naive module, without 1x1 layers.", True)
    factorize: bool = setting("False gives Inception-v3 a 7x7 for each 1x7 and 7x1 pair.", True)
    arch: str | None = setting("The network's name in its library, such as resnet50.", None)
    options: dict[str, Any] = setting(
        "The keyword arguments of a registered model, or of timm's.", {}
    )
    mean: list[float] | None = setting(
        "The red, green and blue means that the weights expect, from 0 to 1 as in torchvision.",
        None,
    )
    std: list[float] | None = setting("The standard deviations that go with model.mean.", None)


def completed_model(model: ModelConfig, crop: int | None, size_is_given: bool) -> ModelConfig:
    """The settings as the model's registry entry checks them, at the size that it is built for."""
    if model.mean is not None and not _is_colour(model.mean):
        raise UserError("model.mean needs three values from 0 to 1, such as [0.485,0.456,0.406]")
    if model.std is not None and (not _is_colour(model.std) or 0 in model.std):
        raise UserError("model.std needs three values above 0 and up to 1, such as [0.5,0.5,0.5]")
    return REGISTRIES["model"][model.name].completed(model, crop, size_is_given)


def _is_colour(values: list[float]) -> bool:
    return len(values) == 3 and all(0 <= value <= 1 for value in values)
