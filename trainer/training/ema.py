"""An exponential moving average of the weights and of BatchNorm's statistics."""

import torch
from torch import Tensor, nn


class EMA:
    def __init__(self, live: nn.Module, twin: nn.Module, decay: float) -> None:
        """`twin` is a copy of the network, which will hold the average."""
        self.decay = decay
        self.model = twin.eval().requires_grad_(False)
        self._live = _floats(live)
        self._averaged = _floats(self.model)
        self._weight = self._live[0].new_zeros(())

    def set_step(self, step: int) -> None:
        # As in TensorFlow, the decay grows with the step, so the random start is soon forgotten.
        self._weight.fill_(1 - min(self.decay, (1 + step) / (10 + step)))

    @torch.no_grad()
    def update(self) -> None:
        if self._weight.is_cuda:  # lerp with a tensor as its weight is a launch for each tensor
            moves = torch._foreach_sub(self._live, self._averaged)
            torch._foreach_mul_(moves, self._weight)
            torch._foreach_add_(self._averaged, moves)
        else:
            torch._foreach_lerp_(self._averaged, self._live, [self._weight] * len(self._live))


def _floats(model: nn.Module) -> list[Tensor]:
    # Tied weights have several names, and must be averaged once.
    values = model.state_dict(keep_vars=True).values()
    tensors = {id(value): value for value in values if isinstance(value, Tensor)}
    return [value.detach() for value in tensors.values() if value.is_floating_point()]
