"""Inception-v3 as Google released it (Szegedy et al. 2015), under torchvision's layer names."""

from collections import OrderedDict
from functools import partial

from torch import nn

from trainer.config.model import ModelConfig
from trainer.models.branches import Branch, Branches
from trainer.models.layers import POOLS, AveragePool, ConvBlock, GlobalAverage, GridPool
from trainer.models.network import AuxHead, Network

ROW = (1, 7)
COLUMN = (7, 1)


def inceptionv3(config: ModelConfig, classes: int, with_aux: bool) -> Network:
    block = partial(ConvBlock, config)
    pool = partial(POOLS[config.pool], 3, 2)
    layers: dict[str, nn.Module | None] = {
        "Conv2d_1a_3x3": block(3, 32, 3, stride=2, pad=False),
        "Conv2d_2a_3x3": block(32, 32, 3, pad=False),
        "Conv2d_2b_3x3": block(32, 64, 3),
        "maxpool1": pool(),
        "Conv2d_3b_1x1": block(64, 80, 1),
        "Conv2d_4a_3x3": block(80, 192, 3, pad=False),
        "maxpool2": pool(),
        "Mixed_5b": _grid35(config, 192, projection=32),
        "Mixed_5c": _grid35(config, 256, projection=64),
        "Mixed_5d": _grid35(config, 288, projection=64),
        "Mixed_6a": _reduce35(config),
        "Mixed_6b": _grid17(config, width=128),
        "Mixed_6c": _grid17(config, width=160),
        "Mixed_6d": _grid17(config, width=160),
        "Mixed_6e": _grid17(config, width=192),
        "Mixed_7a": _reduce17(config),
        "Mixed_7b": _grid8(config, 1280),
        "Mixed_7c": _grid8(config, 2048),
        "average": GlobalAverage(),
        "dropout": nn.Dropout(config.dropout),
        "fc": nn.Linear(2048, classes),
    }
    aux = {"Mixed_6e": AuxHead("AuxLogits", _aux_head(config, classes))} if with_aux else {}
    return Network(layers, aux)


def _chain(
    config: ModelConfig, name: str, inputs: int, *steps: tuple[int | tuple[int, int], int]
) -> Branch:
    """Blocks `name_1`, `name_2`, ... from (kernel, outputs). Unfactorised, a pair is one 7x7."""
    branch: Branch = {}
    opens_pair = False
    for number, (kernel, outputs) in enumerate(steps, 1):
        if not config.factorize and kernel in (ROW, COLUMN):
            kernel = 7
            opens_pair = not opens_pair
        if not opens_pair:
            branch[f"{name}_{number}"] = ConvBlock(config, inputs, outputs, kernel)
            inputs = outputs
    return branch


def _halve(config: ModelConfig, inputs: int, outputs: int) -> ConvBlock:
    return ConvBlock(config, inputs, outputs, 3, stride=2, pad=False)


def _pooled(config: ModelConfig, inputs: int, outputs: int) -> Branch:
    return {"pool": AveragePool(3, 1, 1), "branch_pool": ConvBlock(config, inputs, outputs, 1)}


def _grid35(config: ModelConfig, inputs: int, projection: int) -> Branches:
    return Branches(
        {"branch1x1": ConvBlock(config, inputs, 64, 1)},
        _chain(config, "branch5x5", inputs, (1, 48), (5, 64)),
        _chain(config, "branch3x3dbl", inputs, (1, 64), (3, 96), (3, 96)),
        _pooled(config, inputs, projection),
    )


def _reduce35(config: ModelConfig) -> Branches:
    double = _chain(config, "branch3x3dbl", 288, (1, 64), (3, 96))
    return Branches(
        {"branch3x3": _halve(config, 288, 384)},
        {**double, "branch3x3dbl_3": _halve(config, 96, 96)},
        {"pool": POOLS[config.pool](3, 2)},
    )


def _grid17(config: ModelConfig, width: int) -> Branches:
    """Figure 6, with n = 7."""
    double = (1, width), (COLUMN, width), (ROW, width), (COLUMN, width), (ROW, 192)
    return Branches(
        {"branch1x1": ConvBlock(config, 768, 192, 1)},
        _chain(config, "branch7x7", 768, (1, width), (ROW, width), (COLUMN, 192)),
        _chain(config, "branch7x7dbl", 768, *double),
        _pooled(config, 768, 192),
    )


def _reduce17(config: ModelConfig) -> Branches:
    wide = _chain(config, "branch7x7x3", 768, (1, 192), (ROW, 192), (COLUMN, 192))
    return Branches(
        {"branch3x3_1": ConvBlock(config, 768, 192, 1), "branch3x3_2": _halve(config, 192, 320)},
        {**wide, "branch7x7x3_4": _halve(config, 192, 192)},
        {"pool": POOLS[config.pool](3, 2)},
    )


def _grid8(config: ModelConfig, inputs: int) -> Branches:
    """Figure 7."""

    def side_by_side(name: str) -> Branch:
        row, column = (ConvBlock(config, 384, 384, kernel) for kernel in ((1, 3), (3, 1)))
        return {"fork": {f"{name}a": row, f"{name}b": column}}

    return Branches(
        {"branch1x1": ConvBlock(config, inputs, 320, 1)},
        _chain(config, "branch3x3", inputs, (1, 384)) | side_by_side("branch3x3_2"),
        _chain(config, "branch3x3dbl", inputs, (1, 448), (3, 384)) | side_by_side("branch3x3dbl_3"),
        _pooled(config, inputs, 192),
    )


def _aux_head(config: ModelConfig, classes: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            pool=GridPool(17, kernel=5, stride=3),
            conv0=ConvBlock(config, 768, 128, 1),
            conv1=ConvBlock(config, 128, 768, 5, pad=False),
            flatten=nn.Flatten(),
            fc=nn.Linear(768, classes),
        )
    )
