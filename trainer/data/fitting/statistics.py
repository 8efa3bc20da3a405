"""The mean image and the principal components of colour, from the user's training set."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.codecs.decode import PLAIN, Decoding
from trainer.data.index import Index
from trainer.data.loading.loader import Loader, sequential_batches
from trainer.data.transforms.views import Views
from trainer.system.console import progress

# Past this many evenly spaced images, the mean moves by less than a quarter of a grey level.
MAX_IMAGES = 100_000


class Statistics(NamedTuple):
    mean_image: Tensor  # [side, side, 3] on the 0-255 scale
    # Row i is eigenvector i times its eigenvalue, of the covariance on the 0-1 scale, times 255.
    colour_axes: Tensor


def measure(index: Index, side: int, loader: Loader, decoding: Decoding = PLAIN) -> Statistics:
    """Of each photo's central square at `side` pixels, as in section 2 of the AlexNet paper."""
    total = torch.zeros(side, side, 3, dtype=torch.float64)
    products = torch.zeros(3, 3, dtype=torch.float64)
    count = 0
    views = Views(side, side, decoding=decoding)
    rows = index.spaced(MAX_IMAGES)
    with progress("colour statistics", len(rows)) as bar:
        for batch in loader.batches(index, sequential_batches(rows, views, 64)):
            for image in torch.from_numpy(batch.pixels[:, 0]):  # an unreadable one is all zeros
                colours = image.double().view(-1, 3)
                total += colours.view_as(total)
                products += colours.T @ colours
            count += len(batch.pixels) - len(batch.failures)
            bar.update(len(batch.pixels))
    mean_image = total / max(1, count)
    mean = mean_image.mean((0, 1))
    covariance = (products / max(1, count * side * side) - mean.outer(mean)) / 255**2
    values, vectors = np.linalg.eigh(covariance.numpy())
    axes = torch.from_numpy(255 * values[:, None] * vectors.T).flip(0)
    return Statistics(mean_image.float(), axes.float())
