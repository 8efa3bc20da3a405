"""TrivialAugment (Mueller and Hutter, 2021) on a batch, with torchvision's wide ranges.

Each image gets one of 14 operations at a random strength. A step deals the operations out to its
rows in a random order that repeats. Every operation therefore has a fixed share of the batch, and
touches only those images, although no shape depends on the data.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
BLENDS = ("Brightness", "Color", "Contrast", "Sharpness")
OPERATIONS = (*WARPS, *BLENDS, "Posterize", "Solarize", "AutoContrast", "Equalize", "Identity")
LEVELS = 31
MAX_SHEAR = MAX_BLEND = 0.99
MAX_SHIFT = 32  # pixels
MAX_DEGREES = 135
MAX_DROPPED_BITS = 6

# An image's values: its operation, the amount of a change of colour, and a warp. The warp is a
# matrix on coordinates from -1 to 1, then a shift in pixels, so it holds at any crop size.
OPERATION = 0
AMOUNT = 1
MATRIX = slice(2, 8)
SHIFT = slice(8, 10)
VALUE_COUNT = 10


def draw(random: np.random.Generator, count: int) -> np.ndarray:
    operations = np.resize(random.permutation(len(OPERATIONS)), count)
    strengths = random.integers(LEVELS, size=count) / (LEVELS - 1)
    return values_for(operations, strengths * random.choice([-1, 1], count))


def values_for(operations: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Strengths run from -1 to 1. Posterize and Solarize ignore the sign."""

    def strength_of(name: str) -> np.ndarray:
        return np.where(operations == OPERATIONS.index(name), strengths, 0)

    kept_bits = 256 - 2 ** np.rint(MAX_DROPPED_BITS * abs(strengths))
    threshold = 255 * (1 - abs(strengths))
    amount = np.select(
        [operations == OPERATIONS.index("Posterize"), operations == OPERATIONS.index("Solarize")],
        [kept_bits, threshold],
        1 + MAX_BLEND * strengths,
    )
    angle = np.radians(MAX_DEGREES * strength_of("Rotate"))
    shear_x = MAX_SHEAR * strength_of("ShearX")
    shear_y = MAX_SHEAR * strength_of("ShearY")
    # A shear keeps the top left corner in place, and a rotation keeps the centre.
    source_x = [np.cos(angle), shear_x - np.sin(angle), shear_x]
    source_y = [shear_y + np.sin(angle), np.cos(angle), shear_y]
    shift = [np.trunc(MAX_SHIFT * strength_of(name)) for name in ("TranslateX", "TranslateY")]
    return np.column_stack([operations, amount, *source_x, *source_y, *shift])


def apply(pixels: Tensor, values: Tensor) -> Tensor:
    """uint8 [N, side, side, 3] in and out. The operations in `values` repeat every 14 rows."""
    count = len(pixels)
    period = len(OPERATIONS)
    slots = -(-count // period)
    numbers = torch.arange(max(count, period), device=pixels.device)
    operations = values[:, OPERATION].long()
    first_rows = (operations[:period] == numbers[:period, None]).int().argmax(1)
    # A slot past the end of the batch works on the last image, and its result is not used.
    rows = (first_rows[:, None] + period * numbers[:slots]).clamp_(max=count - 1).flatten()
    sizes = [len(WARPS) * slots, len(BLENDS) * slots, *[slots] * 5]
    groups = pixels.index_select(0, rows).split(sizes)
    warped, blended, posterized, solarized, stretched, equalized, unchanged = groups
    values = values.index_select(0, rows)
    amounts = values[:, AMOUNT, None, None, None].split(sizes)
    results = [
        _warp(warped, values[: len(warped)]),
        _blend(blended, amounts[1]),
        posterized & amounts[2].byte(),
        torch.where(solarized >= amounts[3], ~solarized, solarized),
        _autocontrast(stretched),
        _equalize(equalized),
        unchanged,
    ]
    return torch.cat(results).index_select(0, operations * slots + numbers[:count] // period)


def _warp(pixels: Tensor, values: Tensor) -> Tensor:
    """Takes the nearest pixel, and black from outside the image."""
    side = pixels.shape[1]
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=pixels.device)[:, None]
    by_column, by_row, offset = values[:, None, MATRIX].unflatten(2, (2, 3)).unbind(3)
    offset = offset - values[:, None, SHIFT] * (2 / side)
    grid = (centres * by_column + offset)[:, None] + (centres * by_row)[:, :, None]
    planes = pixels.permute(0, 3, 1, 2).float()
    planes = F.grid_sample(planes, grid, mode="nearest", align_corners=False)
    return planes.permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)


def _blend(pixels: Tensor, factors: Tensor) -> Tensor:
    """Moves each quarter of the images away from black, grey, their mean grey or a blurred copy."""
    images = pixels.float()
    bright, coloured, contrasted, sharpened = images.chunk(len(BLENDS))
    brightness, colour, contrast, sharpness = factors.chunk(len(BLENDS))
    bright.mul_(brightness)
    coloured.lerp_(_grey(coloured), 1 - colour)
    contrasted.lerp_(_grey(contrasted).mean((1, 2), keepdim=True), 1 - contrast)
    # The blur weighs the centre 5 and its neighbours 1, which is 9/13 of the way to their mean.
    means = F.avg_pool2d(sharpened.permute(0, 3, 1, 2), 3, stride=1).permute(0, 2, 3, 1)
    sharpened[:, 1:-1, 1:-1].lerp_(means, (1 - sharpness) * (9 / 13))
    return images.clamp_(0, 255).byte()


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=3)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114).floor_()


def _autocontrast(pixels: Tensor) -> Tensor:
    """Stretches each channel to the full range, unless it has only one value."""
    low = pixels.amin(1, keepdim=True).amin(2, keepdim=True)
    span = pixels.amax(1, keepdim=True).amax(2, keepdim=True) - low
    stretched = (pixels - low) * 255.0 / span.clamp(min=1)
    return torch.where(span > 0, stretched.byte(), pixels)


def _equalize(pixels: Tensor) -> Tensor:
    """Flattens each channel's histogram, in Pillow's integer arithmetic."""
    levels = pixels.flatten(1, 2).long()
    histogram = torch.zeros(len(pixels), 256, 3, dtype=torch.int32, device=pixels.device)
    histogram.scatter_add_(1, levels, histogram.new_ones(()).expand_as(levels))
    below = histogram.cumsum(1) - histogram
    # The pixels at the brightest level do not count towards the step.
    step = torch.where(histogram > 0, below, 0).amax(1, keepdim=True) // 255
    table = ((below + step // 2) // step.clamp(min=1)).clamp_(max=255)
    table = torch.where(step > 0, table, torch.arange(256, device=pixels.device)[:, None])
    return table.byte().gather(1, levels).view_as(pixels)
