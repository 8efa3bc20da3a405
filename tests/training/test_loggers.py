"""TensorBoard and W&B beside a run."""

import shutil
from pathlib import Path

import pytest

from tests.runs import (
    metrics,
)
from trainer import cli
from trainer.system.errors import UserError
from trainer.training import loop


@pytest.mark.parametrize("harm", ["deleted", "blocked"])
def test_training_outlives_its_tensorboard_folder(trainer, command, monkeypatch, capsys, harm):
    pause = loop.Loop.pause

    def harmful(self):
        shutil.rmtree("run/tensorboard", ignore_errors=True)
        if harm == "blocked":
            Path("run/tensorboard").touch()
        pause(self)

    monkeypatch.setattr(loop.Loop, "pause", harmful)
    assert trainer(*command)["epochs"] == 2
    assert capsys.readouterr().err.count("cannot log to tensorboard") == (harm == "blocked")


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
    assert "cannot log" not in capsys.readouterr().err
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
    with pytest.raises(UserError, match="not finite"):
        cli.run([*command, "log=[wandb]", "optimizer.lr=1e9"])
    assert wandb.run is callers and "loss/main" not in dict(callers.summary)
    assert codes == [1]
    callers.finish(0)
    wandb.teardown()
