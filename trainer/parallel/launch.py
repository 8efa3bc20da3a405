"""Run a function on every rank: in this process, in ones started here, or under a launcher."""

import atexit
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from trainer.parallel.mesh import Mesh
from trainer.system.environment import launched_ranks
from trainer.system.errors import Interrupted, UserError
from trainer.system.hardware import choose_runtime
from trainer.system.plugins import import_plugins, imported_plugins
from trainer.system.processes import Child, ChildDied, on_stop_signal, usable_cores

# After one rank fails, the time that the others get to report; then they are killed.
GRACE_SECONDS = 2


class Launcher:
    def __init__(self, device: str, devices: int | None, towers: int = 1) -> None:
        self.kind, self.towers = choose_runtime(device, "auto").device.type, towers
        gpus = torch.cuda.device_count() if self.kind == "cuda" else 0
        self.launched = launched_ranks() is not None
        self.ranks = launched_ranks() or devices or gpus or towers
        if self.ranks % towers:
            raise UserError(f"parallel=split needs an even number of devices, not {self.ranks}")
        if not self.launched and 0 < gpus < self.ranks:
            raise UserError(f"devices={self.ranks}, but only {gpus} GPUs are visible")
        if self.kind == "mps" and self.ranks > 1:
            raise UserError("device=mps is a single device; use devices=1 or device=cpu")
        # Who takes part in the preparation that comes before `run`.
        self.mesh = _join(self.kind, towers, None) if self.launched and self.ranks > 1 else Mesh()

    def run(self, work: Callable[..., Any], *arguments: Any, handles_signals: bool = False) -> Any:
        """`work(mesh, *arguments)` on every rank. Returns this rank's result, or rank 0's."""
        if self.launched or self.ranks == 1:
            return work(self.mesh, *arguments)
        with ExitStack() as stack:
            store = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store"))
            children: list[Child] = []
            for rank in range(self.ranks):
                children.append(Child(f"rank {rank}", self._environment(rank)))
                stack.callback(children[-1].close)
            if handles_signals:
                stack.enter_context(on_stop_signal(partial(_forward, children)))
            for child in children:
                child.call(import_plugins, imported_plugins())
            for child in children:
                child.result()
                child.call(_run_rank, self.kind, self.towers, store, work, arguments)
            return _supervise(children)

    def _environment(self, rank: int) -> dict[str, str]:
        loopback = socket.if_indextoname(1)
        threads = os.environ.get("OMP_NUM_THREADS", max(1, usable_cores() // self.ranks))
        values = {
            "RANK": rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": self.ranks,
            "LOCAL_WORLD_SIZE": self.ranks,
            "OMP_NUM_THREADS": threads,
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
        return {name: str(value) for name, value in values.items()}


@cache
def _connect(kind: str, store_file: str | None) -> None:
    """Once for each process: the jobs of a sweep and the folds of kfold share the connections."""
    if kind == "cuda":
        torch.cuda.set_device(choose_runtime(kind, "auto").device)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store: dist.Store
    if store_file:
        # Ranks started here meet through a file: torch's TCP store listens on every interface.
        store = dist.FileStore(store_file, size)
    else:
        if missing := {"MASTER_ADDR", "MASTER_PORT"} - set(os.environ):
            raise UserError(f"RANK and WORLD_SIZE are set but {min(missing)} is not; use torchrun")
        # torchrun keeps its store across restarts, with the dead ranks' addresses still in it.
        shared, _, _ = next(dist.rendezvous("env://", rank, size))
        store = dist.PrefixStore(_agree_on_prefix(shared, rank, size), shared)
    backend = "cpu:gloo,cuda:nccl" if kind == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    atexit.register(dist.destroy_process_group)


def _agree_on_prefix(store: dist.Store, rank: int, size: int) -> str:
    """A name that no earlier attempt used. Each rank asks for it under a new name of its own."""
    mine = uuid.uuid4().hex
    if rank:
        store.set(f"asking/{rank}", mine)
        prefix = store.get(f"answer/{mine}").decode()
        store.add(f"joined/{prefix}", 1)
        return prefix
    while store.add(f"joined/{mine}", 0) < size - 1:
        for other in range(1, size):
            store.set(f"answer/{store.get(f'asking/{other}').decode()}", mine)
        time.sleep(0.05)
    return mine


def _join(kind: str, towers: int, store_file: str | None) -> Mesh:
    _connect(kind, store_file)
    return Mesh.of_this_job(towers)


def _run_rank(
    kind: str, towers: int, store: str, work: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    return work(_join(kind, towers, store), *arguments)


def _forward(children: list[Child], signal_number: int) -> None:
    for child in children:
        child.process.send_signal(signal_number)


def _supervise(children: list[Child]) -> Any:
    """A rank that raises keeps its connections open, so the first failure to arrive is the cause.

    Only a death breaks them, and then that is the cause, whatever the others raise.
    """
    waiting: dict[Any, Child] = {child.connection: child for child in children}
    results, failures, deadline = {}, list[Exception](), None
    while waiting and (ready := wait(waiting, deadline and max(0, deadline - time.monotonic()))):
        for connection in ready:
            child = waiting.pop(connection)
            try:
                results[child] = child.result()
            except Exception as error:
                failures.append(error)
                if not isinstance(error, Interrupted):
                    deadline = deadline or time.monotonic() + GRACE_SECONDS
    if failures:
        raise min(
            failures, key=lambda e: (not isinstance(e, ChildDied), isinstance(e, Interrupted))
        )
    return results[children[0]]
