"""The one interface through which training, `bench` and scoring get uint8 batches on a device.

Every CUDA call is made by the thread that asks for a batch, so a graph can be captured between two.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from trainer.data.index import Index
from trainer.data.loading.loader import Batch, BatchRequest, Loader
from trainer.data.loading.stream import Stream
from trainer.data.loading.transfer import Transfer


class DeviceBatch(NamedTuple):
    request: BatchRequest
    pixels: Tensor  # uint8; may be overwritten once the next batch is asked for
    failures: dict[int, str]  # position in the batch -> why it could not be read


class BatchSource(Protocol):
    device: torch.device
    description: str
    # Called about once a second while a batch is being waited for. It may raise.
    while_waiting: Callable[[], object]

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Stream[DeviceBatch]:
        """Loading starts at once. Any number of streams may be open."""


class CpuSource:
    def __init__(self, loader: Loader, device: torch.device) -> None:
        self.loader = loader
        self.device = device
        self.transfer = Transfer(device)
        self.description = f"decoded on the CPU by {_describe_workers(loader)}"
        self.while_waiting: Callable[[], object] = lambda: None
        loader.workers.while_waiting = lambda: self.while_waiting()

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Stream[DeviceBatch]:
        batches = self.loader.batches(index, requests)
        return Stream(map(self._uploaded, batches), batches.close)

    def _uploaded(self, batch: Batch) -> DeviceBatch:
        request, pixels, failures, slot = batch
        if self.device.type == "cpu":
            return DeviceBatch(request, torch.from_numpy(pixels), failures)
        with self.transfer.making(request.shape) as uploaded:
            self.transfer.copy(slot, uploaded)
        return DeviceBatch(request, uploaded, failures)


def _describe_workers(loader: Loader) -> str:
    count = len(loader.workers.children)
    return {0: "the main process", 1: "1 worker"}.get(count, f"{count} workers")


@contextmanager
def cpu_source(workers: int | None, device: torch.device) -> Iterator[BatchSource]:
    with Loader(workers) as loader:
        yield CpuSource(loader, device)
