"""How a network's table is cut into the runs of layers that the kernels compute as a whole."""

from collections.abc import Sequence

from torch import nn

from trainer.models.layers import ConvBlock, Pool, ResponseNorm


def continues(last: nn.Module, layer: nn.Module) -> bool:
    """Whether `layer` belongs to the stage that ends with `last`."""
    if isinstance(last, nn.ZeroPad2d):  # folding the pixels pads them too
        return isinstance(layer, ConvBlock)
    # The kernels take all that follows a convolution, up to the next that reads every channel.
    in_towers = isinstance(layer, ConvBlock) and layer.groups > 1
    follows_convolution = isinstance(last, ConvBlock | ResponseNorm | Pool)
    return follows_convolution and (in_towers or isinstance(layer, ResponseNorm | Pool))


def groups_in(layers: Sequence[nn.Module]) -> list[int]:
    """For each layer that mixes channels, how many towers it keeps apart."""
    return [layer.groups for layer in layers if isinstance(layer, ConvBlock | ResponseNorm)]
