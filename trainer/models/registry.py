"""The models by name. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from trainer.config.model import ModelConfig
from trainer.models.adapters.timm_models import TimmModel
from trainer.models.adapters.torchvision_models import TorchvisionModel
from trainer.models.adapters.user_models import UserModel
from trainer.models.entry import ModelEntry
from trainer.models.papers import PAPER_MODELS
from trainer.system.errors import UserError
from trainer.system.registry import Registry, keyword_defaults

if TYPE_CHECKING:
    from torch import nn

Builder = TypeVar("Builder", bound="Callable[..., nn.Module]")

MODELS = Registry[ModelEntry]("model")
for _name, _entry in PAPER_MODELS.items():
    MODELS.add_built_in(_name, _entry)
MODELS.add_built_in("torchvision", TorchvisionModel())
MODELS.add_built_in("timm", TimmModel())


def register_model(name: str, *, size: int | None = None) -> Callable[[Builder], Builder]:
    """Makes `model=NAME` build the decorated function or `nn.Module` subclass.

    It is called with the number of classes, and its further keyword defaults become the
    `model.options.*` settings. `size` is its default crop, which is otherwise 224 pixels.
    """
    if not isinstance(name, str):
        raise UserError('register_model needs a name, as in @register_model("tiny")')

    def register(builder: Builder) -> Builder:
        MODELS.add(name, UserModel(builder=builder, size=size), keyword_defaults(builder, skip=1))
        return builder

    return register


def smallest_crop(config: ModelConfig) -> int:
    return MODELS[config.name].smallest_crop


def tower_count(config: ModelConfig) -> int:
    return MODELS[config.name].towers(config)
