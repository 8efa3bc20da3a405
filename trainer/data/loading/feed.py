"""The training steps' batches, with their labels and random values, on the device."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.index import Index, Rows
from trainer.data.loading.source import BatchSource, DeviceBatch
from trainer.data.loading.stream import Stream
from trainer.data.loading.unreadable import failed_rows
from trainer.data.sampler import Sampler
from trainer.system.hardware import Uploader

# The label of an image that could not be read.
IGNORED = -100
# How many steps the host may run ahead of a GPU. Each holds a batch in the card's memory.
STEPS_AHEAD = 2


class TrainingBatch(NamedTuple):
    pixels: Tensor  # uint8 [N, H, W, 3]
    labels: Tensor
    draws: Tensor
    failures: dict[int, str]  # row of the index -> why it could not be read
    waited: float  # seconds in which the device had no work; on a GPU, known a few steps late
    rows: Rows


def training_batches(
    source: BatchSource,
    index: Index,
    sampler: Sampler,
    first_step: int,
    rank: int = 0,
    ranks: int = 1,
) -> Stream[TrainingBatch]:
    """One rank's part of each batch, from `first_step` to the end of that epoch."""
    batches = source.batches(index, sampler.requests(first_step, rank, ranks))
    return Stream(_labelled(batches, index, source.device), batches.close)


def _labelled(
    batches: Iterator[DeviceBatch], index: Index, device: torch.device
) -> Iterator[TrainingBatch]:
    upload = Uploader(device)
    timed = _timed_on_gpu(batches, device) if device.type == "cuda" else _timed_on_host(batches)
    for batch, waited in timed:
        labels = index.labels[batch.request.rows].astype(np.int64)
        if failed := list(batch.failures):
            # The batch keeps its shape. A gap adds no loss, and shows BatchNorm a real photo.
            labels[failed] = IGNORED
            first_readable = int(np.argmax(labels != IGNORED))
            batch.pixels[failed] = batch.pixels[first_readable].clone()
        draws = np.asarray(batch.request.draws, np.float32)
        yield TrainingBatch(
            batch.pixels,
            upload(torch.from_numpy(labels)),
            upload(torch.from_numpy(draws)),
            failed_rows(batch),
            waited,
            batch.request.rows,
        )


def _timed_on_host(batches: Iterator[DeviceBatch]) -> Iterator[tuple[DeviceBatch, float]]:
    asked = time.perf_counter()
    for batch in batches:
        yield batch, time.perf_counter() - asked
        asked = time.perf_counter()


def _timed_on_gpu(
    batches: Iterator[DeviceBatch], device: torch.device
) -> Iterator[tuple[DeviceBatch, float]]:
    """The host's own waiting costs nothing while the card is busy, so the card's is measured."""

    def mark() -> torch.cuda.Event:
        return torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))

    gaps: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()
    asked = mark()
    for batch in batches:
        gaps.append((asked, mark()))
        waited = 0.0
        if len(gaps) > STEPS_AHEAD:
            step_ended, batch_ready = gaps.popleft()
            batch_ready.synchronize()
            waited = step_ended.elapsed_time(batch_ready) / 1000
        yield batch, waited
        asked = mark()
