"""An exponential running average of the weights and BatchNorm statistics."""

import torch
from torch import Tensor, nn


class EMA:
    def __init__(self, live: nn.Module, twin: nn.Module, decay: float) -> None:
        """`twin` is a copy of the network, which will hold the average."""
        self.decay, self.model = decay, twin.eval().requires_grad_(False)
        self._live, self._averaged = _floats(live), _floats(self.model)

    @torch.no_grad()
    def update(self, step: int) -> None:
        # As in TensorFlow, the decay grows with the step, so the random start is soon forgotten.
        decay = min(self.decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(self._averaged, self._live, 1 - decay)


def _floats(model: nn.Module) -> list[Tensor]:
    return [each for each in model.state_dict().values() if each.is_floating_point()]
