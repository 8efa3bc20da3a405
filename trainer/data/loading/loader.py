"""Rows of an index -> uint8 batches, decoded ahead by workers into memory that they share.

Every worker fills a slice of every batch, so a few batches of memory serve any number of workers.
That memory is anonymous and does not count against /dev/shm. Workers are sent only the locations
that they need, and hold no copy of the index.
"""

import math
import mmap
import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from trainer.data.codecs.decode import Photo, Unreadable, open_photo
from trainer.data.codecs.jpeg import Pixels
from trainer.data.index import Index, Rows
from trainer.data.loading.workers import DEPTH, Workers
from trainer.data.storage import Location, read, read_ahead

SLOTS = DEPTH + 1


class Transform(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def white_level(self) -> int: ...

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None: ...


class BatchRequest(NamedTuple):
    rows: Rows
    transform: Transform
    draws: np.ndarray | None = None


class Batch(NamedTuple):
    request: BatchRequest
    pixels: Pixels  # overwritten once the next batch is asked for
    failures: dict[int, str]  # position in the batch -> why it could not be read


def sequential_batches(rows: Rows, transform: Transform, size: int) -> Iterator[BatchRequest]:
    return (
        BatchRequest(rows[start : start + size], transform) for start in range(0, len(rows), size)
    )


class Loader:
    def __init__(self, workers: int | None) -> None:
        with ExitStack() as stack:
            # A file for each slot, so that a slot can grow while the others are in use.
            self._slots = [_anonymous_file(stack) for _ in range(SLOTS)]
            self.workers = stack.enter_context(Workers(workers, self._slots))
            stack.callback(_mapping.cache_clear)
            self._stack = stack.pop_all()

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Iterator[Batch]:
        count = len(self.workers)
        started: deque[tuple[BatchRequest, int, tuple[int, ...]]] = deque()

        def calls() -> Iterator[tuple[Any, ...]]:
            for number, request in enumerate(requests):
                slot, shape = (
                    self._slots[number % SLOTS],
                    (len(request.rows), *request.transform.shape),
                )
                if os.fstat(slot).st_size < math.prod(shape):
                    os.ftruncate(slot, math.prod(shape))
                started.append((request, slot, shape))
                draws = np.empty((shape[0], 0)) if request.draws is None else request.draws
                locations = index.locations(request.rows)
                for worker in range(count):
                    start, end = shape[0] * worker // count, shape[0] * (worker + 1) // count
                    yield (
                        slot,
                        shape,
                        start,
                        locations[start:end],
                        request.transform,
                        draws[start:end],
                    )

        results = self.workers.map(_fill, calls())
        while parts := list(islice(results, count)):
            request, slot, shape = started.popleft()
            yield Batch(request, _pixels(slot, shape), dict(chain.from_iterable(parts)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _anonymous_file(stack: ExitStack) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("trainer-batch")
        stack.callback(os.close, descriptor)
        return descriptor
    return stack.enter_context(tempfile.TemporaryFile()).fileno()


@lru_cache(maxsize=2 * SLOTS)
def _mapping(slot: int, size: int) -> mmap.mmap:
    return mmap.mmap(slot, size)


def _pixels(slot: int, shape: tuple[int, ...]) -> Pixels:
    return np.frombuffer(_mapping(slot, math.prod(shape)), np.uint8).reshape(shape)


def _fill(
    slot: int,
    shape: tuple[int, ...],
    start: int,
    locations: list[Location],
    transform: Transform,
    draws: np.ndarray,
) -> list[tuple[int, str]]:
    pixels, failures = _pixels(slot, shape), []
    read_ahead(locations)
    for position, (location, own) in enumerate(zip(locations, draws.tolist(), strict=True), start):
        try:
            transform(open_photo(read(location), transform.white_level), own, pixels[position])
        except Unreadable as error:
            pixels[position] = 0
            failures.append((position, str(error)))
    return failures
