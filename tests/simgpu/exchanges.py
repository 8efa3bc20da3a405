"""One of two ranks that make each kind of exchange: `exchanges.py RANK STORE`."""

import sys

import torch
import torch.distributed as dist

RANKS = 2


def part_of(rank):
    return torch.tensor([1.0, 2.0], device="cuda") * 10**rank


def make_every_exchange(rank):
    other = 1 - rank

    summed = part_of(rank)
    dist.all_reduce(summed)
    assert summed.tolist() == [11, 22]

    largest = part_of(rank).long()
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    assert largest.tolist() == [10, 20]

    reduced = part_of(rank)
    dist.reduce(reduced, dst=1)
    assert reduced.tolist() == ([11, 22] if rank == 1 else [1, 2])

    shared = part_of(rank)
    dist.broadcast(shared, src=1)
    assert shared.tolist() == [10, 20]

    gathered = [part_of(rank) for _ in range(RANKS)]
    dist.all_gather(gathered, part_of(rank))
    assert torch.cat(gathered).tolist() == [1, 2, 10, 20]

    share = torch.empty(1, device="cuda")
    dist.reduce_scatter(share, list(part_of(rank).chunk(RANKS)))
    assert share.item() == [11, 22][rank]

    # Both ranks begin by receiving, which only a group allows.
    received = torch.empty(2, device="cuda")
    swap = dist.P2POp(dist.irecv, received, other), dist.P2POp(dist.isend, part_of(rank), other)
    for request in dist.batch_isend_irecv(list(swap)):
        request.wait()
    assert received.equal(part_of(other))


if __name__ == "__main__":
    rank = int(sys.argv[1])
    torch.cuda.set_device(rank)
    store = dist.FileStore(sys.argv[2], RANKS)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=RANKS)
    make_every_exchange(rank)
    dist.destroy_process_group()
