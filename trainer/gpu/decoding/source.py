"""The batch source that decodes on the card, and the choice between it and the CPU's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

import torch

from trainer.config.data import DataConfig
from trainer.data.index import Index
from trainer.data.loading.loader import BatchRequest, Filled, Loader
from trainer.data.loading.source import BatchSource, CpuSource, DeviceBatch
from trainer.data.loading.stream import Stream
from trainer.data.pack import pack_format
from trainer.data.pack.census import take_census
from trainer.data.transforms.crops import TrainingCrop
from trainer.gpu.decoding.gather import Gatherer
from trainer.gpu.toolchain import triton_obstacle
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from trainer.gpu.decoding.decoder import GpuDecoder

# The device's buffer for records grows in these steps, so that the allocator can reuse it.
BUFFER_STEP = 4 << 20


class GpuSource(CpuSource):
    """Decodes a pack's training crops on the device. Test views are Pillow's, on the CPU."""

    def __init__(self, loader: Loader, device: torch.device) -> None:
        super().__init__(loader, device)
        self.description = "decoded on the GPU, from the pack"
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
        from trainer.gpu.decoding.decoder import GpuDecoder  # Triton may not be installed

        if quality not in self._decoders:
            self._decoders[quality] = GpuDecoder(quality, self.device)
        return self._decoders[quality]


def wants_gpu_decoding(index: Index, data: DataConfig, device: torch.device) -> bool:
    """The choice that `data.decode` makes for this training split."""
    if data.decode == "cpu":
        return False
    is_packed = index.storage == "pack" and not data.unlabelled
    if data.decode == "auto":
        is_possible = is_packed and not triton_obstacle(device)
        return is_possible and take_census(index).suits_gpu
    if not is_packed:
        raise UserError(
            "data.decode=gpu reads only packs, and no data.unlabelled",
            "use data.decode=auto, or run `trainer pack` and give its output as data.root",
        )
    if obstacle := triton_obstacle(device):
        raise UserError(f"data.decode=gpu cannot run: {obstacle}", "use data.decode=auto")
    return True


@contextmanager
def open_source(train: Index, data: DataConfig, device: torch.device) -> Iterator[BatchSource]:
    """The source that `data.decode` picks for this training split. It serves other splits too."""
    kind = GpuSource if wants_gpu_decoding(train, data, device) else CpuSource
    with Loader(data.workers) as loader:
        yield kind(loader, device)
