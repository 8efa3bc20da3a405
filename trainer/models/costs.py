"""Each layer's output shape, parameters and multiply-adds, counted by running the network."""

from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from trainer.models.layers import ConvBlock, GridPool, ResponseNorm

_CPU_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


class Layer(TypedDict):
    name: str
    type: str
    shape: list[int]
    parameters: int
    multiply_adds: int


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def layer_costs(model: nn.Module, shape: tuple[int, ...]) -> tuple[list[Layer], int]:
    """A model's layers, and all its multiply-adds, for one input of `shape`."""
    counter = FlopCounterMode(display=False, custom_mapping={_CPU_ATTENTION: _attention_flops})
    layers: list[Layer] = []
    names = dict(_leaves(model, ""))
    before: list[int] = []
    uncounted: list[int] = []

    def leave(module: nn.Module, inputs: Any, output: Any) -> None:
        while isinstance(output, tuple | list) and output:
            output = output[0]
        cost = (counter.get_total_flops() - before.pop()) // 2
        if isinstance(module, ResponseNorm | GridPool):  # sums, which we write as matrix products
            uncounted.append(cost)
            cost = 0
        layers.append(
            Layer(
                name=names[module],
                type=_describe(module),
                shape=list(output.shape[1:]) if isinstance(output, Tensor) else [],
                parameters=count_parameters(module),
                multiply_adds=cost,
            )
        )

    for module in names:
        module.register_forward_pre_hook(lambda *_: before.append(counter.get_total_flops()))
        module.register_forward_hook(leave)
    image = torch.zeros(1, *shape, device=next(model.parameters()).device)
    with counter:
        model.eval()(image)
    return layers, counter.get_total_flops() // 2 - sum(uncounted)


def _attention_flops(
    query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any
) -> int:
    """PyTorch's counter knows the attention kernels of GPUs only."""
    return 2 * query[:-1].numel() * key[-2] * (query[-1] + value[-1])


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
