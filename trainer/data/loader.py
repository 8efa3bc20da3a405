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

from trainer.data.decode import Photo, Unreadable, open_photo
from trainer.data.index import Index, Rows
from trainer.data.jpeg import Pixels
from trainer.data.storage import Location, read, read_ahead
from trainer.data.workers import DEPTH, Workers

SLOTS = DEPTH + 1


class Cutter(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def __call__(self, photo: Photo, draws: Sequence[float], out: Pixels) -> None: ...


class Order(NamedTuple):
    rows: Rows
    cutter: Cutter
    draws: np.ndarray | None = None


class Batch(NamedTuple):
    order: Order
    pixels: Pixels  # overwritten once the next batch is asked for
    failures: dict[int, str]  # position in the batch -> why it could not be read


def in_turn(rows: Rows, cutter: Cutter, size: int) -> Iterator[Order]:
    return (Order(rows[start : start + size], cutter) for start in range(0, len(rows), size))


class Loader:
    def __init__(self, workers: int | None) -> None:
        with ExitStack() as stack:
            # A file for each slot, so that a slot can grow while the others are in use.
            self._slots = [_anonymous_file(stack) for _ in range(SLOTS)]
            self.workers = stack.enter_context(Workers(workers, self._slots))
            stack.callback(_mapping.cache_clear)
            self._stack = stack.pop_all()

    def batches(self, index: Index, orders: Iterable[Order]) -> Iterator[Batch]:
        count = len(self.workers)
        started: deque[tuple[Order, int, tuple[int, ...]]] = deque()

        def calls() -> Iterator[tuple[Any, ...]]:
            for number, order in enumerate(orders):
                slot, shape = self._slots[number % SLOTS], (len(order.rows), *order.cutter.shape)
                if os.fstat(slot).st_size < math.prod(shape):
                    os.ftruncate(slot, math.prod(shape))
                started.append((order, slot, shape))
                draws = np.empty((shape[0], 0)) if order.draws is None else order.draws
                locations = index.locations(order.rows)
                for worker in range(count):
                    start, end = shape[0] * worker // count, shape[0] * (worker + 1) // count
                    yield slot, shape, start, locations[start:end], order.cutter, draws[start:end]

        results = self.workers.map(_fill, calls())
        while parts := list(islice(results, count)):
            order, slot, shape = started.popleft()
            yield Batch(order, _pixels(slot, shape), dict(chain.from_iterable(parts)))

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
    cutter: Cutter,
    draws: np.ndarray,
) -> list[tuple[int, str]]:
    pixels, failures = _pixels(slot, shape), []
    read_ahead(locations)
    for position, (location, own) in enumerate(zip(locations, draws.tolist(), strict=True), start):
        try:
            cutter(open_photo(read(location)), own, pixels[position])
        except Unreadable as error:
            pixels[position] = 0
            failures.append((position, str(error)))
    return failures
