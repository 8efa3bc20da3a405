"""Each layer's output shape, parameters and multiply-adds, counted by running the network."""

from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from trainer.models.layers import ConvBlock, GridPool, ResponseNorm


class Layer(TypedDict):
    name: str
    type: str
    shape: list[int]
    parameters: int
    multiply_adds: int


def count_parameters(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def layer_costs(model: nn.Module, shape: tuple[int, ...]) -> tuple[list[Layer], int]:
    """For one input of `shape` to a model on the meta device: its layers, and all multiply-adds."""
    counter, layers = FlopCounterMode(display=False), list[Layer]()
    names = dict(_leaves(model, ""))
    before: list[int] = []
    uncounted: list[int] = []

    def leave(module: nn.Module, inputs: Any, output: Any) -> None:
        output = output if isinstance(output, Tensor) else output[0]
        cost = (counter.get_total_flops() - before.pop()) // 2
        if isinstance(module, ResponseNorm | GridPool):  # sums, which we write as matrix products
            uncounted.append(cost)
            cost = 0
        layers.append(
            Layer(
                name=names[module],
                type=_describe(module),
                shape=list(output.shape[1:]),
                parameters=count_parameters(module),
                multiply_adds=cost,
            )
        )

    for module in names:
        module.register_forward_pre_hook(lambda *_: before.append(counter.get_total_flops()))
        module.register_forward_hook(leave)
    with counter:
        model.eval()(torch.empty(1, *shape, device="meta"))
    return layers, counter.get_total_flops() // 2 - sum(uncounted)


def _leaves(module: nn.Module, name: str) -> list[tuple[nn.Module, str]]:
    children = list(module.named_children())
    if not children or isinstance(module, ConvBlock | nn.MultiheadAttention):
        return [(module, name)]
    return [leaf for own, child in children for leaf in _leaves(child, f"{name}.{own}".lstrip("."))]


def _describe(module: nn.Module) -> str:
    conv = module.conv if isinstance(module, ConvBlock) else module
    if isinstance(conv, nn.Conv2d):
        return f"conv {conv.kernel_size[0]}x{conv.kernel_size[1]}/{conv.stride[0]}"
    return type(module).__name__
