"""`model=timm`: any of timm's classifiers, described by timm's own metadata."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainer.config.model import ModelConfig
from trainer.models.entry import BATCHNORM_LR, TRANSFORMER_LR, ModelEntry
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from trainer.data.transforms.preprocessing import Preprocessing

# A checkpoint's options reach `timm.create_model`, and must not make it read or fetch files.
_LOADING_OPTIONS = ("pretrained", "checkpoint_path", "cache_dir")


def import_timm() -> ModuleType:
    try:
        import timm
    except ImportError:
        raise UserError("timm's networks need the timm extra: pip install timm") from None
    return timm


def metadata(arch: str | None) -> dict[str, Any]:
    """timm's `pretrained_cfg` for a name such as resnet18, or resnet18.a1_in1k."""
    timm = import_timm()
    name, _, tag = str(arch).partition(".")
    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        raise UserError(f"timm has no network '{name}'; try {', '.join(close) or 'resnet50'}")
    tagged = timm.list_pretrained(f"{name}.*")
    try:
        found = timm.get_pretrained_cfg(str(arch))
    except RuntimeError:
        raise UserError(
            f"timm has no weights '{tag}' for {name}; try {', '.join(tagged[:5]) or name}"
        ) from None
    return (found or timm.models.PretrainedCfg()).to_dict(remove_null=False)


def preprocessing_from(described: Mapping[str, Any]) -> Preprocessing:
    """The same as `timm.data.create_transform` makes of a `pretrained_cfg`."""
    from trainer.data.transforms.preprocessing import Preprocessing

    crop = described["input_size"][-1]
    interpolation = described["interpolation"]
    return Preprocessing(
        crop,
        max(crop, math.floor(crop / described["crop_pct"])),
        [255 * float(value) for value in described["mean"]],
        [255 * float(value) for value in described["std"]],
        interpolation if interpolation in ("bilinear", "nearest") else "bicubic",
    )


@dataclass(frozen=True, kw_only=True)
class TimmModel(ModelEntry):
    settings: tuple[str, ...] = ("arch", "dropout", "options")
    # timm builds none, but the files of its Inception-v3 still hold one.
    aux_heads: tuple[str, ...] = ("AuxLogits",)

    has_own_preprocessing = True

    def build(self, config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
        return self._create(config, classes)

    def check(self, config: ModelConfig) -> None:
        super().check(config)
        if not config.arch:
            raise UserError("model=timm needs a network, such as model.arch=convnext_tiny")
        for key in config.options:
            if key.startswith(_LOADING_OPTIONS):
                raise UserError(f"model.options.{key} is not allowed; give weights with init=")

    def own_size(self, config: ModelConfig) -> int:
        return metadata(config.arch)["input_size"][-1]

    def is_built_for_size(self, config: ModelConfig) -> bool:
        return metadata(config.arch)["fixed_input_size"]

    def resized(
        self, config: ModelConfig, classes: int, tensors: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """timm's own loader resamples position embeddings, and knows every older naming."""
        from trainer.models.randomness import own_random_state

        source = {"state_dict": dict(tensors), "num_classes": classes, "custom_load": False}
        try:
            with own_random_state():
                model = self._create(
                    config, classes, pretrained=True, pretrained_cfg_overlay=source
                )
        except RuntimeError:
            return tensors  # the caller's check names the tensors that do not fit
        return dict(model.state_dict())

    def preprocessing(self, config: ModelConfig) -> Preprocessing:
        return preprocessing_from(metadata(config.arch)).at_crop(config.size)

    def head(self, config: ModelConfig) -> str | None:
        return _first(metadata(config.arch)["classifier"])

    def first_layer(self, config: ModelConfig) -> str | None:
        return _first(metadata(config.arch)["first_conv"])

    def fine_tuning_lr(self, config: ModelConfig) -> float:
        from torch import nn

        from trainer.models.randomness import own_random_state, skip_init

        with own_random_state(), skip_init():
            layers = list(self._create(config, 2).modules())
        has_attention = any("Attention" in type(layer).__name__ for layer in layers)
        has_batchnorm = any(isinstance(layer, nn.BatchNorm2d) for layer in layers)
        return BATCHNORM_LR if has_batchnorm and not has_attention else TRANSFORMER_LR

    def _create(self, config: ModelConfig, classes: int, **loading: Any) -> nn.Module:
        self.check(config)
        options = dict(config.options)
        if self.is_built_for_size(config) and config.size != self.own_size(config):
            options["img_size"] = config.size
        if config.dropout:
            options["drop_rate"] = config.dropout
        try:
            return import_timm().create_model(
                config.arch, num_classes=classes, **options, **loading
            )
        except (TypeError, ValueError, AssertionError, ZeroDivisionError) as error:
            if not options:
                raise
            asked = ", ".join(f"{key}={value}" for key, value in options.items())
            advice = f"; use data.crop={self.own_size(config)}" if "img_size" in options else ""
            raise UserError(
                f"timm cannot build {config.arch} with {asked}: {error}{advice}"
            ) from None


def _first(names: str | tuple[str, ...] | None) -> str | None:
    """timm lists several layers for a network with two heads or two stems."""
    return names if isinstance(names, str) or names is None else names[0]
