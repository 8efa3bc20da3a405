"""GoogLeNet: Szegedy et al. 2014, Table 1, Figure 2 and section 5."""

from collections import OrderedDict
from functools import partial

from torch import nn

from trainer.config.model import ModelConfig
from trainer.models.branches import Branch, Branches
from trainer.models.layers import POOLS, ConvBlock, GlobalAverage, GridPool, ResponseNorm, dense
from trainer.models.network import AuxHead, Network

# fmt: off
TABLE = {
    #      1x1  reduce  3x3  reduce  5x5  pool proj
    "3a": ( 64,    96,  128,    16,   32,   32),
    "3b": (128,   128,  192,    32,   96,   64),
    "4a": (192,    96,  208,    16,   48,   64),
    "4b": (160,   112,  224,    24,   64,   64),
    "4c": (128,   128,  256,    24,   64,   64),
    "4d": (112,   144,  288,    32,   64,   64),
    "4e": (256,   160,  320,    32,  128,  128),
    "5a": (256,   160,  320,    32,  128,  128),
    "5b": (384,   192,  384,    48,  128,  128),
}
# fmt: on
POOL_AFTER = {"3b": "pool3", "4e": "pool4"}
AUX_AFTER = {"4a": "aux1", "4d": "aux2"}
AUX_DROPOUT = 0.7


class Inception(Branches):
    """Figure 2b; without `config.bottleneck`, the naive module of Figure 2a."""

    def __init__(
        self,
        inputs: int,
        out1: int,
        reduce3: int,
        out3: int,
        reduce5: int,
        out5: int,
        pool_projection: int,
        config: ModelConfig | None = None,
    ) -> None:
        config = config or ModelConfig("googlenet")
        block = partial(ConvBlock, config)
        narrow = config.bottleneck

        def bottleneck(name: str, outputs: int) -> Branch:
            return {name: block(inputs, outputs, 1)} if narrow else {}

        super().__init__(
            {"conv1": block(inputs, out1, 1)},
            {
                **bottleneck("reduce3", reduce3),
                "conv3": block(reduce3 if narrow else inputs, out3, 3),
            },
            {
                **bottleneck("reduce5", reduce5),
                "conv5": block(reduce5 if narrow else inputs, out5, 5),
            },
            {"pool": POOLS[config.pool](3, 1, 1), **bottleneck("projection", pool_projection)},
        )
        self.outputs = out1 + out3 + out5 + (pool_projection if narrow else inputs)


def googlenet(config: ModelConfig, classes: int, with_aux: bool) -> Network:
    def norm() -> nn.Module | None:
        return ResponseNorm(config.lrn_alpha, k=1) if config.norm == "lrn" else None

    def pool() -> nn.Module:
        return POOLS[config.pool](3 if config.pool_overlap else 2, 2, ceil=True)

    layers: dict[str, nn.Module | None] = {
        "conv1": ConvBlock(config, 3, 64, 7, stride=2),
        "pool1": pool(),
        "norm1": norm(),
        "reduce2": ConvBlock(config, 64, 64, 1),
        "conv2": ConvBlock(config, 64, 192, 3),
        "norm2": norm(),
        "pool2": pool(),
    }
    channels = 192
    aux = {}
    for name, widths in TABLE.items():
        module = Inception(channels, *widths, config)
        layers[f"inception{name}"] = module
        channels = module.outputs
        if name in POOL_AFTER:
            layers[POOL_AFTER[name]] = pool()
        if name in AUX_AFTER and with_aux:
            aux[f"inception{name}"] = AuxHead(AUX_AFTER[name], _aux_head(config, channels, classes))
    layers["average"] = GlobalAverage()
    layers["dropout"] = nn.Dropout(config.dropout)
    layers["fc"] = nn.Linear(channels, classes)
    network = Network(layers, aux)
    if config.init == "caffe":
        _initialize_as_caffe(network)
    return network


def _aux_head(config: ModelConfig, inputs: int, classes: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            pool=GridPool(14, kernel=5, stride=3),
            conv=ConvBlock(config, inputs, 128, 1),
            flatten=nn.Flatten(),
            hidden=dense(config, 128 * 4 * 4, 1024, AUX_DROPOUT if config.dropout else 0),
            fc=nn.Linear(1024, classes),
        )
    )


def _initialize_as_caffe(network: Network) -> None:
    """Caffe's "xavier", with hidden biases of 0.2. It suits inputs on the 0-255 scale."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
            if layer.bias is not None:
                nn.init.constant_(layer.bias, 0 if name.endswith("fc") else 0.2)
