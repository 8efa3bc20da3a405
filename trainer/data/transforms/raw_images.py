"""A batch that is not yet normalised, so that a network's first kernel can do that as it reads."""

from typing import NamedTuple

import torch
from torch import Tensor


class RawImages(NamedTuple):
    pixels: Tensor  # [N, H, W, 3], contiguous, on the 0-255 scale: uint8, or floats once augmented
    mean: Tensor  # [3]
    std: Tensor  # [3]

    def normalized(self) -> Tensor:
        """[N, 3, H, W] in channels_last order and in the type of `mean`."""
        width = self.pixels.shape[2]
        rows = self.pixels.flatten(2).to(self.mean.dtype)  # whole rows vectorise; triples do not
        rows = torch.sub(rows, self.mean.repeat(width)).div_(self.std.repeat(width))
        return rows.view_as(self.pixels).permute(0, 3, 1, 2)
