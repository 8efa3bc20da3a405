"""`model=torchvision`: any of torchvision's classifiers, with its own weight names."""

from __future__ import annotations

import difflib
import re
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trainer.config.model import ModelConfig
from trainer.models.entry import ModelEntry
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from trainer.data.transforms.preprocessing import Preprocessing

WITH_AUX_HEADS = ("googlenet", "inception_v3")


def architectures() -> list[str]:
    import torchvision

    return torchvision.models.list_models(torchvision.models)


def published_weights(arch: str) -> Any:
    import torchvision

    return torchvision.models.get_model_weights(arch).DEFAULT


@dataclass(frozen=True, kw_only=True)
class TorchvisionModel(ModelEntry):
    settings: tuple[str, ...] = ("arch",)
    aux_heads: tuple[str, ...] = ("aux1", "aux2", "AuxLogits")

    runs_on_meta = True

    def build(self, config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
        import torch
        import torchvision

        arch = str(config.arch)
        if arch not in architectures():
            close = difflib.get_close_matches(arch, architectures(), n=3)
            raise UserError(
                f"model.arch={arch} is not in torchvision", f"try {', '.join(close) or 'resnet50'}"
            )
        options: dict[str, Any] = {"num_classes": classes}
        if arch in WITH_AUX_HEADS:
            options |= {"aux_logits": with_aux, "init_weights": True}
        if self.is_built_for_size(config):
            patch = _patch_size(config)
            if config.size % patch:
                raise UserError(f"{arch} needs a crop that is a multiple of {patch} pixels")
            options["image_size"] = config.size
        # RegNet computes its widths with tensors, which need values.
        with torch.device("cpu" if arch.startswith("regnet") else torch.get_default_device()):
            model = torchvision.models.get_model(arch, **options)
        if arch in WITH_AUX_HEADS:
            model.register_forward_hook(_heads_in_order)
        return model

    def check(self, config: ModelConfig) -> None:
        super().check(config)
        if not config.arch:
            raise UserError("model=torchvision needs a network, such as model.arch=resnet50")

    def own_size(self, config: ModelConfig) -> int:
        return 299 if config.arch == "inception_v3" else config.size

    def is_built_for_size(self, config: ModelConfig) -> bool:
        return str(config.arch).startswith("vit_")

    def resized(
        self, config: ModelConfig, classes: int, tensors: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        from torchvision.models.vision_transformer import interpolate_embeddings

        if not self.is_built_for_size(config) or "encoder.pos_embedding" not in tensors:
            return tensors
        return interpolate_embeddings(config.size, _patch_size(config), OrderedDict(tensors))

    def renamed(self, config: ModelConfig, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        if not str(config.arch).startswith("densenet"):
            return tensors
        old_name = re.compile(r"\.(norm|conv)\.([12])\.")
        return {old_name.sub(r".\1\2.", name): value for name, value in tensors.items()}

    def preprocessing(self, config: ModelConfig) -> Preprocessing:
        from trainer.data.transforms.preprocessing import Preprocessing

        # These two turn ImageNet's normalisation into -1 to 1 when given their published weights.
        normalize = "symmetric" if config.arch in WITH_AUX_HEADS else "imagenet"
        return Preprocessing.standard(config.size, normalize)


def _patch_size(config: ModelConfig) -> int:
    return int(str(config.arch).rpartition("_")[2])


def _heads_in_order(model: nn.Module, inputs: Any, result: Any) -> Any:
    """GoogLeNet returns its auxiliary heads last first, and None for those that it lacks."""
    if not isinstance(result, tuple):
        return result
    aux = [logits for logits in reversed(result[1:]) if logits is not None]
    return (result[0], *aux) if aux else result[0]
