"""Validation views that are decoded once, and then kept in the host's memory."""

from collections.abc import Callable, Iterable, Iterator

from trainer.data.index import Index
from trainer.data.loading.loader import BatchRequest, Transform
from trainer.data.loading.source import BatchSource, DeviceBatch
from trainer.data.loading.stream import Stream
from trainer.system.environment import local_world_size
from trainer.system.hardware import Uploader
from trainer.system.host_memory import available_host_memory

# The share of spare memory that views may take. The rest also caches the training images.
HOST_SHARE = 1 / 4


class KeptViews:
    """Gives the very batches that `source` gave, so scores do not change.

    Batches are kept for as long as there is room, and the rest are decoded each time. A card's
    memory is left to the step: uploading a batch again runs beside the previous one's pass.
    """

    def __init__(self, source: BatchSource, index: Index, reserve: int) -> None:
        """`reserve` is the host's bytes that training will need beyond those at the first batch."""
        self.source = source
        self.index = index
        self.reserve = reserve
        self.device = source.device
        self.description = source.description
        self.kept: dict[tuple[bytes, Transform], DeviceBatch] = {}
        self._room: float | None = None
        self._upload = Uploader(self.device)

    @property
    def while_waiting(self) -> Callable[[], object]:
        return self.source.while_waiting

    @while_waiting.setter
    def while_waiting(self, function: Callable[[], object]) -> None:
        self.source.while_waiting = function

    def batches(self, index: Index, requests: Iterable[BatchRequest]) -> Stream[DeviceBatch]:
        if index is not self.index:
            return self.source.batches(index, requests)
        found = [(request, self.kept.get(_key(request))) for request in requests]
        decoded = self.source.batches(index, [request for request, kept in found if kept is None])

        def merged() -> Iterator[DeviceBatch]:
            for request, kept in found:
                if kept is None:
                    batch = next(decoded)
                    self._keep(batch)
                    yield batch
                else:
                    yield DeviceBatch(request, self._upload(kept.pixels), kept.failures)

        return Stream(merged(), decoded.close)

    def _keep(self, batch: DeviceBatch) -> None:
        if batch.request.draws is not None:  # a random crop is never asked for twice
            return
        if self._room is None:
            self._room = HOST_SHARE * (available_host_memory() / local_world_size() - self.reserve)
        if batch.pixels.nbytes <= self._room:
            self._room -= batch.pixels.nbytes
            self.kept[_key(batch.request)] = batch._replace(
                pixels=batch.pixels.to("cpu", copy=True)
            )


def _key(request: BatchRequest) -> tuple[bytes, Transform]:
    return request.rows.tobytes(), request.transform
