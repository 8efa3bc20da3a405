"""The one interface through which training, `bench` and scoring get uint8 batches on a device.

Every CUDA call is made by the thread that asks for a batch, so a graph can be captured between two.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor

from trainer.config.data import DataConfig
from trainer.data.index import Index
from trainer.data.loading.gather import Gatherer
from trainer.data.loading.loader import Batch, BatchRequest, Filled, Loader
from trainer.data.loading.stream import Stream
from trainer.data.loading.transfer import Transfer
from trainer.data.pack import pack_format
from trainer.data.pack.census import take_census
from trainer.data.transforms.crops import TrainingCrop
from trainer.system.errors import UserError
from trainer.system.toolchain import interpreting, missing_toolchain

if TYPE_CHECKING:
    from trainer.data.codecs.gpu_decoder import GpuDecoder

# Triton supports no older card.
OLDEST_CAPABILITY = (8, 0)
# The device's buffer for records grows in these steps, so that the allocator can reuse it.
BUFFER_STEP = 4 << 20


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


class GpuSource(CpuSource):
    """Decodes a pack's training crops on the device. Test views are Pillow's, on the CPU."""

    def __init__(self, loader: Loader, device: torch.device) -> None:
        super().__init__(loader, device)
        where = "in Triton's interpreter" if interpreting() else "from the pack"
        self.description = f"decoded on the GPU, {where}"
        self._decoders: dict[int, GpuDecoder] = {}

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Stream[DeviceBatch]:
        """The requests of one stream are all for training crops, or none is."""
        remaining = iter(requests)
        first = list(islice(remaining, 1))
        requests = chain(first, remaining)
        is_training = bool(first) and isinstance(first[0].transform, TrainingCrop)
        if index.storage != "pack" or not is_training:
            return super().batches(index, requests)
        quality = pack_format.stored_quality(index)
        gatherer = Gatherer(self.loader, index, quality)
        filled = self.loader.prefetch(requests, gatherer, gatherer.depth)
        return Stream(map(partial(self._decoded, quality), filled), filled.close)

    def _decoded(self, quality: int, filled: Filled) -> DeviceBatch:
        request, slot, [(plan, failures)] = filled
        with self.transfer.making(request.shape) as crops:
            buffer = crops.new_empty((plan.buffer_bytes // BUFFER_STEP + 1) * BUFFER_STEP)
            self.transfer.copy(slot, buffer[: plan.host_bytes])
            self._decoder(quality)(buffer, plan, crops)
        return DeviceBatch(request, crops, failures)

    def _decoder(self, quality: int) -> "GpuDecoder":
        from trainer.data.codecs.gpu_decoder import GpuDecoder  # Triton may not be installed

        if quality not in self._decoders:
            self._decoders[quality] = GpuDecoder(quality, self.device)
        return self._decoders[quality]


def _describe_workers(loader: Loader) -> str:
    count = len(loader.workers.children)
    return {0: "the main process", 1: "1 worker"}.get(count, f"{count} workers")


def gpu_decoding_obstacle(device: torch.device) -> str | None:
    """Why the decoding kernels cannot run on `device`, if they cannot."""
    if device.type != "cuda" and not (device.type == "cpu" and interpreting()):
        return f"the device is {device.type}, not a CUDA GPU (TRITON_INTERPRET=1 emulates one)"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < OLDEST_CAPABILITY:
        return "this GPU is older than Ampere, which Triton needs"
    return missing_toolchain()


def wants_gpu_decoding(index: Index, data: DataConfig, device: torch.device) -> bool:
    """The choice that `data.decode` makes for this training split."""
    if data.decode == "cpu":
        return False
    if data.decode == "auto":
        if index.storage != "pack" or device.type != "cuda" or interpreting():
            return False
        return not gpu_decoding_obstacle(device) and take_census(index).suits_gpu
    if index.storage != "pack":
        raise UserError(
            "data.decode=gpu reads only packs; use data.decode=auto, or run `trainer pack` and "
            "give its output as data.root"
        )
    if obstacle := gpu_decoding_obstacle(device):
        raise UserError(f"data.decode=gpu cannot run: {obstacle}; use data.decode=auto")
    return True


@contextmanager
def cpu_source(workers: int | None, device: torch.device) -> Iterator[BatchSource]:
    with Loader(workers) as loader:
        yield CpuSource(loader, device)


@contextmanager
def open_source(train: Index, data: DataConfig, device: torch.device) -> Iterator[BatchSource]:
    """The source that `data.decode` picks for this training split. It serves other splits too."""
    kind = GpuSource if wants_gpu_decoding(train, data, device) else CpuSource
    with Loader(data.workers) as loader:
        yield kind(loader, device)
