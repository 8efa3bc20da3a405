"""Train AlexNet, GoogLeNet, Inception or your own network, on ImageNet or on your own photos."""

import importlib
from typing import TYPE_CHECKING, Any

from trainer.api import evaluate, load, loader, train
from trainer.models.registry import register_model
from trainer.system.errors import UserError

__all__ = [
    "UserError",
    "create_model",
    "evaluate",
    "load",
    "loader",
    "register_augment",
    "register_loss",
    "register_model",
    "register_optimizer",
    "train",
]

# These import torch, which the command line and the loader's workers start without.
_LAZY = {
    "create_model": "trainer.models.build",
    "register_augment": "trainer.data.transforms.policies",
    "register_loss": "trainer.training.loss",
    "register_optimizer": "trainer.training.optimizers",
}

if TYPE_CHECKING:
    from trainer.data.transforms.policies import register_augment
    from trainer.models.build import create_model
    from trainer.training.loss import register_loss
    from trainer.training.optimizers import register_optimizer
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'trainer' has no attribute '{name}'")
        return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
