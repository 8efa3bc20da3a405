"""A strided convolution of RGB pixels, as one of stride 1 over blocks of pixels.

cuDNN is 2.5 to 6 times as fast on the blocks as on three channels.
"""

from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.ops.pooling import Window

COLORS = 3


class Folding:
    """For a square `window` whose convolution gives `height` x `width` outputs."""

    def __init__(self, window: Window, height: int, width: int) -> None:
        self.window = window
        self.output_size = (height, width)
        # With two outputs across for each block, they come out as twice the channels. That is the
        # same memory, and suits the tensor cores better.
        self.abreast = 2 if window.stride == 2 and width % 2 == 0 else 1
        self.block = (window.stride, window.stride * self.abreast)
        reach = window.kernel + window.stride * (self.abreast - 1)
        self.taps = (ceil(window.kernel / self.block[0]), ceil(reach / self.block[1]))
        self.channels = ceil(COLORS * self.block[0] * self.block[1] / 16) * 16
        self.size = (height + self.taps[0] - 1, width // self.abreast + self.taps[1] - 1)

    def weight(self, weight: Tensor) -> Tensor:
        """The weight that gives the same from the blocks."""
        below = self.taps[0] * self.block[0] - self.window.kernel
        beside = self.taps[1] * self.block[1] - self.window.kernel
        lefts = [self.window.stride * output for output in range(self.abreast)]
        shifted = torch.cat([F.pad(weight, (left, beside - left, 0, below)) for left in lefts])
        cut = shifted.reshape(-1, COLORS, self.taps[0], self.block[0], self.taps[1], self.block[1])
        blocks = cut.permute(0, 2, 4, 3, 5, 1).flatten(3)
        return F.pad(blocks, (0, self.channels - blocks.shape[3])).permute(0, 3, 1, 2)

    def unfolded(self, y: Tensor) -> Tensor:
        return y.permute(0, 2, 3, 1).reshape(len(y), *self.output_size, -1).permute(0, 3, 1, 2)
