"""AlexNet's two-GPU split: what crosses between the towers, and how weights are divided.

A tower holds its own output channels of every layer. The last layer is divided by its inputs
instead, so that the towers only add up their logits; its bias is held by both.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from trainer.parallel.mesh import Mesh

SPLIT_BY_INPUT, HELD_BY_BOTH = "fc8.weight", "fc8.bias"


def _from_both(mine: Tensor, mesh: Mesh) -> list[Tensor]:
    mine = mine.contiguous()
    both = [torch.empty_like(mine) for _ in range(mesh.towers)]
    dist.all_gather(both, mine, mesh.tower_group)
    return both


class _Gather(torch.autograd.Function):
    """Channels are last here, so that channels_last activations travel without a copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mesh: Mesh) -> Tensor:
        ctx.mesh = mesh
        return torch.cat(_from_both(x, mesh), -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        mine, other = ctx.mesh.tower, 1 - ctx.mesh.tower
        halves = grad.chunk(2, -1)
        return halves[mine] + _from_both(halves[other], ctx.mesh)[other], None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mesh: Mesh) -> Tensor:
        first, second = _from_both(x, mesh)
        return first + second

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None  # both towers compute the same loss; a sum would double every gradient


class _Exchange(nn.Module):
    def __init__(self, mesh: Mesh) -> None:
        super().__init__()
        self.mesh = mesh

    def forward(self, x: Tensor) -> Tensor:
        return _Gather.apply(x.movedim(1, -1), self.mesh).movedim(-1, 1)


class _Output(nn.Linear):
    def __init__(self, inputs: int, classes: int, mesh: Mesh) -> None:
        super().__init__(inputs, classes)
        self.mesh = mesh

    def forward(self, input: Tensor) -> Tensor:
        return _Sum.apply(F.linear(input, self.weight), self.mesh) + self.bias


class OneTower:
    """The placement that `alexnet()` takes under the split."""

    held = 1

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh

    def exchange(self) -> nn.Module:
        return _Exchange(self.mesh)

    def output(self, inputs: int, classes: int) -> nn.Linear:
        return _Output(inputs, classes, self.mesh)


def _split_axis(name: str, value: Any, mesh: Mesh) -> int | None:
    if mesh.towers == 1 or name == HELD_BY_BOTH or getattr(value, "ndim", 0) == 0:
        return None
    return 1 if name == SPLIT_BY_INPUT else 0


def own_part(whole: Mapping[str, Tensor], mesh: Mesh) -> dict[str, Tensor]:
    """This rank's share of tensors that are named as the model's are."""
    axes = {name: _split_axis(name, value, mesh) for name, value in whole.items()}
    return {
        name: whole[name] if axis is None else whole[name].chunk(2, axis)[mesh.tower]
        for name, axis in axes.items()
    }


def reassembled(part: Mapping[str, Any], mesh: Mesh) -> dict[str, Any]:
    """The inverse of `own_part`, as a copy on the CPU. Both towers must call it."""
    whole = {}
    for name, value in part.items():
        axis = _split_axis(name, value, mesh)
        if axis is not None:
            whole[name] = torch.cat(_from_both(value.detach().cpu(), mesh), axis)
        elif isinstance(value, Tensor):
            whole[name] = value.detach().to("cpu", copy=True)
        else:  # a user's optimizer may count its steps in a plain number
            whole[name] = value
    return whole


def gradient_norm(model: nn.Module, mesh: Mesh) -> Tensor:
    """Of the whole network, and bit-equal on both towers."""
    gradients = [
        parameter.grad
        for name, parameter in model.named_parameters()
        if parameter.grad is not None and not (name == HELD_BY_BOTH and mesh.tower)
    ]
    norm = nn.utils.get_total_norm(gradients)
    return norm if mesh.towers == 1 else torch.hypot(*_from_both(norm[None], mesh))[0]
