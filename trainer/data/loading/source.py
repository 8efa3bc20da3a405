"""The one interface through which training, `bench` and scoring get uint8 batches on a device."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from trainer.config.data import DataConfig
from trainer.data.index import Index
from trainer.data.loading.loader import BatchRequest, Loader
from trainer.system.hardware import Uploader


class DeviceBatch(NamedTuple):
    request: BatchRequest
    pixels: Tensor  # uint8; may be overwritten once the next batch is asked for
    failures: dict[int, str]  # position in the batch -> why it could not be read


class BatchSource(Protocol):
    device: torch.device
    description: str

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Iterator[DeviceBatch]: ...


class CpuSource:
    def __init__(self, loader: Loader, device: torch.device) -> None:
        self.loader, self.device = loader, device
        self.description = f"decoded on the CPU by {len(loader.workers)} workers"

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Iterator[DeviceBatch]:
        upload = Uploader(self.device)
        for request, pixels, failures in self.loader.batches(index, requests):
            yield DeviceBatch(request, upload(torch.from_numpy(pixels)), failures)


@contextmanager
def cpu_source(workers: int | None, device: torch.device) -> Iterator[BatchSource]:
    with Loader(workers) as loader:
        yield CpuSource(loader, device)


@contextmanager
def open_source(train: Index, data: DataConfig, device: torch.device) -> Iterator[BatchSource]:
    """The source that `data.decode` picks for this training split. It serves other splits too."""
    with cpu_source(data.workers, device) as source:
        yield source
