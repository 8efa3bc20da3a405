"""AlexNet: Krizhevsky, Sutskever and Hinton 2012, Figure 2 and section 3.5."""

from typing import Protocol

from torch import nn

from trainer.config.model import ModelConfig
from trainer.models.layers import POOLS, ConvBlock, GridPool, ResponseNorm, dense
from trainer.models.network import Network

TOWERS = 2


class Placement(Protocol):
    """How many towers this process holds, and the layers that join them to the rest."""

    held: int

    def exchange(self) -> nn.Module | None: ...

    def output(self, inputs: int, classes: int) -> nn.Linear: ...


class BothTowers:
    held = TOWERS

    def exchange(self) -> None:
        return None

    def output(self, inputs: int, classes: int) -> nn.Linear:
        return nn.Linear(inputs, classes)


def alexnet(config: ModelConfig, classes: int, placement: Placement | None = None) -> Network:
    placement = placement or BothTowers()
    held = placement.held
    # The paper's one-GPU net halves conv1 to conv4 only (its footnote 2).
    halved = config.towers == "one"
    early = 1 if halved else held
    both = 1 if halved else TOWERS
    # A layer that reads only its own tower is grouped.
    groups = held if config.towers == "two" else 1

    def norm() -> nn.Module | None:
        return ResponseNorm(config.lrn_alpha, k=2, groups=groups) if config.norm == "lrn" else None

    def pool() -> nn.Module:
        return POOLS[config.pool](3 if config.pool_overlap else 2, 2)

    network = Network(
        {
            # The authors' code rounded conv1's output up to 55, which amounts to this.
            "pad": nn.ZeroPad2d((0, 3, 0, 3)),
            "conv1": ConvBlock(config, 3, 48 * early, 11, stride=4, pad=False),
            "norm1": norm(),
            "pool1": pool(),
            "conv2": ConvBlock(config, 48 * early, 128 * early, 5, groups=groups),
            "norm2": norm(),
            "pool2": pool(),
            "exchange3": placement.exchange(),
            "conv3": ConvBlock(config, 128 * both, 192 * early, 3),
            "conv4": ConvBlock(config, 192 * early, 192 * early, 3, groups=groups),
            "conv5": ConvBlock(config, 192 * early, 128 * held, 3, groups=groups),
            "pool5": pool(),
            "grid": GridPool(6),
            "flatten": nn.Flatten(),
            "exchange6": placement.exchange(),
            "fc6": dense(config, 128 * TOWERS * 6 * 6, 2048 * held, config.dropout),
            "exchange7": placement.exchange(),
            "fc7": dense(config, 2048 * TOWERS, 2048 * held, config.dropout),
            "fc8": placement.output(2048 * held, classes),
        },
        aux={},
    )
    if config.init in ("authors", "text"):
        _initialize_as_in_2012(network, authors=config.init == "authors")
    return network


def _initialize_as_in_2012(network: Network, authors: bool) -> None:
    """Section 5. The run behind the paper's scores drew conv3 to conv5 three times as wide."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            name = name.split(".")[0]
            wide = authors and name in ("conv3", "conv4", "conv5")
            nn.init.normal_(layer.weight, std=0.03 if wide else 0.01)
            if layer.bias is not None:
                starts_active = name in ("conv2", "conv4", "conv5", "fc6", "fc7")
                nn.init.constant_(layer.bias, 1 if starts_active else 0)
