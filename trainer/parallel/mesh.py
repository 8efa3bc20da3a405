"""The processes of a job as a data x tower grid, and the host-side messages between them."""

import io
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from trainer.parallel.waiting import waiting_for

# A dead rank breaks its connections at once, so a long wait only means that one is busy: the leader
# may index, measure or download for hours.
HOST_TIMEOUT = timedelta(days=7)
OTHER_RANKS = "the other ranks"


@dataclass(frozen=True)
class Mesh:
    """Neighbouring ranks form a pair of towers. The default is one process by itself."""

    rank: int = 0
    size: int = 1
    towers: int = 1
    data_group: Any = None  # the ranks that hold the same tower
    tower_group: Any = None  # this rank and its partner
    host_group: Any = None  # all ranks, between their CPUs

    @classmethod
    def of_hosts(cls) -> "Mesh":
        """This job's ranks, which can exchange only the host's messages so far."""
        host = dist.new_group(backend="gloo", timeout=HOST_TIMEOUT)
        return cls(dist.get_rank(), dist.get_world_size(), host_group=host)

    def with_device_groups(self, backend: str) -> "Mesh":
        grid = torch.arange(self.size).view(-1, self.towers)
        data, _ = dist.new_subgroups_by_enumeration(grid.T.tolist(), backend=backend)
        if self.towers == 1:
            return replace(self, data_group=data)
        tower, _ = dist.new_subgroups_by_enumeration(grid.tolist(), backend=backend)
        return replace(self, data_group=data, tower_group=tower)

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def data_rank(self) -> int:
        return self.rank // self.towers

    @property
    def data_size(self) -> int:
        return self.size // self.towers

    @property
    def tower(self) -> int:
        return self.rank % self.towers

    def all_reduce_max(self, *values: int, what: str = OTHER_RANKS) -> list[int]:
        """It goes between CPUs, so it never waits for a GPU. A long wait names `what`."""
        if self.size == 1:
            return list(values)
        largest = torch.tensor(values, dtype=torch.int64)
        with waiting_for(what):
            dist.all_reduce(largest, dist.ReduceOp.MAX, self.host_group)
        return largest.tolist()

    def min(self, value: int) -> int:
        return -self.all_reduce_max(-value)[0]

    def all_arrive(self, timeout: timedelta) -> bool:
        if self.size == 1:
            return True
        barrier = dist.barrier(self.host_group, async_op=True)
        assert barrier
        try:
            with waiting_for(OTHER_RANKS):
                return barrier.wait(timeout)
        except RuntimeError:
            return False

    def gather(self, value: Any, what: str = OTHER_RANKS) -> list[Any]:
        """Tensors and plain values from every rank, with each pair of towers counted once."""
        return self.all_gather(value, what)[:: self.towers]

    def first_fault(self, fault: str | None) -> str | None:
        """The same on every rank: the lowest rank's fault, if any has one."""
        return next(filter(None, self.all_gather(fault, "the other ranks' checks")), None)

    def all_gather(self, value: Any, what: str = OTHER_RANKS) -> list[Any]:
        if self.size == 1:
            return [value]
        mine = _to_bytes(value)
        own_size = [len(mine) if rank == self.rank else 0 for rank in range(self.size)]
        sizes = self.all_reduce_max(*own_size, what=what)
        parts = [mine.new_empty(max(sizes)) for _ in sizes]
        padded = torch.nn.functional.pad(mine, (0, max(sizes) - len(mine)))
        dist.all_gather(parts, padded, self.host_group)
        return [_from_bytes(part[:size]) for part, size in zip(parts, sizes, strict=True)]

    def broadcast(self, value: Any, what: str = "the leader") -> Any:
        """The leader's `value`."""
        if self.size == 1:
            return value
        data = _to_bytes(value if self.is_leader else None)
        (size,) = self.all_reduce_max(len(data) if self.is_leader else 0, what=what)
        data = data if self.is_leader else data.new_empty(size)
        dist.broadcast(data, 0, self.host_group)
        return value if self.is_leader else _from_bytes(data)


ALONE = Mesh()


# torch.distributed's own object collectives unpickle whatever arrives.
def _to_bytes(value: Any) -> Tensor:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def _from_bytes(data: Tensor) -> Any:
    return torch.load(io.BytesIO(data.numpy().tobytes()), weights_only=True)
