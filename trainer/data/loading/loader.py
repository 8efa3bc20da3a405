"""Rows of an index -> uint8 batches, decoded ahead by workers into memory that they share.

Every worker fills a slice of every batch, so a few batches of memory serve any number of workers.
Workers are sent only the locations that they need, and hold no copy of the index.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.data.codecs.decode import Decoding, Photo, Unreadable, open_photo
from trainer.data.codecs.jpeg import Bytes, Pixels
from trainer.data.index import Index, Rows
from trainer.data.loading.disk import DISK
from trainer.data.loading.slots import Region, Slot, SlotPool, mapped
from trainer.data.loading.stream import Stream
from trainer.data.loading.workers import DEPTH, Call, Workers
from trainer.data.sampler import BatchRequest, Transform
from trainer.data.storage import Location, mapped_pack, read, read_ahead
from trainer.data.transforms.crops import TrainingCrop

# A worker opens photos until they have this many pixels, and then finds all their boxes at once.
OPEN_PIXELS = 4_000_000

Mask = NDArray[np.bool_]
# Where an image is, and whether it is known to decode without damage.
Stored = tuple[Location, bool]


class Batch(NamedTuple):
    request: BatchRequest
    pixels: Pixels  # overwritten once the next batch is asked for, or its stream is closed
    failures: dict[int, str]  # position in the batch -> why it could not be read
    slot: Slot


class Started(NamedTuple):
    """A slot that workers are filling."""

    request: BatchRequest
    slot: Slot
    calls: list[Call]


class Filled(NamedTuple):
    request: BatchRequest
    slot: Slot
    results: list[Any]


def sequential_batches(rows: Rows, transform: Transform, size: int) -> Iterator[BatchRequest]:
    return (
        BatchRequest(rows[start : start + size], transform) for start in range(0, len(rows), size)
    )


class Loader:
    """Any number of streams may be open at once. Loading starts when one is opened."""

    def __init__(self, workers: int | None) -> None:
        with ExitStack() as stack:
            self.pool = SlotPool()
            stack.callback(self.pool.close)
            self.workers = stack.enter_context(Workers(workers, [self.pool.descriptor]))
            self._stack = stack.pop_all()
        self.closed = False
        self._sound: WeakKeyDictionary[Index, Mask] = WeakKeyDictionary()

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Stream[Batch]:
        if index not in self._sound:
            self._sound[index] = np.zeros(len(index), bool)
        # Looking for damage costs a seventh more, so a file that has decoded once is spared it.
        sound = self._sound[index]

        def finish(filled: Filled) -> Batch:
            request, slot, results = filled
            failures: dict[int, str] = {}
            for failed, hashes in results:
                failures |= failed
                if index.hashes is not None:
                    index.hashes[request.rows[list(hashes)]] = list(hashes.values())
            sound[np.delete(request.rows, list(failures))] = True
            return Batch(request, _as_pixels(slot.memory, request.shape), failures, slot)

        filled = self.prefetch(requests, partial(self._start_decoding, index, sound), DEPTH)
        return Stream(map(finish, filled), filled.close)

    def prefetch(
        self,
        requests: Iterable[BatchRequest],
        start: Callable[[BatchRequest], Started],
        depth: int,
    ) -> Stream[Filled]:
        """Keeps `depth` requests with the workers, beside the one that was last handed out."""
        starting = map(start, requests)
        held: deque[Started] = deque()

        def release_oldest() -> None:
            _, slot, calls = held.popleft()
            # The workers of an abandoned stream may still be writing.
            slot.fences += [partial(self.workers.wait, call) for call in calls if not call.done]
            self.pool.release(slot)

        def release_all() -> None:
            while held:
                release_oldest()

        def filled() -> Iterator[Filled]:
            while held:
                if self.closed:
                    raise ValueError("the loader is closed")
                request, slot, calls = held[0]
                results = [self.workers.result(call) for call in calls]
                held.extend(islice(starting, 1))
                yield Filled(request, slot, results)
                release_oldest()

        stream = Stream(filled(), release_all)
        held.extend(islice(starting, depth))
        return stream

    def _start_decoding(self, index: Index, sound: Mask, request: BatchRequest) -> Started:
        size = len(request.rows)
        slot = self.pool.acquire(math.prod(request.shape))
        draws = np.empty((size, 0)) if request.draws is None else request.draws
        images = list(zip(index.locations(request.rows), sound[request.rows].tolist(), strict=True))
        is_hashed = (
            index.hashes is None or index.storage == "pack" or index.hashes[request.rows].all()
        )
        edges = [size * worker // len(self.workers) for worker in range(len(self.workers) + 1)]
        fill = partial(_fill, slot.region, request.shape, request.transform, not is_hashed)
        calls = [
            self.workers.submit(worker, fill, start, images[start:end], draws[start:end])
            for worker, (start, end) in enumerate(pairwise(edges))
            if start < end
        ]
        return Started(request, slot, calls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self._stack.close()


def _as_pixels(memory: Pixels, shape: tuple[int, ...]) -> Pixels:
    return memory[: math.prod(shape)].reshape(shape)


def _fill(
    region: Region,
    shape: tuple[int, ...],
    transform: Transform,
    wants_hashes: bool,
    start: int,
    images: list[Stored],
    draws: np.ndarray,
) -> tuple[dict[int, str], dict[int, int]]:
    """Returns the failures and the content hashes, by their positions in the batch."""
    if DISK.is_cold():
        read_ahead([location for location, _ in images])
    out = _as_pixels(mapped(region), shape)[start:]
    hashes: dict[int, int] = {}
    failures = decode_into(out, images, transform, draws, hashes if wants_hashes else None)
    return (
        {start + position: why for position, why in failures.items()},
        {start + position: value for position, value in hashes.items()},
    )


def decode_into(
    out: Pixels,
    images: list[Stored],
    transform: Transform,
    draws: np.ndarray,
    hashes: dict[int, int] | None = None,
) -> dict[int, str]:
    """Returns why each unreadable image, by position, could not be read. Those are left black."""
    failures: dict[int, str] = {}
    for photos in _opened(images, transform.decoding, failures, hashes):
        their_draws = draws[list(photos)]
        steps = _steps(transform, list(photos.values()), their_draws)
        for position, step, own in zip(photos, steps, their_draws.tolist(), strict=True):
            _check_record(images[position][0])
            try:
                step(photos[position], own, out[position])
            except Unreadable as error:
                failures[position] = str(error)
    out[list(failures)] = 0
    return failures


def _steps(
    transform: Transform, photos: list[Photo], draws: np.ndarray
) -> Sequence[Callable[[Photo, Sequence[float], Pixels], None]]:
    if isinstance(transform, TrainingCrop):
        return transform.cutters(photos, draws)
    return [transform] * len(photos)


def _opened(
    images: list[Stored],
    decoding: Decoding,
    failures: dict[int, str],
    hashes: dict[int, int] | None,
) -> Iterator[dict[int, Photo]]:
    """Groups of open photos, by position. Those that do not open are added to `failures`."""
    photos: dict[int, Photo] = {}
    pixels = 0
    for position, (location, known_sound) in enumerate(images):
        try:
            data = _unchecked(location)
            if hashes is not None and len(data):
                hashes[position] = xxhash.xxh3_64_intdigest(data)
            photo = photos[position] = open_photo(data, decoding, known_sound)
            pixels += photo.height * photo.width
        except Unreadable as error:
            _check_record(location)
            failures[position] = str(error)
        if pixels >= OPEN_PIXELS:
            yield photos
            photos = {}
            pixels = 0
    if photos:
        yield photos


def _unchecked(location: Location) -> Bytes:
    """A pack's checksum is left until just before the crop, which then reads from the cache."""
    if location.storage != "pack":
        return read(location)
    return memoryview(mapped_pack(location.path))[location.offset :][: location.size]


def _check_record(location: Location) -> None:
    if location.storage == "pack":
        read(location)
