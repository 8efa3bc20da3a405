"""Where a network's head and first layer are, whatever it calls them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config.model import ModelConfig
from trainer.models.build import meta_model, trial
from trainer.models.registry import MODELS
from trainer.system.errors import UserError


def class_axes(config: ModelConfig, with_aux: bool = False) -> dict[str, int]:
    """The tensors whose shapes depend on the number of classes, and the axis that does."""
    two, three = (meta_model(config, classes, with_aux).state_dict() for classes in (2, 3))
    return {
        name: axis
        for name, tensor in two.items()
        if isinstance(tensor, Tensor) and name in three
        for axis, length in enumerate(tensor.shape)
        if length != three[name].shape[axis]
    }


def blank_head(config: ModelConfig, classes: int, with_aux: bool = False) -> dict[str, Tensor]:
    """Zeros for the tensors that depend on the classes."""
    state = meta_model(config, classes, with_aux).state_dict()
    return {
        name: torch.zeros_like(state[name], device="cpu") for name in class_axes(config, with_aux)
    }


def head_parameters(config: ModelConfig, model: nn.Module) -> list[nn.Parameter]:
    """What `freeze=true` trains: the parameters of `model` that depend on the classes."""
    names = class_axes(config)
    parameters = [value for name, value in model.named_parameters() if name in names]
    if not parameters:
        raise UserError(f"no layer of {config.name} depends on the classes, so it has no head")
    return parameters


def feature_layer(config: ModelConfig) -> str:
    """The name of the submodule that turns the last hidden layer into the main logits."""
    if known := MODELS[config.name].head(config):
        return known
    model = meta_model(config, 2, with_aux=False).eval()
    state = model.state_dict()
    matrices = [name for name in class_axes(config) if state[name].ndim > 1]
    entered: list[str] = []

    def enter(name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs:
            entered.append(name)

    for name, layer in model.named_modules():
        if any(matrix.startswith(f"{name}.") for matrix in matrices):
            layer.register_forward_pre_hook(partial(enter, name))
    trial(config, model, config.size)
    if not entered:
        raise UserError(
            f"{config.name} has no features to read",
            "make its last layer a submodule, such as an nn.Linear",
        )
    return entered[-1]


def first_kernels(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Tensor:
    """The weight of the convolution that reads the image: [kernels, 3, height, width]."""
    layer = MODELS[config.name].first_layer(config)
    # A safetensors file is sorted by name, so the network gives the order.
    names = [f"{layer}.weight"] if layer else meta_model(config, 2, with_aux=False).state_dict()
    for weight in (tensors[name] for name in names if name in tensors and name.endswith("weight")):
        if weight.ndim == 4 and weight.shape[1] == 3:
            return weight
    raise UserError(f"{config.arch or config.name} has no first convolution to draw")
