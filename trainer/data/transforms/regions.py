"""Augmentations that move or replace pixels: quarter turns, random erasing, mixup and CutMix.

The host draws values that hold at any crop size. The device turns them into `Edits`, and applies
those to square [N, side, side, 3] pixels, here or in the one pass of region_kernel.py.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.transforms.targets import Targets

# torchvision's RandomErasing: the share of the image that is erased, and its height over its width.
ERASED_AREA = (0.02, 0.33)
ERASED_ASPECT = (0.3, 3.3)
ERASE_ATTEMPTS = 10


class Edits(NamedTuple):
    """What is done to each image, in this order. A box is its top, left, bottom and right."""

    turns: Tensor | None = None  # [N, 1]: 0 to 3 quarter turns to the left, plus 4 to mirror first
    erased: Tensor | None = None  # [N, 4]
    pasted: Tensor | None = None  # [N, 4]: the box that is taken from the partner
    blended: Tensor | None = None  # [N, 1]: the share that is taken from the partner


def draw_turns(random: np.random.Generator, count: int) -> np.ndarray:
    return random.integers(8, size=(count, 1))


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


def draw_mixup(alpha: float, random: np.random.Generator, count: int) -> np.ndarray:
    """The share that an image takes from its partner."""
    return random.beta(alpha, alpha, (count, 1))


def draw_cutmix(alpha: float, random: np.random.Generator, count: int) -> np.ndarray:
    """Half the box's side and the row and column of its centre, as shares of the image's side."""
    half = np.sqrt(random.beta(alpha, alpha, (count, 1))) / 2
    return np.hstack([half, random.random((count, 2), np.float32)])


def erased_boxes(values: Tensor, side: int) -> Tensor:
    size = (values[:, :2] * side).round_()
    start = (values[:, 2:] * (side - size + 1)).floor_()
    return torch.cat([start, start + size], 1)


def plan_mixing(
    targets: Targets, side: int, mixup: Tensor | None, cutmix: Tensor | None
) -> tuple[Edits, Targets]:
    """Where both kinds of values are given, one is zero for each image."""
    labels, soft = targets.labels, targets.soft_labels
    partners = _of_partners(labels)
    are_readable = (torch.minimum(labels, partners) >= 0)[:, None]
    share = torch.ones(len(labels), device=labels.device)
    pasted = blended = None
    if cutmix is not None:
        half = (cutmix[:, :1] * are_readable * side).floor_()
        centre = (cutmix[:, 1:] * side).floor_()
        pasted = torch.cat([centre - half, centre + half], 1).clamp_(0, side)
        height, width = (pasted[:, 2:] - pasted[:, :2]).unbind(1)
        share -= height * width / side**2
    if mixup is not None:
        blended = mixup * are_readable
        share -= blended[:, 0]
    if soft is not None:
        soft = torch.lerp(_of_partners(soft), soft, share[:, None])
    return Edits(pasted=pasted, blended=blended), Targets(labels, partners, share, soft)


def apply_edits(pixels: Tensor, edits: Edits, fill: Tensor) -> Tensor:
    """`fill` is the erased colour, in the type of `pixels`. Only blending changes that type."""
    if edits.turns is not None:
        pixels = _turn(pixels, edits.turns)
    if edits.erased is not None:
        pixels = _paste(pixels, fill, edits.erased)
    if edits.pasted is None and edits.blended is None:
        return pixels
    theirs = _of_partners(pixels)
    if edits.pasted is not None:
        pixels = _paste(pixels, theirs, edits.pasted)
    if edits.blended is not None:
        taken = edits.blended[:, :, None, None]
        pixels = (pixels * (1 - taken)).addcmul_(theirs, taken)
    return pixels


def _of_partners(batch: Tensor) -> Tensor:
    """Rows pair up as 0 with 1, 2 with 3 and so on, and an odd row out is its own partner.

    The batch is shuffled already, and these pairs stay the same however many ranks have an even
    share of it.
    """
    rows = torch.arange(len(batch), device=batch.device) ^ 1
    return batch.index_select(0, rows.clamp_(max=len(batch) - 1))


def _turn(pixels: Tensor, turns: Tensor) -> Tensor:
    side = pixels.shape[1]
    positions = torch.arange(side * side, device=pixels.device).view(side, side)
    starts = (positions, positions.flip(1))
    sources = torch.stack([start.rot90(count) for start in starts for count in range(4)])
    chosen = sources.view(8, -1, 1).index_select(0, turns[:, 0].long())
    return pixels.flatten(1, 2).gather(1, chosen.expand(-1, -1, 3)).view_as(pixels)


def _paste(pixels: Tensor, source: Tensor, boxes: Tensor) -> Tensor:
    positions = torch.arange(pixels.shape[1], device=pixels.device)
    is_between = (positions >= boxes[:, :2, None]) & (positions < boxes[:, 2:, None])
    rows, columns = is_between.unbind(1)
    return torch.where(rows[:, :, None, None] & columns[:, None, :, None], source, pixels)
