"""BN-Inception: Ioffe and Szegedy 2015, the table in the appendix.

Modules 4c to 4e are as wide as their branches add up to, which is 32 more than that table says.
"""

from functools import partial

from torch import nn

from trainer.config.model import ModelConfig
from trainer.models.branches import Branch, Branches
from trainer.models.layers import POOLS, ConvBlock, GlobalAverage
from trainer.models.network import Network

# A module with no 1x1 branch has stride 2, and passes its pooled input through.
# fmt: off
TABLE = {
    #      1x1  reduce  3x3  reduce  double 3x3  pool      proj
    "3a": ( 64,    64,   64,    64,   96,        "average",  32),
    "3b": ( 64,    64,   96,    64,   96,        "average",  64),
    "3c": (  0,   128,  160,    64,   96,        "max",       0),
    "4a": (224,    64,   96,    96,  128,        "average", 128),
    "4b": (192,    96,  128,    96,  128,        "average", 128),
    "4c": (160,   128,  160,   128,  160,        "average", 128),
    "4d": ( 96,   128,  192,   160,  192,        "average", 128),
    "4e": (  0,   128,  192,   192,  256,        "max",       0),
    "5a": (352,   192,  320,   160,  224,        "average", 128),
    "5b": (352,   192,  320,   192,  224,        "max",     128),
}
# fmt: on


def inceptionv2(config: ModelConfig, classes: int) -> Network:
    block = partial(ConvBlock, config)
    pools = POOLS | {"max": POOLS[config.pool]}
    layers: dict[str, nn.Module | None] = {
        "conv1": block(3, 64, 7, stride=2),
        "pool1": pools["max"](3, 2, ceil=True),
        "reduce2": block(64, 64, 1),
        "conv2": block(64, 192, 3),
        "pool2": pools["max"](3, 2, ceil=True),
    }
    inputs = 192
    for name, (out1, reduce3, out3, reduce, double, pool, projection) in TABLE.items():
        stride = 1 if out1 else 2
        branches: list[Branch] = [
            {"reduce3": block(inputs, reduce3, 1), "conv3": block(reduce3, out3, 3, stride)},
            {
                "reduce_double": block(inputs, reduce, 1),
                "double1": block(reduce, double, 3),
                "double2": block(double, double, 3, stride),
            },
            {"pool": pools[pool](3, stride, 1)},
        ]
        if out1:
            branches[-1]["projection"] = block(inputs, projection, 1)
            branches.insert(0, {"conv1": block(inputs, out1, 1)})
        layers[f"inception{name}"] = Branches(*branches)
        inputs = out1 + out3 + double + (projection or inputs)
    layers["average"] = GlobalAverage()
    layers["dropout"] = nn.Dropout(config.dropout)
    layers["fc"] = nn.Linear(inputs, classes)
    return Network(layers, aux={})
