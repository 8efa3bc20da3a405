"""Which networks, in which state and at which sizes, the kernels compute rightly."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import nn

from trainer.gpu.fused.stages import continues, groups_in
from trainer.gpu.kernels.folding import COLORS, Folding
from trainer.gpu.kernels.limits import MAX_VALUES, WIDTH_MULTIPLE
from trainer.models.branches import Branches
from trainer.models.layers import (
    ConvBlock,
    GlobalAverage,
    GridPool,
    Pool,
    ResponseNorm,
    Shape,
)
from trainer.models.network import Network


class _Uncovered(Exception):
    pass


def uncovered(model: nn.Module, images: int, crop: int) -> str | None:
    """Why `model`, in its present state, cannot use the kernels for a forward pass of this size."""
    if not isinstance(model, Network):
        return "only AlexNet, GoogLeNet and the Inceptions have kernels"
    try:
        _check_state(model)
        _check_table(model, images, (COLORS, crop, crop))
    except _Uncovered as reason:
        return str(reason)
    return None


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise _Uncovered(reason)


def _check_state(network: Network) -> None:
    _require(network.training, "the network is in eval mode")
    for layer in network.modules():
        if isinstance(layer, ConvBlock | Branches):
            _require(layer.rewrite, "the network runs layer by layer")
        if isinstance(layer, ConvBlock):
            activation = type(layer.activation)
            _require(activation is nn.ReLU, f"the activation is {activation.__name__}, not ReLU")
            _require(layer.conv.weight.dtype == torch.float32, "the weights are not in fp32")
            if layer.bn is not None:
                _check_batch_norm(layer.bn)


def _check_batch_norm(bn: nn.BatchNorm2d) -> None:
    _require(not isinstance(bn, nn.SyncBatchNorm), "BatchNorm is synchronised between devices")
    _require(type(bn) is nn.BatchNorm2d, f"there is no kernel for {type(bn).__name__}")
    _require(bn.training, "BatchNorm is frozen")
    usual = bn.affine and bn.track_running_stats and bn.momentum is not None
    _require(usual, "BatchNorm has no scale or no running average")


def _check_table(network: Network, images: int, shape: Shape) -> None:
    _check_size(images, shape)
    for number, (stage, head) in enumerate(network.stages(continues)):
        if number == 0:
            stage, shape = _check_stem(stage, images, shape)
        if _flattens(stage[0]):
            return
        _check_towers(stage)
        shape = _check_layers(stage, images, shape)
        if head is not None:
            _require(type(head) is nn.Sequential, "an auxiliary head is no nn.Sequential")
            _check_layers(list(head.children()), images, shape, ungrouped=True)


def _check_stem(stage: list[Any], images: int, shape: Shape) -> tuple[list[Any], Shape]:
    """Returns the stage without its padding, and the shape with it."""
    if isinstance(stage[0], nn.ZeroPad2d) and stage[1:]:
        margin = stage[0].padding[1]
        _require(stage[0].padding == (0, margin, 0, margin), "the input has an unusual padding")
        shape = (shape[0], shape[1] + margin, shape[2] + margin)
        stage = stage[1:]
    block = stage[0]
    _require(
        isinstance(block, ConvBlock)
        and block.conv.in_channels == COLORS
        and block.windows[0] == block.windows[1],
        "the first layer is no square convolution of RGB",
    )
    folding = Folding(block.windows[0], *block.output_shape(shape)[1:])
    _check_size(images, (folding.channels, *folding.size))
    return stage, shape


def _flattens(layer: nn.Module) -> bool:
    """From such a layer on, all is left to PyTorch."""
    return isinstance(layer, nn.Flatten | GlobalAverage)


def _check_towers(stage: Sequence[nn.Module]) -> None:
    """A stage either has no towers, or a convolution of all channels starts them for its rest."""
    groups = groups_in(stage)
    towers = max(groups, default=1)
    starts_towers = isinstance(stage[0], ConvBlock) and groups[0] == 1
    whole = towers == 1 or (starts_towers and set(groups[1:]) == {towers})
    _require(whole, "the layers' groups do not form towers")
    for layer in stage:
        if isinstance(layer, ConvBlock):
            _check_width(layer.conv.out_channels / towers)


def _check_layers(
    layers: Sequence[nn.Module], images: int, shape: Shape, ungrouped: bool = False
) -> Shape:
    """Returns the shape after them."""
    _require(not ungrouped or set(groups_in(layers)) <= {1}, "a branch has grouped layers")
    for layer in layers:
        if _flattens(layer):
            break
        if not isinstance(layer, ConvBlock | Pool | ResponseNorm | GridPool | Branches):
            raise _Uncovered(f"there is no kernel for {type(layer).__name__.lstrip('_')}")
        if isinstance(layer, Branches):
            _check_branches(layer, images, shape)
        if isinstance(layer, Pool):
            _check_passes(layer, images, shape)
        shape = layer.output_shape(shape)
        _check_width(shape[0])
        _check_size(images, shape)
        if isinstance(layer, ConvBlock) and layer.bn is not None:
            _require(images * prod(shape[1:]) > 1, "a BatchNorm gets one value for each channel")
    return shape


def _check_branches(module: Branches, images: int, shape: Shape) -> None:
    for layer in module.children():
        known = isinstance(layer, ConvBlock | Pool)
        _require(known, f"there is no kernel for {type(layer).__name__} in a branch")
    if module.merged:
        merged_width = sum(block.conv.out_channels for block in module.merged_blocks())
        _check_size(images, (merged_width, *shape[1:]))
    for path, fork in module.branches():
        end = _check_layers(path, images, shape, ungrouped=True)
        for layer in fork:
            _check_layers([layer], images, end, ungrouped=True)


def _check_passes(pool: Pool, images: int, shape: Shape) -> None:
    for pooling in pool.passes:
        shape = (shape[0], *pooling.output_size(shape[1:]))
        _check_size(images, shape)


def _check_width(channels: float) -> None:
    reason = f"a layer has {channels:g} channels, which is no multiple of {WIDTH_MULTIPLE}"
    _require(channels % WIDTH_MULTIPLE == 0, reason)


def _check_size(images: int, shape: Shape) -> None:
    _require(images > 0 and min(shape) > 0, "a layer's output is empty")
    _require(images * prod(shape) < MAX_VALUES, "a layer's output has 2**31 values or more")
