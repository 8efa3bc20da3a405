"""The first layer's kernels as a picture, as in Figure 3 of the AlexNet paper."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.models.anatomy import first_kernels
from trainer.models.registry import tower_count

COLUMNS = 16
CELL = 64
TOWER_GAP = 16


class Filters(NamedTuple):
    picture: np.ndarray
    # For each tower, the share of its kernels' energy that lies in differences between the three
    # colour channels: 0 for grey kernels, 2/3 for random ones.
    colour_selectivity: list[float]


def first_layer(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Filters:
    return draw_filters(first_kernels(config, tensors), tower_count(config))


def draw_filters(kernels: Tensor, towers: int) -> Filters:
    """`kernels` is [count, 3, height, width], with each tower's together."""
    by_tower = kernels.float().chunk(towers)
    grids = [F.pad(_grid(tower), (0, 0, 0, 0, 0, TOWER_GAP), value=255) for tower in by_tower]
    picture = torch.cat(grids)[:-TOWER_GAP].numpy()
    return Filters(picture, [_selectivity(tower) for tower in by_tower])


def _selectivity(kernels: Tensor) -> float:
    colour = kernels - kernels.mean(1, keepdim=True)
    return float(colour.square().sum() / kernels.square().sum().clamp(min=1e-30))


def _grid(kernels: Tensor) -> Tensor:
    """Each kernel at full contrast, with zero as mid grey."""
    peak = kernels.abs().amax((1, 2, 3), keepdim=True)
    # Weight decay leaves an unused kernel as faint noise, which should stay grey.
    peak = peak.clamp(min=max(1e-30, 0.01 * float(peak.max())))
    zoom = max(1, CELL // kernels.shape[2])
    cells = F.interpolate(127.5 + 127.5 * kernels / peak, scale_factor=zoom)
    cells = F.pad(cells, (1, 1, 1, 1, 0, 0, 0, -len(cells) % COLUMNS), value=255)
    rows = cells.unflatten(0, (-1, COLUMNS)).permute(0, 3, 1, 4, 2)
    return rows.flatten(0, 1).flatten(1, 2).round().byte()
