"""Whole commands on the card at hand, or on simulated cards of a chosen kind."""

import os
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from tests.runs import started
from tests.simgpu.runner import is_simulated

PLUGINS = f"plugins={Path(__file__).with_name('plugins.py')}"
ON_A_CARD = [PLUGINS, "device=cuda", "batch_size=8", "epochs=2", "data.workers=0", "log=[]"]
KERNELS = "fused kernels in one CUDA graph"
GRAPH = "PyTorch's layers in one CUDA graph"
PLAIN = "PyTorch's layers"


def cards(**settings):
    """The environment in which the simulator has these cards, such as `count=2`."""
    return os.environ | {f"SIMGPU_{key.upper()}": str(value) for key, value in settings.items()}


def run_on(env, *words, status=0):
    """Returns what the command wrote to stderr."""
    with started(*words, env=env, step_seconds=0) as process:
        errors = process.communicate(timeout=900)[1]
    assert process.returncode == status, errors
    return errors


@contextmanager
def two_ranks(*words, env=None):
    """Two processes, as torchrun starts them. On one card, NCCL is told that they are two hosts."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    loopback = socket.if_indextoname(1)
    job = (env or cards(count=2)) | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "NCCL_SOCKET_IFNAME": loopback,
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_IB_DISABLE": "1",
    }
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            own = job | {"RANK": rank, "LOCAL_RANK": rank}
            if torch.cuda.device_count() == 1 and not is_simulated():
                own["NCCL_HOSTID"] = f"host{rank}"
            ranks.append(stack.enter_context(started(*words, env=own, step_seconds=0)))
        yield ranks


def run_on_two_ranks(*words, env=None, status=0):
    with two_ranks(*words, env=env) as ranks:
        errors = [rank.communicate(timeout=900)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [status] * 2, "\n".join(errors)
    return errors[0]


def assert_ran(errors, execution, runs=1):
    assert errors.count(f", with {execution}\n") == runs, errors
    assert "warning: not" not in errors, errors
