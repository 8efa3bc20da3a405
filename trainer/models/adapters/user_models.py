"""A network from `register_model`, of which nothing is assumed but that it returns logits."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trainer.config.model import ModelConfig
from trainer.models.entry import ModelEntry
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class UserModel(ModelEntry):
    builder: Callable[..., nn.Module]
    size: int | None
    settings: tuple[str, ...] = ("options",)
    smallest_crop: int = 16
    _channels_last: dict[str, bool] = field(default_factory=dict)

    can_skip_init = False

    def build(self, config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
        model = self._materialized(config, classes)
        if not self._takes_channels_last(config):
            model.__dict__["channels_last"] = False  # `place` then keeps the weights' layout
            model.register_forward_pre_hook(_contiguous)
        return model

    def check(self, config: ModelConfig) -> None:
        super().check(config)
        try:
            inspect.signature(self.builder).bind(2, **config.options)
        except TypeError as error:
            raise UserError(
                f"model={config.name} is called with the number of classes and model.options.*, "
                f"and that failed: {error}"
            ) from None

    def own_size(self, config: ModelConfig) -> int:
        return self.size or config.size

    def is_built_for_size(self, config: ModelConfig) -> bool:
        return True  # lazy layers take their shapes from the first input

    def _materialized(self, config: ModelConfig, classes: int) -> nn.Module:
        import torch

        self.check(config)
        model = self.builder(classes, **config.options)
        if not isinstance(model, torch.nn.Module):
            raise UserError(f"model={config.name} gave a {type(model).__name__}, not an nn.Module")
        if any(map(torch.nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            with torch.no_grad():
                model.eval()(torch.zeros(2, 3, config.size, config.size))
            model.train()
        return model

    def _takes_channels_last(self, config: ModelConfig) -> bool:
        """That layout is faster, but `x.view(len(x), -1)` and 3-D kernels fail in it."""
        import torch

        from trainer.system.generators import own_random_state

        if repr(config) not in self._channels_last:
            with own_random_state(), torch.no_grad():
                model: Any = self._materialized(config, 2).eval()
                images = torch.zeros(2, config.size, config.size, 3).permute(0, 3, 1, 2)
                try:
                    model.to(memory_format=torch.channels_last)(images)
                    model.train()(images)  # auxiliary heads run only now
                    self._channels_last[repr(config)] = True
                except Exception:  # `check_crop` reports a failure that has another cause
                    self._channels_last[repr(config)] = False
        return self._channels_last[repr(config)]


def _contiguous(model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (inputs[0].contiguous(), *inputs[1:])
