"""The networks and images that the kernels are tested on. Nothing here needs Triton or a GPU."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from tests.runs import settings
from trainer.config.model import ModelConfig
from trainer.data.transforms.raw_images import RawImages
from trainer.models.branches import Branches
from trainer.models.build import build_model
from trainer.models.layers import (
    POOLS,
    AveragePool,
    ConvBlock,
    GlobalAverage,
    GridPool,
    ResponseNorm,
)
from trainer.models.network import AuxHead, Network

NETWORKS = "alexnet", "googlenet", "inceptionv2", "inceptionv3"
RECIPES = sorted(path.stem for path in (Path(__file__).parents[2] / "conf/recipe").glob("*.yaml"))


def distinct_networks():
    """Every network under every recipe, but for those that differ only in values that they draw."""
    found = {}
    for name in NETWORKS:
        for recipe in reversed(RECIPES):
            words = f"model={name} recipe={recipe}"
            config = replace(settings(*words.split()).model, init="he", dropout=0)
            found.setdefault(repr(config), words)
    return list(found.values())


def unsettle(model):
    """Gives a fifth of BatchNorm's scales a negative sign, and leaves no bias at zero."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
        if name.endswith("bn.weight"):
            parameter.data *= torch.where(torch.rand_like(parameter) < 0.2, -1, 1)
    return model.to(memory_format=torch.channels_last)


def paper_network(words):
    torch.manual_seed(0)
    config = settings(*words.split(), "model.dropout=0").model
    return unsettle(build_model(config, 5, with_aux=True))


def raw_images(count, height, width=None, device="cuda"):
    pixels = torch.randint(256, (count, height, width or height, 3), dtype=torch.uint8)
    mean = torch.tensor([123.0, 116.0, 103.0])
    std = torch.tensor([58.0, 57.0, 60.0])
    return RawImages(pixels.to(device), mean.to(device), std.to(device))


def miniature(width=16, **settings):
    """A small network with every kind of stage. Its auxiliary head was made for 19 pixels."""
    torch.manual_seed(0)
    config = ModelConfig("miniature", **settings)
    pool = POOLS[config.pool]

    def block(*arguments, **options):
        return ConvBlock(config, *arguments, **options)

    def norm(groups):
        return ResponseNorm(0.05, k=2, groups=groups) if config.norm == "lrn" else None

    layers = {
        "conv1": block(3, width, 5, stride=2),
        "norm1": norm(2),
        "pool1": pool(3, 2, ceil=True),
        "norm2": norm(2),
        "conv2": block(width, 48, 3, groups=2),
        "mixed": Branches(
            {"point": block(48, 8, 1)},
            {
                "reduce": block(48, 8, 1),
                "fork": {"row": block(8, 8, (1, 3)), "column": block(8, 8, (3, 1))},
            },
            {"average": AveragePool(3, 1, 1), "averaged": block(48, 8, 1)},
            {"pool": pool(3, 1, 1), "pooled": block(48, 8, 1)},
        ),
        "halved": Branches({"conv": block(40, 8, 3, stride=2)}, {"pool": pool(3, 2, 1)}),
        "average": GlobalAverage(),
        "fc": nn.Linear(48, 5),
    }
    head = nn.Sequential(GridPool(5, 3, 2), block(40, 8, 1), nn.Flatten(), nn.Linear(32, 5))
    return unsettle(Network(layers, {"mixed": AuxHead("aux", head)}))


def freeze(model, parts):
    """Freezes each parameter whose name holds one of `parts`."""
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not any(part in name for part in parts))
    return model
