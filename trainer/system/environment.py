"""What torchrun and SLURM's srun tell a process about its place in a job."""

import os
import re
import shutil
import subprocess

from trainer.system.errors import UserError


def launched_ranks() -> int | None:
    """The size of the job that a launcher made this process part of, if one did."""
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE"} <= set(os.environ) else None


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def is_lost_rank(error: RuntimeError) -> bool:
    """Whether a collective failed only because another process of a launched job has gone."""
    lost = re.search("Connection (closed|reset)|Broken pipe|remote process exited", str(error))
    return bool(lost and launched_ranks())


def adopt_slurm() -> None:
    """Under srun with several tasks, set the variables that torchrun would have set."""
    # SLURM_NTASKS is also set in the batch script itself, where there is only one process.
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    if launched_ranks() or tasks == "1":
        return
    os.environ.update(
        RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=tasks, LOCAL_RANK=os.environ["SLURM_LOCALID"]
    )
    if "MASTER_ADDR" not in os.environ:
        if not shutil.which("scontrol"):
            raise UserError("scontrol is not on PATH; set MASTER_ADDR to the job's first host")
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    job, step = (int(os.environ.get(name, "0")) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    # Different for jobs that share a host, and below the ports that Linux hands out by itself.
    os.environ.setdefault("MASTER_PORT", str(15000 + (job * 7 + step) % 15000))
