"""Normalising batches on the CPU at a small share of the cost of decoding them."""

import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

from trainer.data.transforms.raw_images import RawImages

SPARE_BUFFERS = 2
# Few enough that a block and its means and deviations stay in a core's own cache.
BLOCK_PIXELS = 8192


class HostNormalizer:
    """Gives the values of `RawImages.normalized`, in memory that earlier batches have let go of.

    A new tensor of this size comes from the kernel a page at a time, which takes longer than
    decoding it from a pack. NumPy does the arithmetic, so that no threads compete with the workers.
    """

    def __init__(self) -> None:
        self._spare: deque[bytearray] = deque(maxlen=SPARE_BUFFERS)

    def __call__(self, images: RawImages) -> Tensor:
        mean = np.tile(images.mean.numpy(), BLOCK_PIXELS)
        std = np.tile(images.std.numpy(), BLOCK_PIXELS)
        pixels = images.pixels.flatten().numpy()
        values = self._lend(pixels.size)
        for start in range(0, len(values), len(mean)):
            block = values[start : start + len(mean)]
            block[:] = pixels[start : start + len(mean)]
            block -= mean[: len(block)]
            block /= std[: len(block)]
        return torch.from_numpy(values).view(images.pixels.shape).permute(0, 3, 1, 2)

    def _lend(self, count: int) -> np.ndarray:
        buffer = self._spare.pop() if self._spare else bytearray()
        if len(buffer) != 4 * count:
            buffer = bytearray(4 * count)
        # Every tensor or array over this memory keeps `lent` alive.
        lent = np.frombuffer(buffer, np.float32)
        weakref.finalize(lent, self._spare.append, buffer)
        return lent
