"""Which images each training step sees, and their random draws: pure functions of the seed.

A step's draws are made for the whole batch and then divided, so they do not depend on the number
of ranks or workers, and a resumed run needs no saved generator.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trainer.config.augment import AugmentConfig
from trainer.data.codecs.decode import PLAIN, Decoding, Photo
from trainer.data.codecs.jpeg import Pixels
from trainer.data.index import Rows
from trainer.data.transforms.crops import FLIP, PCA, TrainingCrop, scaled_side

# Each purpose has a random stream of its own.
_SHUFFLE, _DRAWS, _FLIPS = range(3)
# With augment.start_scale below 1, crops grow to full size between these shares of the run.
GROW_FROM, GROW_UNTIL = 0.5, 0.8
SMALLEST_START = 48  # below this a step costs little less, and shows much less


class Transform(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def decoding(self) -> Decoding: ...

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None: ...


class BatchRequest(NamedTuple):
    rows: Rows
    transform: Transform
    draws: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.transform.shape)


@dataclass(frozen=True)
class Sampler:
    images: int
    batch_size: int
    epochs: int
    seed: int
    augment: AugmentConfig
    crop: int
    smallest_crop: int
    decoding: Decoding = PLAIN
    # Given each image's label, an epoch draws equally often from every class.
    balanced_by: NDArray[np.int32] | None = field(default=None, compare=False)

    @property
    def steps_per_epoch(self) -> int:
        # The remainder, other images in each epoch, is left out: BatchNorm fails on a batch of 1.
        return self.images // self.batch_size

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.epochs

    def crop_at(self, step: int) -> int:
        grown = min(1, max(0, (step / max(1, self.steps) - GROW_FROM) / (GROW_UNTIL - GROW_FROM)))
        # Few distinct sizes, because a compiled model is compiled again for each.
        grown_in_halves = int(grown * 2) / 2
        scale = 1 - (1 - self.augment.start_scale) * (1 - grown_in_halves)
        size = scaled_side(self.crop, scale)
        return min(self.crop, max(self.smallest_crop, SMALLEST_START, size))

    def crops(self) -> list[int]:
        """Each size of crop in the run, smallest first."""
        # The sizes only grow, and each holds for over a tenth of the run.
        steps = {self.steps * part // 100 for part in range(100)}
        return sorted({self.crop_at(step) for step in steps})

    def transform_at(self, step: int) -> TrainingCrop:
        augment = self.augment
        return TrainingCrop(
            self.crop_at(step),
            augment.crop,
            augment.min_area,
            augment.interpolation,
            self.decoding,
        )

    def requests(self, first_step: int, rank: int = 0, ranks: int = 1) -> Iterator[BatchRequest]:
        """One rank's part of each batch, from `first_step` to the end of that epoch."""
        augment = self.augment
        size = self.batch_size
        epoch, first = divmod(first_step, self.steps_per_epoch)
        shuffled = self._rows_of(epoch)
        first_flips = self._random(_FLIPS, 0).integers(2, size=self.images, dtype=np.uint8)
        mine = slice(size * rank // ranks, size * (rank + 1) // ranks)
        for number in range(first, self.steps_per_epoch):
            step = epoch * self.steps_per_epoch + number
            rows = shuffled[number * size : (number + 1) * size]
            random = self._random(_DRAWS, step)
            draws = np.hstack([random.random((size, PCA.start)), random.standard_normal((size, 3))])
            # An image is mirrored when its draw is below a half.
            if augment.flip == "alternate":
                draws[:, FLIP] = first_flips[rows] ^ (epoch % 2)
            elif augment.flip == "none":
                draws[:, FLIP] = 1
            yield BatchRequest(rows[mine], self.transform_at(step), draws[mine])

    def _rows_of(self, epoch: int) -> Rows:
        random = self._random(_SHUFFLE, epoch)
        shuffled = random.permutation(self.images)
        if self.balanced_by is None:
            return shuffled
        labels = self.balanced_by[shuffled]
        counts = np.unique(labels, return_counts=True)[1]
        classes = np.split(shuffled[np.argsort(labels, kind="stable")], counts.cumsum()[:-1])
        # A rare class goes round its images several times, and a common one gives a fresh part.
        share = -(-self.images // len(classes))
        drawn = np.concatenate([np.resize(rows, share) for rows in classes])
        return random.permutation(drawn)[: self.images]

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([purpose, number, self.seed])
