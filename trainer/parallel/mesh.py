"""The processes of a job as a data x tower grid, and the host-side messages between them."""

import io
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Mesh:
    """Neighbouring ranks form a pair of towers. The default is one process by itself."""

    rank: int = 0
    size: int = 1
    towers: int = 1
    data_group: Any = None  # the ranks that hold the same tower
    tower_group: Any = None  # this rank and its partner

    @classmethod
    def of_this_job(cls, towers: int) -> "Mesh":
        rank, size = dist.get_rank(), dist.get_world_size()
        if towers == 1:
            return cls(rank, size, 1, dist.group.WORLD)
        grid = torch.arange(size).view(-1, towers)
        data, _ = dist.new_subgroups_by_enumeration(grid.T.tolist())
        tower, _ = dist.new_subgroups_by_enumeration(grid.tolist())
        return cls(rank, size, towers, data, tower)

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

    def all_reduce_max(self, *values: int) -> list[int]:
        """A vote. It goes between CPUs, so it never waits for a GPU."""
        if self.size == 1:
            return list(values)
        votes = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(votes, dist.ReduceOp.MAX)
        return votes.tolist()

    def gather(self, value: Any) -> list[Any]:
        """Tensors and plain values from every rank, with each pair of towers counted once."""
        if self.size == 1:
            return [value]
        mine = _to_bytes(value)
        sizes = [torch.zeros(1, dtype=torch.int64) for _ in range(self.size)]
        dist.all_gather(sizes, torch.tensor([len(mine)]))
        longest = max(map(int, sizes))
        parts = [mine.new_empty(longest) for _ in sizes]
        dist.all_gather(parts, torch.nn.functional.pad(mine, (0, longest - len(mine))))
        values = [part[: int(size)] for part, size in zip(parts, sizes, strict=True)]
        return [_from_bytes(each) for each in values[:: self.towers]]

    def broadcast(self, value: Any) -> Any:
        if self.size == 1:
            return value
        data = _to_bytes(value if self.is_leader else None)
        (size,) = self.all_reduce_max(len(data) * self.is_leader)
        data = data if self.is_leader else data.new_empty(size)
        dist.broadcast(data, 0)
        return value if self.is_leader else _from_bytes(data)


# torch.distributed's own object collectives unpickle whatever arrives.
def _to_bytes(value: Any) -> Tensor:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def _from_bytes(data: Tensor) -> Any:
    return torch.load(io.BytesIO(data.numpy().tobytes()), weights_only=True)
