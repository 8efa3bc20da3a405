"""The host's share of decoding on the GPU: one worker readies a whole batch for the kernels.

It copies the records into a slot, checks their checksums, crops the few that the GPU cannot read,
and writes the job table. The main process then has one upload to start.
"""

import math
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from trainer.data.codecs.jpeg import Pixels
from trainer.data.index import Index
from trainer.data.loading.disk import DISK
from trainer.data.loading.loader import BatchRequest, Loader, Started, decode_into
from trainer.data.loading.slots import Region, mapped
from trainer.data.pack.records import Kind, survey
from trainer.data.storage import Location, damaged_record, mapped_pack, read_ahead
from trainer.data.transforms.crops import DRAWS, TrainingCrop
from trainer.gpu.decoding import jobs

# More workers than this would only pin more memory.
MAX_WORKERS = 8


class Records(NamedTuple):
    """Locations as columns, which are far quicker to send than a tuple for each."""

    path: str
    offsets: list[int]
    sizes: list[int]
    checksums: list[int]

    def location(self, position: int) -> Location:
        place = self.offsets[position], self.sizes[position], self.checksums[position]
        return Location("pack", self.path, *place)


class Gatherer:
    """Hands each of a stream's batches to the next worker in turn."""

    def __init__(self, loader: Loader, index: Index, quality: int) -> None:
        self.loader = loader
        self.index = index
        self.quality = quality
        self.path = index.locations(np.arange(1))[0].path
        self.workers = min(len(loader.workers), MAX_WORKERS)
        self.turn = 0

    @property
    def depth(self) -> int:
        return self.workers + 1

    def __call__(self, request: BatchRequest) -> Started:
        assert request.draws is not None
        table = self.index.table[request.rows]
        columns = (table[name].tolist() for name in ("offset", "size", "checksum"))
        records = Records(self.path, *columns)
        # The last term is room for crops by the CPU, which any record may turn out to need.
        size = len(table) * jobs.JOB.itemsize + sum(records.sizes) + math.prod(request.shape)
        slot = self.loader.pool.acquire(size)
        work = (slot.region, records, request.transform, request.draws[:, :DRAWS], self.quality)
        self.turn = (self.turn + 1) % self.workers
        return Started(request, slot, [self.loader.workers.submit(self.turn, gather, *work)])


def gather(
    region: Region, records: Records, crop: TrainingCrop, draws: np.ndarray, quality: int
) -> tuple[jobs.Plan, dict[int, str]]:
    """Returns what to launch, and why each unreadable image could not be read."""
    memory = mapped(region)
    table = memory[: len(draws) * jobs.JOB.itemsize].view(jobs.JOB)
    lengths = np.array(records.sizes)
    ends = table.nbytes + lengths.cumsum()
    starts = ends - lengths
    if DISK.is_cold():
        read_ahead([records.location(position) for position in range(len(lengths))])
    _copy_checked(records, memory, table.nbytes)
    kinds, sizes = survey(memory, starts, lengths, quality)

    is_cropped = kinds == Kind.OTHER.value
    failures = {}
    if others := np.flatnonzero(is_cropped).tolist():
        crop_bytes = math.prod(crop.shape)
        free = int(ends[-1])
        crops = memory[free : free + len(others) * crop_bytes].reshape(-1, *crop.shape)
        stored = [(records.location(position), False) for position in others]
        failed = decode_into(crops, stored, crop, draws[others])
        failures = {others[number]: why for number, why in failed.items()}
        starts[others] = free + crop_bytes * np.arange(len(others))
        ends[others] = starts[others] + crop_bytes
        sizes[others] = crop.size
    images = jobs.Gathered(starts, ends, sizes, kinds == Kind.TILED.value, is_cropped)
    return jobs.plan(table, images, crop, draws), failures


def _copy_checked(records: Records, memory: Pixels, at: int) -> None:
    source = memoryview(mapped_pack(records.path))
    target = memory.data
    for offset, size, checksum in zip(
        records.offsets, records.sizes, records.checksums, strict=True
    ):
        if offset + size > len(source):
            raise damaged_record(records.path, offset)
        # Hashing the copy is quicker than hashing the source, because the copy is in the cache.
        record = target[at : at + size]
        record[:] = source[offset : offset + size]
        if xxh3_64_intdigest(record) != checksum:
            raise damaged_record(records.path, offset)
        at += size
