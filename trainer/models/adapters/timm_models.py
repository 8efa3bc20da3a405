"""`model=timm`: any of timm's classifiers, described by timm's own metadata."""

from __future__ import annotations

import difflib
import importlib.util
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainer.config.model import ModelConfig
from trainer.models.entry import ModelEntry
from trainer.system.errors import UserError, missing_extra

if TYPE_CHECKING:
    from torch import Tensor, nn

    from trainer.data.transforms.preprocessing import Preprocessing

# A checkpoint's options reach `timm.create_model`, and must not make it read or fetch files.
_LOADING_OPTIONS = ("pretrained", "checkpoint_path", "cache_dir")


def import_timm() -> ModuleType:
    try:
        import timm
    except ImportError:
        raise missing_extra("a network of timm's", "timm") from None
    return timm


def has_network(name: str) -> bool:
    """False as well when timm is not installed."""
    return importlib.util.find_spec("timm") is not None and import_timm().is_model(name)


def imagenet_classes(count: int) -> list[str] | None:
    """The wnids of the edition of ImageNet that has `count` classes."""
    data = import_timm().data
    edition = data.infer_imagenet_subset({"num_classes": count})
    return data.ImageNetInfo(edition).label_names() if edition else None


def metadata(arch: str | None) -> dict[str, Any]:
    """timm's `pretrained_cfg` for a name such as resnet18, or resnet18.a1_in1k."""
    timm = import_timm()
    name, _, tag = str(arch).partition(".")
    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        raise UserError(f"timm has no network '{name}'", f"try {', '.join(close) or 'resnet50'}")
    try:
        found = timm.get_pretrained_cfg(str(arch))
    except RuntimeError:
        tagged = timm.list_pretrained(f"{name}.*")
        raise UserError(
            f"timm has no weights '{tag}' for {name}", f"try {', '.join(tagged[:5]) or name}"
        ) from None
    return (found or timm.models.PretrainedCfg()).to_dict(remove_null=False)


def as_described(usual: Preprocessing, described: Mapping[str, Any]) -> Preprocessing:
    """`usual` with what a `pretrained_cfg`, or part of one, says. It follows `create_transform`."""
    from trainer.data.transforms.views import FILTERS

    result = usual.at_crop(described["input_size"][-1]) if "input_size" in described else usual
    if "resize" in described:
        result = replace(result, resize=max(result.crop, described["resize"]))
    elif "crop_pct" in described:
        resize = math.floor(result.crop / described["crop_pct"])
        result = replace(result, resize=max(result.crop, resize))
    if "crop_mode" in described:
        result = replace(result, whole=described["crop_mode"] in ("squash", "border"))
    if described.get("interpolation") in FILTERS:
        result = replace(result, interpolation=described["interpolation"])
    if "mean" in described:
        result = replace(result, mean=_three_channels(described["mean"]))
    if "std" in described:
        result = replace(result, std=_three_channels(described["std"]))
    return result


def has_exact_view(described: Mapping[str, Any]) -> bool:
    """Whether `as_described` gives timm's own test view, as it does for nearly all its weights."""
    _, height, width = described["input_size"]
    mode, share = described["crop_mode"], described["crop_pct"]
    is_plain = (mode == "center" and share <= 1) or (mode == "squash" and share == 1)
    return is_plain and height == width


def _three_channels(values: Sequence[float]) -> list[float]:
    """On the 0-255 scale. timm lets one value stand for all three."""
    scaled = [255 * float(value) for value in values]
    return scaled * 3 if len(scaled) == 1 else scaled


def converted(config: ModelConfig, classes: int, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors as timm loads them: under today's names, and resampled to `config.size`."""
    from trainer.system.generators import own_random_state

    source = {"state_dict": dict(tensors), "num_classes": classes, "custom_load": False}
    try:
        with own_random_state():
            model = _create(config, classes, pretrained=True, pretrained_cfg_overlay=source)
    except RuntimeError:
        return tensors  # the caller's check names the tensors that do not fit
    return dict(model.state_dict())


def _create(config: ModelConfig, classes: int, **loading: Any) -> nn.Module:
    for key in config.options:
        if key.startswith(_LOADING_OPTIONS):
            raise UserError(f"model.options.{key} is not allowed", "give weights with init=")
    described = metadata(config.arch)
    options = dict(config.options)
    own_size = described["input_size"][-1]
    if described["fixed_input_size"] and config.size != own_size:
        options["img_size"] = config.size
    if config.dropout:
        options["drop_rate"] = config.dropout
    try:
        return import_timm().create_model(config.arch, num_classes=classes, **options, **loading)
    except (TypeError, ValueError, AssertionError, ZeroDivisionError) as error:
        if not options:
            raise
        asked = ", ".join(f"{key}={value}" for key, value in options.items())
        advice = f"; use data.crop={own_size}" if "img_size" in options else ""
        raise UserError(f"timm cannot build {config.arch} with {asked}: {error}{advice}") from None


@dataclass(frozen=True, kw_only=True)
class TimmModel(ModelEntry):
    settings: tuple[str, ...] = ("arch", "dropout", "options")
    # timm builds none, but the files of its Inception-v3 still hold one.
    aux_heads: tuple[str, ...] = ("AuxLogits",)

    has_own_preprocessing = True

    def build(self, config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
        return _create(config, classes)

    def check(self, config: ModelConfig) -> None:
        super().check(config)
        if not config.arch:
            raise UserError("model=timm needs a network, such as model.arch=convnext_tiny")

    def own_size(self, config: ModelConfig) -> int:
        return metadata(config.arch)["input_size"][-1]

    def is_built_for_size(self, config: ModelConfig) -> bool:
        return metadata(config.arch)["fixed_input_size"]

    def resized(
        self, config: ModelConfig, classes: int, tensors: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        return converted(config, classes, tensors) if self.is_built_for_size(config) else tensors

    def preprocessing(self, config: ModelConfig) -> Preprocessing:
        at_size = metadata(config.arch) | {"input_size": [config.size]}
        return as_described(super().preprocessing(config), at_size)

    def head(self, config: ModelConfig) -> str | None:
        return _first(metadata(config.arch)["classifier"])

    def first_layer(self, config: ModelConfig) -> str | None:
        return _first(metadata(config.arch)["first_conv"])


def _first(names: str | tuple[str, ...] | None) -> str | None:
    """timm lists several layers for a network with two heads or two stems."""
    return names if isinstance(names, str) or names is None else names[0]
