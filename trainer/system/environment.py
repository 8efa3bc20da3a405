"""What torchrun and SLURM's srun tell a process about its place in a job."""

import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from trainer.system.errors import UserError

_JOB_CORES = "TRAINER_JOB_CORES"


@contextmanager
def restored_environment() -> Iterator[None]:
    """Variables that are set inside get their earlier values back."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def launched_ranks() -> int | None:
    """The size of the job that a launcher made this process part of, if one did."""
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE"} <= set(os.environ) else None


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def world_size() -> int:
    return launched_ranks() or 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def local_world_size() -> int:
    """The job's ranks on this host."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def ranks_in_task() -> int:
    """The ranks that share the cores of this SLURM task; without SLURM, all those on this host."""
    return max(1, local_world_size() // _slurm_tasks_on_host())


def granted_cores() -> int | None:
    """The cores that a sweep gave this job, or that SLURM gave this task."""
    if cores := os.environ.get(_JOB_CORES) or os.environ.get("SLURM_CPUS_PER_TASK"):
        return int(cores)
    if cores := os.environ.get("SLURM_CPUS_ON_NODE"):
        return max(1, int(cores) // _slurm_tasks_on_host())
    return None


def job_variables(cores: int) -> dict[str, str]:
    """The environment of one of a sweep's jobs that run side by side."""
    return {_JOB_CORES: str(cores), "OMP_NUM_THREADS": str(requested_threads() or cores)}


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def requested_threads() -> int | None:
    """The user's or the launcher's OMP_NUM_THREADS, which may be a list for nested levels."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(outermost) if outermost.isdecimal() else None


def check_rendezvous() -> None:
    if missing := {"MASTER_ADDR", "MASTER_PORT"} - set(os.environ):
        raise UserError(f"RANK and WORLD_SIZE are set but {min(missing)} is not", "use torchrun")


def local_rank_variables(index: int, ranks: int, threads: int) -> dict[str, str]:
    """The environment of one of `ranks` processes that talk to each other on this host only."""
    loopback = socket.if_indextoname(1)
    values = {
        "RANK": index,
        "LOCAL_RANK": index,
        "WORLD_SIZE": ranks,
        "LOCAL_WORLD_SIZE": ranks,
        "OMP_NUM_THREADS": requested_threads() or threads,
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    return {name: str(value) for name, value in values.items()}


def is_lost_rank(error: RuntimeError) -> bool:
    """Whether a collective failed only because another process of a launched job has gone."""
    lost = re.search("Connection (closed|reset)|Broken pipe|remote process exited", str(error))
    return bool(lost and launched_ranks())


def adopt_slurm() -> None:
    """Under srun with several tasks, set the variables that torchrun would have set."""
    # SLURM_NTASKS is also set in the batch script itself, where there is only one process.
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    if launched_ranks() or tasks == "1" or _is_in_slurm_shell():
        return
    os.environ.update(
        RANK=os.environ["SLURM_PROCID"],
        WORLD_SIZE=tasks,
        LOCAL_RANK=os.environ["SLURM_LOCALID"],
        LOCAL_WORLD_SIZE=str(_slurm_tasks_on_host()),
    )
    if "MASTER_ADDR" not in os.environ:
        if not shutil.which("scontrol"):
            raise UserError("scontrol is not on PATH", "set MASTER_ADDR to the job's first host")
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    job = int(os.environ.get("SLURM_JOB_ID", "0"))
    step = int(os.environ.get("SLURM_STEP_ID", "0"))
    # Different for jobs that share a host, and below the ports that Linux hands out by itself.
    os.environ.setdefault("MASTER_PORT", str(15000 + (job * 7 + step) % 15000))


def _is_in_slurm_shell() -> bool:
    """In `srun -n 2 --pty bash` only the first task has the terminal, and runs what is typed."""
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    # The tasks of an srun that was typed in that shell inherit its variables, but not its terminal.
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _slurm_tasks_on_host() -> int:
    """SLURM writes 2(x3),1 for three hosts with two tasks and a fourth with one."""
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE")
    if not listed or _is_in_slurm_shell():
        return 1
    counts = []
    for tasks, hosts in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        counts += [int(tasks)] * int(hosts or 1)
    return counts[int(os.environ.get("SLURM_NODEID", "0"))]
