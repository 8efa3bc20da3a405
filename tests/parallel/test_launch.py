import os
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import torch

from tests.parallel import ranks
from tests.runs import (
    SMALL,
    assert_same_run,
    kill_tree,
    load,
    metrics,
    settings,
    started,
    still_running,
    stopped_at_pause,
    wait_until,
)
from trainer.system import environment
from trainer.system.errors import UserError
from trainer.training.setup import prepared

SAVED = Path("run/last.pt").exists


@pytest.fixture
def command(photos):
    return [*SMALL, f"data.root={photos}", "save_minutes=0", "output=run"]


@pytest.fixture(scope="module")
def on_two_ranks(trainer, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    trainer(*SMALL, f"data.root={photos}", "devices=2", f"output={folder}")
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def stop_after_first_save(*command):
    with started(*command) as process:
        wait_until(SAVED, process)
        process.terminate()
        errors = process.communicate()[1]
    assert process.returncode == 143, errors
    return errors


@pytest.mark.parametrize("fault", ["TERM to the group", "a rank dies", "the launcher dies"])
def test_all_ranks_stop_together_and_the_same_command_resumes(
    trainer, command, on_two_ranks, fault
):
    with started(*command, "devices=2", "data.workers=1") as process:
        wait_until(SAVED, process)
        launcher = psutil.Process(process.pid)
        family = launcher.children(recursive=True)
        addresses = {
            each.laddr.ip for member in [launcher, *family] for each in member.net_connections()
        }
        if fault == "TERM to the group":
            os.killpg(process.pid, signal.SIGTERM)
        else:
            (launcher.children()[1] if fault == "a rank dies" else launcher).kill()
        errors = process.communicate(timeout=60)[1]
        assert still_running(family) == []
    assert addresses and addresses <= {"127.0.0.1", "::1"}
    assert "Traceback" not in errors and "leaked" not in errors
    assert errors.count("saved at step") == (fault == "TERM to the group")
    assert errors.count("rank 1 was killed by SIGKILL") == (fault == "a rank dies")
    assert errors.count("run folder") == 1
    trainer(*command, "devices=2")
    assert_same_run("run", on_two_ranks)


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [("raise", RuntimeError, "only on rank 1"), ("nan", UserError, "not finite at step 3")],
)
def test_a_fault_on_one_rank_is_the_error_shown(command, fault, kind, message):
    config = settings(*command, "devices=2")
    with prepared(config) as (run, launcher), pytest.raises(kind, match=message):
        launcher.run(ranks.faulty, run, fault)
    assert load("run")["step"] == 2


def test_three_ranks_resume_exactly(trainer, command):
    command += ["model.options.width=512"]  # enough weights for DDP to make several buckets
    trainer(*command, "devices=3", "save_minutes=5", "output=unbroken")
    stop_after_first_save(*command, "devices=3")
    trainer(*command, "devices=3", "save_minutes=5")
    assert_same_run("run", "unbroken")


def test_a_run_passes_from_the_split_to_one_device_to_ddp(trainer, command):
    command += ["model=alexnet", "data.crop=64", "model.dropout=0", "batch_size=4", "epochs=1"]
    split = "parallel=split", "devices=2"
    trainer(*command, *split, "save_minutes=5", "output=unbroken")
    stop_after_first_save(*command, *split)
    step = load("run")["step"]
    Path("copy").mkdir()
    os.link("run/last.pt", "copy/last.pt")
    trainer(*command, *split, "save_minutes=5", "output=copy")
    assert_same_run("copy", "unbroken")
    with stopped_at_pause(1):
        trainer(*command)
    assert load("run")["step"] == step + 1 < 6
    trainer(*command, "devices=2", "save_minutes=5")
    for key in ("model", "optimizer"):
        torch.testing.assert_close(load("run")[key], load("unbroken")[key], rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize("victim", ["host", "rank"])
def test_two_torchrun_agents_finish_after_a_kill(command, on_two_ranks, victim):
    torchrun = [
        *("-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3"),
        *("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-id=test"),
        "--local-addr=127.0.0.1",
    ]
    env = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    if victim == "host":  # otherwise torchrun never tells a new agent where the others are
        env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"

    def agent(is_host):
        options = f"--rdzv-conf=is_host={is_host},keep_alive_interval=1,last_call_timeout=1"
        return started(*command, launcher=[*torchrun, options, "-m", "trainer"], env=env)

    with ExitStack() as stack:
        first, second = (stack.enter_context(agent(is_host)) for is_host in (1, 0))
        wait_until(SAVED, second)
        kill_tree(second if victim == "host" else psutil.Process(second.pid).children()[0])
        assert len(load("run")["progress"]["history"]) < 2
        if victim == "host":
            second = stack.enter_context(agent(0))
        errors = [each.communicate(timeout=180)[1] for each in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), "\n".join(errors)
    assert_same_run("run", on_two_ranks)


def test_slurm_tasks_share_one_new_folder_and_save_on_its_warning(photos):
    job = os.environ | {
        "SLURM_STEP_NUM_TASKS": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    with ExitStack() as stack:
        tasks = []
        for rank in "10":
            env = job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
            command = *SMALL, f"data.root={photos}", "epochs=500", "gradient_exchange=bf16"
            tasks.append(stack.enter_context(started(*command, env=env)))
            time.sleep(1.1)
        wait_until(lambda: any(Path().glob("runs/*/metrics.jsonl")), tasks[0])
        tasks[0].send_signal(signal.SIGUSR1)
        errors = [task.communicate(timeout=60)[1] for task in tasks]
    assert [task.returncode for task in tasks] == [138, 138]
    assert "run folder" not in errors[0]
    (folder,) = Path("runs").iterdir()
    assert load(folder)["step"] >= metrics(folder)[-1]["step"]


def test_a_batch_script_without_srun_is_not_a_job_of_many_ranks(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"})
    environment.adopt_slurm()
    assert environment.launched_ranks() is None
