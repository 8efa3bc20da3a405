"""The training steps' batches, with their labels and random values, on the device."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.index import Index
from trainer.data.loading.source import BatchSource
from trainer.data.loading.unreadable import failed_rows
from trainer.data.sampler import Sampler
from trainer.system.hardware import Uploader

# The label of an image that could not be read.
IGNORED = -100


class TrainingBatch(NamedTuple):
    pixels: Tensor  # uint8 [N, H, W, 3]
    labels: Tensor
    draws: Tensor
    failures: dict[int, str]  # row of the index -> why it could not be read
    waited: float  # seconds


def training_batches(
    source: BatchSource,
    index: Index,
    sampler: Sampler,
    first_step: int,
    rank: int = 0,
    ranks: int = 1,
) -> Iterator[TrainingBatch]:
    """One rank's part of each batch, from `first_step` to the end of that epoch."""
    upload, asked = Uploader(source.device), time.perf_counter()
    for batch in source.batches(index, sampler.requests(first_step, rank, ranks)):
        waited = time.perf_counter() - asked
        labels = index.labels[batch.request.rows].astype(np.int64)
        if failed := list(batch.failures):
            # The batch keeps its shape. A gap adds no loss, and shows BatchNorm a real photo.
            labels[failed] = IGNORED
            batch.pixels[failed] = batch.pixels[int(np.argmax(labels != IGNORED))].clone()
        draws = upload(torch.tensor(batch.request.draws).float())
        yield TrainingBatch(
            batch.pixels, upload(torch.from_numpy(labels)), draws, failed_rows(batch), waited
        )
        asked = time.perf_counter()
