"""Run a function on every rank: in this process, in ones started here, or under a launcher."""

import atexit
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.distributed as dist

from trainer.parallel.mesh import Mesh
from trainer.parallel.waiting import waiting_for
from trainer.system import environment
from trainer.system.environment import (
    launched_ranks,
    local_rank_variables,
    requested_threads,
    restored_environment,
)
from trainer.system.errors import Interrupted, OutOfMemory, UserError
from trainer.system.hardware import DeviceFacts, facts_of, own_device
from trainer.system.plugins import import_plugins, imported_plugins
from trainer.system.processes import Child, ChildDied, on_stop_signal, usable_cores
from trainer.system.registry import local_parts

# After one rank fails, the time that the others get to report; then they are killed.
GRACE_SECONDS = 2
# After one runs out of memory, the leader may still be writing the epoch that has just finished.
SAVING_SECONDS = 30


class Launcher:
    def __init__(
        self,
        device: str,
        devices: int | None,
        towers: int = 1,
        parts: Iterable[tuple[str, str]] = (),
    ) -> None:
        """`parts` are the kinds and names of all that the ranks will look up in a registry."""
        # Under torchrun every rank runs the script that registers such a name.
        if not launched_ranks() and (local := local_parts(parts)):
            if (devices or towers) > 1:
                raise UserError(
                    f"{local[0]} was registered in this process, so others cannot use it",
                    "move it to a file and add plugins=FILE, or run in one process",
                )
            devices = 1
        own = own_device(device)
        self.kind = own.type
        self.towers = towers
        gpus = torch.cuda.device_count() if self.kind == "cuda" else 0
        self.launched = launched_ranks() is not None
        self.ranks = launched_ranks() or devices or gpus or towers
        if self.ranks % towers:
            raise UserError(f"parallel=split needs an even number of devices, not {self.ranks}")
        if not self.launched and 0 < gpus < self.ranks:
            raise UserError(f"devices={self.ranks}, but only {gpus} GPUs are visible")
        if self.kind == "mps" and self.ranks > 1:
            raise UserError("device=mps is a single device", "use devices=1 or device=cpu")
        # Who takes part in the preparation that comes before `run`.
        self.mesh = Mesh()
        if self.launched and self.ranks > 1:
            self.mesh = _on_own_device(replace(host_mesh(), towers=towers), self.kind)
        starts_cards = self.kind == "cuda" and not self.launched
        used = [torch.device("cuda", n) for n in range(self.ranks)] if starts_cards else [own]
        # One of each kind among the devices that this process uses or starts ranks on.
        self._own_devices = {facts_of(each): each for each in reversed(used)}
        found = self.on_each_device(lambda device: tuple(facts_of(device)))
        # Each kind of device in the whole job.
        self.devices = [DeviceFacts(*facts) for facts in dict.fromkeys(found)]

    @property
    def replicas(self) -> int:
        return self.ranks // self.towers

    def on_each_device(self, ask: Callable[[torch.device], Any]) -> list[Any]:
        """The plain value that `ask` gives for each kind of device, the same on every rank."""
        devices = sorted(self._own_devices.values(), key=str)
        answers = self.mesh.all_gather(list(map(ask, devices)), "the other ranks' checks")
        return [answer for theirs in answers for answer in theirs]

    def run(
        self,
        work: Callable[..., Any],
        *arguments: Any,
        handles_signals: bool = False,
        captures: bool = False,
    ) -> Any:
        """`work(mesh, *arguments)` on every rank. Returns this rank's result, or rank 0's.

        `captures` says that a CUDA graph is to hold the ranks' exchanges.
        """
        if self.launched or self.ranks == 1:
            try:
                return work(_between_devices(self.mesh, self.kind, captures), *arguments)
            except BaseException:
                # NCCL's shutdown waits for exchanges that a failed job will never finish.
                atexit.unregister(dist.destroy_process_group)
                raise
        with ExitStack() as stack:
            store = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store"))
            children: list[Child] = []
            threads = requested_threads() or max(1, usable_cores() // self.ranks)
            for rank in range(self.ranks):
                variables = local_rank_variables(rank, self.ranks, threads)
                children.append(Child(f"rank {rank}", variables))
                stack.callback(children[-1].close)
            if handles_signals:
                stack.enter_context(on_stop_signal(partial(_forward, children)))
            for child in children:
                child.call(import_plugins, imported_plugins())
            for child in children:
                child.result()
                child.call(_run_rank, self.kind, self.towers, captures, store, work, arguments)
            return _supervise(children)


@cache
def _connect(store_file: str | None) -> tuple[Mesh, dict[str, str]]:
    """Connects this process, once. Also returns the variables that gloo's groups need."""
    variables = {}
    rank, size = environment.rank(), environment.world_size()
    store: dist.Store
    if store_file:
        # Ranks started here meet through a file: torch's TCP store listens on every interface.
        store = dist.FileStore(store_file, size)
    else:
        environment.check_rendezvous()
        # torchrun keeps its store across restarts, with the dead ranks' addresses still in it.
        shared, _, _ = next(dist.rendezvous("env://", rank, size))
        store = dist.PrefixStore(_agree_on_prefix(shared, rank, size), shared)
        variables = _gloo_interface(store, rank, size)
    os.environ.update(variables)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    atexit.register(dist.destroy_process_group)
    return Mesh.of_hosts(), variables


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


def _gloo_interface(store: dist.Store, rank: int, size: int) -> dict[str, str]:
    """gloo listens where the host's name points, and Debian points it at 127.0.1.1.

    Across hosts, each takes the interface that leads to another one instead.
    """
    store.set(f"host/{rank}", socket.gethostname())
    hosts = [store.get(f"host/{other}").decode() for other in range(size)]
    others = [host for host in hosts if host != socket.gethostname()]
    if not others or "GLOO_SOCKET_IFNAME" in os.environ:
        return {}
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        if socket.gethostbyname(socket.gethostname()).startswith("127."):
            probe.connect((others[0], 1))  # this only picks the route: nothing is sent
            for name, addresses in psutil.net_if_addrs().items():
                if any(address.address == probe.getsockname()[0] for address in addresses):
                    return {"GLOO_SOCKET_IFNAME": name}
    return {}


def host_mesh(store_file: str | None = None) -> Mesh:
    """The ranks of the job that this process was started in, or this process alone."""
    if environment.world_size() == 1:
        return Mesh()
    with waiting_for(f"all {environment.world_size()} ranks to start"):
        mesh, variables = _connect(store_file)
    os.environ.update(variables)
    return mesh


def _on_own_device(mesh: Mesh, kind: str) -> Mesh:
    if kind == "cuda":
        torch.cuda.set_device(own_device(kind))
        _refuse_shared_cards(mesh)
    return mesh


@cache
def _between_devices(mesh: Mesh, kind: str, captures: bool) -> Mesh:
    """The folds of kfold share these groups, since each of NCCL's holds memory on the card."""
    if mesh.size == 1:
        return mesh
    with restored_environment():
        if captures:
            # torch cannot capture exchanges otherwise. The loop then notices a lost rank itself.
            os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        return mesh.with_device_groups("cpu:gloo,cuda:nccl" if kind == "cuda" else "gloo")


def _refuse_shared_cards(mesh: Mesh) -> None:
    # NCCL takes ranks with different host IDs for different hosts.
    host = os.environ.get("NCCL_HOSTID", socket.gethostname())
    card = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
    if len(set(mesh.all_gather(f"{host} {card}"))) < mesh.size:
        raise UserError("two ranks have the same GPU", "start one process for each GPU")


def _run_rank(
    kind: str,
    towers: int,
    captures: bool,
    store: str,
    work: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> Any:
    mesh = _on_own_device(replace(host_mesh(store), towers=towers), kind)
    return work(_between_devices(mesh, kind, captures), *arguments)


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
                    grace = SAVING_SECONDS if isinstance(error, OutOfMemory) else GRACE_SECONDS
                    deadline = deadline or time.monotonic() + grace
    if failures:
        raise min(
            failures, key=lambda e: (not isinstance(e, ChildDied), isinstance(e, Interrupted))
        )
    return results[children[0]]
