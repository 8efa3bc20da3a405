"""Check scripts/train.sbatch against a real SLURM: two ranks on two nodes, requeued ten times.

    python scripts/slurm_requeue.py [--requeues 10]

It needs root and the packages that scripts/slurm_cluster.sh names, and takes a few minutes. The
requeued run must end with the same weights as an unbroken one. It also checks that a command
typed inside `srun -n 2 --pty bash` runs alone, and how many cores each task counts.
"""

import argparse
import os
import pty
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

SCRIPTS = Path(__file__).resolve().parent
# A small network whose steps take a known time, so that each attempt makes only a few.
PLUGIN = """
import os, time, pathlib, torch, trainer

@trainer.register_model("paced")
class Paced(torch.nn.Sequential):
    def __init__(self, classes):
        pool = torch.nn.AdaptiveAvgPool2d(2)
        super().__init__(pool, torch.nn.Flatten(), torch.nn.Linear(12, classes))

    def forward(self, images):
        if self.training and torch.is_grad_enabled() and os.path.exists("slow"):
            pathlib.Path("stepped-" + os.environ.get("SLURM_RESTART_COUNT", "0")).touch()
            time.sleep(0.5)
        return super().forward(images)
"""
WORDS = "plugins=paced.py model=paced data=demo data.crop=16 data.workers=0 batch_size=8 epochs=3"
SETTINGS = [*WORDS.split(), "device=cpu"]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(condition: Callable[[], object], job: str) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        state = job_state(job)
        if state == "PENDING":
            # SLURM holds a requeued job back, because a start within the second in which its
            # credential was revoked would fail. A shorter wait than its own is enough.
            time.sleep(2)
            release = ["scontrol", "update", f"JobId={job}", "StartTime=now"]
            subprocess.run(release, capture_output=True, check=False)  # it may have started
        if state in ("FAILED", "CANCELLED") or time.monotonic() > deadline:
            logs = (Path(f"slurm-{job}.out"), Path("cluster/slurmctld.log"))
            endings = "\n".join(log.read_text()[-2000:] for log in logs)
            sys.exit(f"job {job} is {state}:\n{endings}")
        time.sleep(0.5)


def job_state(job: str) -> str:
    return output_of("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")


def check_requeues(count: int) -> None:
    Path("paced.py").write_text(PLUGIN)
    output_of("trainer", *SETTINGS, "devices=2", "output=unbroken")
    Path("slow").touch()
    sizes = ["--ntasks-per-node=1", "--gpus-per-node=1", "--cpus-per-task=1"]
    job = output_of("sbatch", "--parsable", *sizes, str(SCRIPTS / "train.sbatch"), *SETTINGS)
    for attempt in range(count):
        wait_until(Path(f"stepped-{attempt}").exists, job)
        output_of("scancel", "--batch", "--signal=USR1", job)  # as before the time limit
        print(f"warned attempt {attempt + 1}", flush=True)
    wait_until(Path(f"stepped-{count}").exists, job)
    Path("slow").unlink()
    wait_until(lambda: job_state(job) == "COMPLETED", job)
    saves = Path(f"slurm-{job}.out").read_text().count("SIGUSR1: saved")
    assert saves == count, f"{saves} saves for {count} warnings"
    requeued = torch.load(f"runs/slurm-{job}/last.pt")["model"]
    torch.testing.assert_close(requeued, torch.load("unbroken/last.pt")["model"], rtol=0, atol=0)
    print(f"{count} requeues in a row, and the weights equal an unbroken run's")


def check_places() -> None:
    code = (
        "from trainer.system import environment as e, processes as p; e.adopt_slurm(); "
        "print('place', e.world_size(), e.local_world_size(), p.usable_cores())"
    )
    report = shlex.join([sys.executable, "-c", code])
    two_tasks = ["srun", "--nodes=1", "--ntasks=2"]
    assert output_of(*two_tasks, "bash", "-c", report).splitlines() == ["place 2 2 1"] * 2

    # In a shell, `; true` keeps bash from replacing itself with the command.
    typed = f'if [ "$SLURM_PROCID" = 0 ]; then {report} > typed.txt; true; fi'
    _, terminal = pty.openpty()
    shell = [*two_tasks, "--pty", "bash", "-c", typed]
    subprocess.run(shell, stdin=terminal, stdout=terminal, check=True, timeout=60)
    assert Path("typed.txt").read_text().startswith("place 1 1")
    print("two tasks count a core each, and a command in `srun --pty` runs alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requeues", type=int, default=10)
    count = parser.parse_args().requeues
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["SLURM_CONF"] = f"{scratch}/cluster/slurm.conf"
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        os.environ["OMP_NUM_THREADS"] = "1"
        cluster = str(SCRIPTS / "slurm_cluster.sh")
        try:
            subprocess.run([cluster, "start", "cluster"], check=True)
            check_places()
            check_requeues(count)
        finally:
            subprocess.run([cluster, "stop", "cluster"], check=False)


if __name__ == "__main__":
    main()
