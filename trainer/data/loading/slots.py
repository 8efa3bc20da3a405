"""Memory that a process shares with its workers, lent out a batch at a time.

It is one anonymous file, which does not count against /dev/shm. Workers inherit the file when they
start, so slots can be added later.
"""

import mmap
import os
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trainer.data.codecs.jpeg import Pixels

# Batches of records differ a little in size, and a new slot is costly to register with CUDA.
HEADROOM = 1.125


class Region(NamedTuple):
    """A slot, as a worker is told of it."""

    descriptor: int
    offset: int
    size: int


@dataclass(eq=False)
class Slot:
    region: Region
    mapping: mmap.mmap
    # Each returns once some reader or writer has finished with the slot's last contents.
    fences: list[Callable[[], object]] = field(default_factory=list)
    # Set by whoever registers the memory with a device, and called before it is freed.
    unregister: Callable[[], object] | None = None

    @property
    def memory(self) -> Pixels:
        return np.frombuffer(self.mapping, np.uint8)


class SlotPool:
    """Holds as many slots as were ever in use at once."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self._free: deque[Slot] = deque()
        self._end = 0
        self._files = ExitStack()
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("trainer-batch")
            self._files.callback(os.close, self.descriptor)
        else:
            self.descriptor = self._files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115

    def acquire(self, size: int) -> Slot:
        free = list(self._free)  # the garbage collector may release a slot at any moment
        if not free:
            return self._allocate(size)
        slot = next((slot for slot in free if slot.region.size >= size), free[0])
        while slot.fences:
            slot.fences[-1]()
            slot.fences.pop()
        self._free.remove(slot)
        if slot.region.size >= size:
            return slot
        self._retire(slot)
        return self._allocate(size)

    def release(self, slot: Slot) -> None:
        """Never waits: the slot's fences are passed when it is next acquired."""
        self._free.append(slot)

    def close(self) -> None:
        for slot in self.slots:
            if slot.unregister:
                slot.unregister()
        # A mapping lasts for as long as a caller still holds a batch in it.
        self.slots.clear()
        self._free.clear()
        self._files.close()
        _mapping.cache_clear()

    def _allocate(self, size: int) -> Slot:
        pages = int(size * HEADROOM) // mmap.ALLOCATIONGRANULARITY + 1
        region = Region(self.descriptor, self._end, pages * mmap.ALLOCATIONGRANULARITY)
        self._end += region.size
        os.ftruncate(self.descriptor, self._end)
        slot = Slot(region, mmap.mmap(self.descriptor, region.size, offset=region.offset))
        self.slots.append(slot)
        return slot

    def _retire(self, slot: Slot) -> None:
        self.slots.remove(slot)
        if slot.unregister:
            slot.unregister()
        if hasattr(mmap, "MADV_REMOVE"):
            slot.mapping.madvise(mmap.MADV_REMOVE)


def mapped(region: Region) -> Pixels:
    """A slot's bytes, in a worker."""
    return np.frombuffer(_mapping(region), np.uint8)


@lru_cache(maxsize=32)
def _mapping(region: Region) -> mmap.mmap:
    return mmap.mmap(region.descriptor, region.size, offset=region.offset)
