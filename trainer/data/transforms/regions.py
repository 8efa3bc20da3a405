"""Augmentations that move or replace pixels: quarter turns, random erasing, mixup and CutMix.

Each has a `draw_` function for the host, which knows nothing of the crop's size, and a batched
function of square [N, side, side, 3] pixels and those values.
"""

import numpy as np
import torch
from torch import Tensor

from trainer.data.transforms.targets import Targets

# torchvision's RandomErasing: the share of the image that is erased, and its height over its width.
ERASED_AREA = (0.02, 0.33)
ERASED_ASPECT = (0.3, 3.3)
ERASE_ATTEMPTS = 10


def draw_turns(random: np.random.Generator, count: int) -> np.ndarray:
    return random.integers(8, size=(count, 1))


def turn(pixels: Tensor, values: Tensor) -> Tensor:
    """Values 0 to 3 are quarter turns to the left, and 4 to 7 those of the mirror image."""
    side = pixels.shape[1]
    positions = torch.arange(side * side, device=pixels.device).view(side, side)
    sides = (positions, positions.flip(1))
    sources = torch.stack([start.rot90(turns) for start in sides for turns in range(4)])
    chosen = sources.view(8, -1, 1).index_select(0, values[:, 0].long())
    return pixels.flatten(1, 2).gather(1, chosen.expand(-1, -1, 3)).view_as(pixels)


def draw_erasing(probability: float, random: np.random.Generator, count: int) -> np.ndarray:
    """Height and width as shares of the side, then where the box lies in the room that is left."""
    area = random.uniform(*ERASED_AREA, (count, ERASE_ATTEMPTS))
    lowest, highest = np.log(ERASED_ASPECT)
    aspect = np.exp(random.uniform(lowest, highest, (count, ERASE_ATTEMPTS)))
    sizes = np.sqrt(np.stack([area * aspect, area / aspect], axis=2))
    first_that_fits = (sizes < 1).all(2).argmax(1)
    size = sizes[np.arange(count), first_that_fits]
    place = random.random((count, 2), np.float32)
    is_erased = random.random((count, 1)) < probability
    return np.hstack([size * is_erased, place])


def erase(pixels: Tensor, values: Tensor, fill: Tensor) -> Tensor:
    side = pixels.shape[1]
    size = (values[:, :2] * side).round_()
    start = (values[:, 2:] * (side - size + 1)).floor_()
    fill = fill if pixels.is_floating_point() else fill.round().byte()
    return _paste(pixels, fill, start, start + size)


def draw_mixup(alpha: float, random: np.random.Generator, count: int) -> np.ndarray:
    """The share that an image takes from its partner."""
    return random.beta(alpha, alpha, (count, 1))


def draw_cutmix(alpha: float, random: np.random.Generator, count: int) -> np.ndarray:
    """Half the box's side and the row and column of its centre, as shares of the image's side."""
    half = np.sqrt(random.beta(alpha, alpha, (count, 1))) / 2
    return np.hstack([half, random.random((count, 2), np.float32)])


def mix(
    pixels: Tensor, labels: Tensor, mixup: Tensor | None, cutmix: Tensor | None
) -> tuple[Tensor, Targets]:
    """Mixes each image with its partner. Where both are given, one is zero for each image.

    Rows pair up as 0 with 1, 2 with 3 and so on. The batch is shuffled already, and these pairs
    stay the same however many ranks have an even share of it. An odd row out is left unmixed.
    """
    count, side = pixels.shape[:2]
    rows = (torch.arange(count, device=pixels.device) ^ 1).clamp_(max=count - 1)
    partners = labels.index_select(0, rows)
    theirs = pixels.index_select(0, rows)
    are_readable = (torch.minimum(labels, partners) >= 0)[:, None]
    share = torch.ones(count, device=pixels.device)
    if cutmix is not None:
        half = (cutmix[:, :1] * are_readable * side).floor_()
        centre = (cutmix[:, 1:] * side).floor_()
        start = (centre - half).clamp_(min=0)
        end = (centre + half).clamp_(max=side)
        pixels = _paste(pixels, theirs, start, end)
        height, width = (end - start).unbind(1)
        share -= height * width / side**2
    if mixup is not None:
        taken = (mixup * are_readable)[:, :, None, None]
        pixels = (pixels * (1 - taken)).addcmul_(theirs, taken)
        share -= taken.flatten()
    return pixels, Targets(labels, partners, share)


def _paste(pixels: Tensor, source: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Takes each image's box from `source`. Corners are (row, column)."""
    positions = torch.arange(pixels.shape[1], device=pixels.device)
    rows, columns = ((positions >= start[..., None]) & (positions < end[..., None])).unbind(1)
    inside = rows[:, :, None, None] & columns[:, None, :, None]
    return torch.where(inside, source, pixels)
