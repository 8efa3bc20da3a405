"""TensorBoard and W&B beside a run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.runs import metrics
from trainer import cli
from trainer.system.errors import Diverged
from trainer.training.loggers import Loggers


@pytest.mark.parametrize("is_blocked", [False, True])
def test_logging_outlives_its_tensorboard_folder(capsys, is_blocked):
    folder = Path("tensorboard")
    with Loggers(["tensorboard"], Path(), {}, step=0) as loggers:
        shutil.rmtree(folder)
        if is_blocked:
            folder.touch()
        for step in (1, 2):
            loggers.scalars({"loss": 1.0}, step)
            loggers.image("batch", lambda: np.zeros((8, 8, 3), np.uint8), step)
    assert len(capsys.readouterr().err.splitlines()) == is_blocked
    assert is_blocked or list(folder.iterdir())


def test_a_run_trains_without_a_place_for_its_curves(trainer, command, capsys):
    Path("run").mkdir()
    Path("run/tensorboard").touch()
    assert trainer(*command)["epochs"] == 2
    assert len([line for line in warnings_in(capsys) if "tensorboard" in line]) == 1


def warnings_in(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]


def use_wandb_offline(monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": "wandb-config",
        "CACHE_DIR": "wandb-cache",
        "DATA_DIR": "wandb-data",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)


def test_wandb_gets_the_curves_offline(trainer, command, monkeypatch, capsys):
    wandb = pytest.importorskip("wandb")
    use_wandb_offline(monkeypatch)
    trainer(*command, "log=[wandb]")
    wandb.teardown()
    assert not [line for line in warnings_in(capsys) if "wandb" in line]
    (record,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert repr(metrics("run")[-1]["val_loss"]).encode() in record.read_bytes()
    assert not Path("run/tensorboard").exists()


def test_wandb_leaves_the_callers_run_open_and_marks_a_diverged_one_failed(command, monkeypatch):
    wandb = pytest.importorskip("wandb")
    use_wandb_offline(monkeypatch)
    finish, codes = wandb.Run.finish, []
    monkeypatch.setattr(
        wandb.Run,
        "finish",
        lambda run, exit_code: codes.append(exit_code) or finish(run, exit_code),
    )
    callers = wandb.init()
    with pytest.raises(Diverged):
        cli.run([*command, "log=[wandb]", "optimizer.lr=1e9"])
    assert wandb.run is callers and "loss/main" not in dict(callers.summary)
    assert codes == [1]
    callers.finish(0)
    wandb.teardown()
