"""Signals, closed terminals, locks and SLURM's variables. These processes do not import torch."""

import errno
import fcntl
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.photos import write
from tests.runs import started, still_running, wait_until
from trainer.system import environment, files, host_memory, processes
from trainer.system.processes import on_stop_signal, owning_process

# The real `main`, around a loop that stands in for training.
PROGRAM = """
import ctypes, os, pathlib, sys, time
from trainer import cli
from trainer.system.console import progress, say
from trainer.system.errors import Interrupted
from trainer.system.processes import on_stop_signal, owning_process

def run(words):
    signals = []
    with owning_process(), on_stop_signal(signals.append):
        pathlib.Path("pid").write_text(str(os.getpid()))
        pathlib.Path("ready").touch()
        if "stuck" in words:  # in C, where Python's handlers never run
            mutex = ctypes.create_string_buffer(64)
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
        while not signals:
            time.sleep(0.01)
        say("saving")
        progress("epoch", 1).close()
        pathlib.Path("saved").write_text(str(signals[0]))
        raise Interrupted(signals[0], "stopped", "continue with this")

cli.run = run
cli.main()
"""
LAUNCHER = ("-c", PROGRAM)


def test_a_closed_terminal_saves_and_stops():
    keyboard, terminal = pty.openpty()
    code = "import os; os.login_tty(0)\n" + PROGRAM
    process = subprocess.Popen([sys.executable, "-c", code], stdin=terminal)
    os.close(terminal)
    wait_until(Path("ready").exists, process)
    os.close(keyboard)
    assert process.wait(30) == 128 + signal.SIGHUP
    assert Path("saved").exists()


def test_an_ignored_hangup_stays_ignored():
    code = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)\n" + PROGRAM
    with started(launcher=("-c", code)) as process:
        wait_until(Path("ready").exists, process)
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 128 + signal.SIGTERM


def test_ctrl_c_under_tee_still_says_how_to_continue():
    keyboard, terminal = pty.openpty()
    code = "import os; os.login_tty(0); r, w = os.pipe(); os.dup2(w, 2); os.close(r)\n" + PROGRAM
    process = subprocess.Popen([sys.executable, "-c", code], stdin=terminal)
    wait_until(Path("ready").exists, process)
    os.write(keyboard, b"\x03")
    assert process.wait(30) == 128 + signal.SIGINT
    assert b"continue with this" in os.read(keyboard, 1000)
    os.close(keyboard)
    os.close(terminal)


def test_a_second_ctrl_c_ends_a_stuck_process():
    with started("stuck", launcher=LAUNCHER) as process:
        wait_until(Path("ready").exists, process)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        time.sleep(0.5)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT


def test_a_rank_saves_and_stops_when_torchrun_dies():
    agent = ("-c", "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])")
    with started(PROGRAM, launcher=agent, env=os.environ | {"TORCHELASTIC_RUN_ID": "a"}) as process:
        wait_until(Path("ready").exists, process)
        rank = psutil.Process(int(Path("pid").read_text()))
        process.send_signal(signal.SIGUSR1)
        assert not still_running([rank])
    assert Path("saved").exists()


def test_a_signal_during_the_last_save_stops_the_next_fold():
    first, second, later = [], [], []
    with owning_process():
        with on_stop_signal(first.append):
            signal.raise_signal(signal.SIGTERM)
        with on_stop_signal(second.append):
            pass
    with owning_process(), on_stop_signal(later.append):
        pass
    assert (first, second, later) == ([signal.SIGTERM], [signal.SIGTERM], [])


def test_a_file_system_without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def fill_while_another_process_does(folder):
        for made in (folder, Path("cache")):
            made.mkdir()
            (made / "file").touch()

    monkeypatch.setattr(fcntl, "flock", refuse)
    with files.exclusive(Path("run")):
        files.write_text(Path("run/a"), "a")
    made = files.folder_made_once(Path("cache"), fill_while_another_process_does)
    assert (made / "file").exists()


@pytest.mark.parametrize(
    ("variables", "affinity", "expected"),
    [
        ("", 64, 64),
        ("LOCAL_WORLD_SIZE=8", 32, 4),
        ("SLURM_STEP_TASKS_PER_NODE=8(x2) SLURM_CPUS_ON_NODE=48", 64, 6),
        ("SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_NODEID=2 SLURM_CPUS_ON_NODE=48", 64, 12),
        ("SLURM_STEP_TASKS_PER_NODE=8 SLURM_CPUS_ON_NODE=64", 8, 8),
        ("SLURM_STEP_TASKS_PER_NODE=8 SLURM_CPUS_PER_TASK=4", 64, 4),
        ("SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_CPUS_PER_TASK=32 LOCAL_WORLD_SIZE=8", 32, 4),
    ],
)
def test_each_rank_counts_only_its_own_cores(variables, affinity, expected, monkeypatch):
    values = dict(word.split("=") for word in variables.split())
    if "SLURM_STEP_TASKS_PER_NODE" in values and "LOCAL_WORLD_SIZE" not in values:
        values |= {"SLURM_STEP_NUM_TASKS": "16", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    monkeypatch.setattr(os, "environ", values | {"MASTER_ADDR": "127.0.0.1"})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(affinity), raising=False)
    monkeypatch.setattr(processes, "CPU_QUOTA", write(Path("cpu.max"), "max 100000"))
    environment.adopt_slurm()
    assert processes.usable_cores() == expected
    Path("cpu.max").write_text("100000 100000")
    assert processes.usable_cores() == 1


@pytest.mark.parametrize(("start", "ranks"), [("os.login_tty(0)", 1), ("os.setsid()", 2)])
def test_only_a_command_typed_in_sruns_shell_runs_alone(start, ranks):
    variables = ["STEP_NUM_TASKS=2", "PROCID=0", "LOCALID=0", "PTY_PORT=1", "TASK_PID=1"]
    slurm = dict(f"SLURM_{word}".split("=") for word in variables) | {"MASTER_ADDR": "127.0.0.1"}
    code = f"import os; {start}; from trainer.system import environment as e; e.adopt_slurm()"
    code += "; os._exit(10 + e.world_size())"
    keyboard, terminal = pty.openpty()
    done = subprocess.run([sys.executable, "-c", code], stdin=terminal, env=os.environ | slurm)
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 10 + ranks


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon 300\nshmem 100"),
        (
            "4:memory:/job/step\n0::/",
            "memory/job",
            "memory.limit_in_bytes",
            "total_rss 300\ntotal_shmem 100",
        ),
    ],
)
def test_a_jobs_memory_limit_counts(tmp_path, monkeypatch, line, folder, limit, used):
    monkeypatch.setattr(host_memory, "OWN_CGROUPS", write(tmp_path / "own", f"{line}\n"))
    monkeypatch.setattr(host_memory, "CGROUPS", tmp_path)
    write(tmp_path / folder / limit, "1000\n")
    write(tmp_path / folder / "memory.stat", used)
    assert host_memory.available_host_memory() == 600
