"""`resume=`, the advice that leads to it, and the settings that shape a longer run."""

import json
import shlex
import shutil
import threading
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.photos import snapshot, write_classes
from tests.runs import (
    SMALL,
    assert_same_run,
    load,
    metrics,
    settings,
    started,
    stopped_at_pause,
    wait_until,
)
from trainer import cli
from trainer.system.errors import UserError
from trainer.training import loop, run_folder
from trainer.training.defaults import Hardware
from trainer.training.finetune import with_source
from trainer.training.plan import resolve
from trainer.training.state import Progress
from trainer.training.stepper import Stepper

PLUGINS = next(word for word in SMALL if word.startswith("plugins="))


def resolved(config, images, replicas=1, gigabytes=64):
    config, source = with_source(config)
    return resolve(config, images, source, Hardware(replicas, gigabytes << 30))


def advised(error):
    return shlex.split(error.value.advice.rpartition(": trainer ")[2])


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon", "adamax"])
def test_resume_needs_no_other_setting(trainer, command, optimizer):
    command += [f"optimizer={optimizer}", "augment.mixup=0.2", "seed=3"]
    trainer(*command, "output=unbroken")
    with stopped_at_pause(2):
        trainer(*command)
    trainer("resume=run", PLUGINS)
    assert_same_run("run", "unbroken")
    assert not Path("run/changes.jsonl").exists()


def test_an_extended_run_learns_again_and_survives_a_stop(trainer, command):
    trainer(*command)
    first = metrics("run")
    shutil.copytree("run", "unbroken")
    trainer("resume=unbroken", "epochs=5", PLUGINS)
    with stopped_at_pause(2):
        trainer("resume=run", "epochs=5", PLUGINS)
    assert trainer("resume=run", PLUGINS)["epochs"] == 5
    assert_same_run("run", "unbroken")
    lines = metrics("run")
    assert lines[:2] == first
    assert lines[2]["lr"] > 5 * lines[1]["lr"]
    change = json.loads(Path("run/changes.jsonl").read_text())
    assert change == {"step": 6, "epoch": 2, "changed": {"epochs": [2, 5]}}
    curve = EventAccumulator("run/tensorboard").Reload().Scalars("val/top1")
    assert [point.step for point in curve] == [3, 6, 9, 12, 15]


@pytest.mark.parametrize(
    "setting", ["model=googlenet", "seed=1", "batch_size=4", "optimizer=adamw", "recipe=best"]
)
def test_resume_refuses_another_experiment(trainer, command, setting):
    trainer(*command)
    before = snapshot(Path("run"))
    with pytest.raises(UserError, match="another experiment"):
        trainer("resume=run", PLUGINS, setting)
    with pytest.raises(UserError, match="epochs=2 or more"):
        trainer("resume=run", PLUGINS, "epochs=1")
    assert snapshot(Path("run")) == before


def test_the_advice_of_a_refusal_works(trainer, command):
    trainer(*command)
    with pytest.raises(UserError, match="resume=run") as error:
        trainer(*command, "epochs=3")
    assert trainer(*advised(error))["epochs"] == 3


def test_a_diverged_run_keeps_its_last_good_checkpoint_and_the_advice_works(
    trainer, command, monkeypatch
):
    step = Stepper.__call__

    def unstable(self, inputs, number, factor):
        is_too_fast = number == 4 and self.learner.config.optimizer.lr > 0.05
        return step(self, inputs, number, 1e38 * 1e38 if is_too_fast else factor)

    monkeypatch.setattr(Stepper, "__call__", unstable)
    with pytest.raises(UserError, match=r"not finite.*last good checkpoint") as error:
        trainer(*command, "optimizer.lr=0.1", "save_minutes=0")
    assert load("run")["step"] == 4
    assert all(tensor.isfinite().all() for tensor in load("run")["model"].values())
    assert trainer(*advised(error))["epochs"] == 2
    assert load("run")["config"]["optimizer"]["lr"] == 0.01


def test_validations_are_spaced_and_epochs_kept(trainer, command):
    result = trainer(*command, "epochs=5", "eval_every=2", "keep=2")
    assert [line["epoch"] for line in metrics("run") if line["val_top1"] is not None] == [2, 4, 5]
    assert result["best_epoch"] in (2, 4, 5)
    assert sorted(path.name for path in Path("run").glob("epoch*")) == ["epoch-4.pt", "epoch-5.pt"]
    torch.testing.assert_close(load("run", "epoch-5.pt")["model"], load("run")["model"])
    trainer(*command, "epochs=5", "output=every")
    torch.testing.assert_close(load("every")["model"], load("run")["model"], rtol=0, atol=0)


def test_patience_ends_a_run_that_gains_nothing(trainer, command, monkeypatch):
    validate, scores = loop.Loop.validate, iter([10, 30, 30, 20, 20, 20])
    monkeypatch.setattr(loop.Loop, "validate", lambda self: validate(self) | {"top1": next(scores)})
    assert trainer(*command, "epochs=9", "patience=2")["epochs"] == 4
    assert trainer(*command, "epochs=9", "patience=2")["epochs"] == 4
    assert trainer("resume=run", PLUGINS, "epochs=10")["epochs"] == 6


@pytest.mark.parametrize(("best_by", "epoch"), [("top1", 1), ("balanced", 2), ("loss", 3)])
def test_best_by_ranks_on_images_that_are_not_copies(best_by, epoch):
    rows = (90, 50, 0.5), (80, 70, 0.6), (70, 60, 0.4)
    figures = [dict(zip(("top1", "balanced_top1", "loss"), row, strict=True)) for row in rows]
    lines = [
        {"epoch": at, "val_top1": at, "val_without_copies": own}
        for at, own in enumerate(figures, 1)
    ]
    assert Progress(history=lines).best(best_by)["epoch"] == epoch


@pytest.mark.parametrize(
    ("words", "images", "gigabytes", "batch"),
    [
        ("", 1_281_167, 8, 256),
        ("", 9_000, 80, 128),
        ("", 9_000, 8, 32),
        ("", 2_000, 24, 32),
        ("", 200, 24, 16),
        ("", 12, 24, 12),
        ("batch_size=256", 2_000, 24, 256),
        ("recipe.batch_size=128", 9_000, 80, 128),
    ],
)
def test_a_small_set_gets_a_small_batch(words, images, gigabytes, batch):
    config = resolved(settings(*words.split()), images, gigabytes=gigabytes)
    assert config.batch_size == batch
    assert config.optimizer.lr == pytest.approx(0.06 * batch / config.recipe.batch_size)


def test_inception_v3_at_its_papers_batch_has_its_papers_rate():
    config = settings("model=inceptionv3", "recipe=paper", "batch_size=1600")
    assert resolved(config, 1_281_167, replicas=50).optimizer.lr == 0.045


def test_the_opening_lines_of_a_small_lopsided_set(trainer, capsys):
    write_classes(Path("set"), ["common"], 60)
    write_classes(Path("set"), ["_", "rare"], 5, seed=1)
    trainer(*SMALL, "data.root=set", "epochs=12", "optimizer.lr=0.1", "loss.label_smoothing=0.2")
    errors = capsys.readouterr().err
    for expected in ("init=pretrained", "balance=true", "best_by=balanced", "expected time"):
        assert errors.count(expected) == 1
    assert "no better than chance" not in errors


def test_a_write_goes_on_beside_the_steps_from_a_snapshot(trainer, command, monkeypatch):
    save, step, stepped, seen = run_folder.save, Stepper.__call__, threading.Event(), []

    def slow_save(folder, state):
        if state.epoch == 1:
            before = {name: value.clone() for name, value in state.model.items()}
            seen.append(stepped.wait(60))
            torch.testing.assert_close(state.model, before, rtol=0, atol=0)
        save(folder, state)

    def noting_step(self, inputs, number, factor):
        result = step(self, inputs, number, factor)
        if number == 4:
            stepped.set()
        return result

    monkeypatch.setattr(run_folder, "save", slow_save)
    monkeypatch.setattr(Stepper, "__call__", noting_step)
    trainer(*command)
    assert seen == [True]


def test_muons_decay_follows_the_length_of_the_run_and_fine_tuning_does_without_muon(finished_run):
    def optimizer(images, *words):
        config = settings("recipe=fast", "model=googlenet", "batch_size=256", *words)
        return resolved(config, images).optimizer

    decays = [optimizer(256 * steps, "epochs=1").muon_decay for steps in (100, 700, 75_000)]
    assert decays == pytest.approx([0.3, 0.1, 0.006], rel=0.06)
    assert optimizer(2000, f"init={finished_run}").name == "adamw"
    assert optimizer(2000, f"init={finished_run}", "optimizer.lr=0.01").name == "sgd"
    asked = optimizer(2000, f"init={finished_run}", "optimizer=muon")
    assert (asked.muon_lr, asked.muon_decay) == (0.003, 0.01)


def test_a_stopped_sweep_goes_on_under_the_same_command(command):
    sweep = ["--multirun", *command, "seed=0,1"]
    with started(*sweep, "save_minutes=0") as process:
        wait_until(Path("run/1/last.pt").exists, process)
        process.terminate()
        assert process.communicate()[1].endswith("the same command continues the sweep\n")
    cli.run(sweep)
    assert sorted(map(str, Path().rglob("last.pt"))) == ["run/0/last.pt", "run/1/last.pt"]
    assert len(metrics("run/1")) == 2


def test_a_change_to_a_finished_run_needs_more_epochs_and_the_advice_has_them(trainer, command):
    trainer(*command)
    before = snapshot(Path("run"))
    with pytest.raises(UserError, match="has done its 2 epochs") as resumed:
        trainer("resume=run", PLUGINS, "optimizer.lr=0.001")
    with pytest.raises(UserError, match="other settings") as repeated:
        trainer(*command, "optimizer.lr=0.001")
    assert snapshot(Path("run")) == before
    assert advised(resumed) == advised(repeated)
    assert trainer(*advised(resumed))["epochs"] == 4
    with pytest.raises(UserError, match="go on with its own") as first_command:
        trainer(*command)
    assert trainer(*advised(first_command))["epochs"] == 4


@pytest.mark.parametrize(
    "setting", ["optimizer.muon_lr=1", "schedule.every=3", "loss.temperature=4"]
)
def test_resume_refuses_a_change_without_effect(trainer, command, setting):
    trainer(*command)
    with pytest.raises(UserError, match="has no effect"):
        trainer("resume=run", PLUGINS, "epochs=3", setting)


def test_naming_a_runs_own_recipe_again_changes_nothing(trainer, command):
    trainer(*command, "recipe=fast")
    before = load("run")["config"]
    trainer("resume=run", PLUGINS, "recipe=fast")
    assert load("run")["config"] == before


def test_the_advice_for_another_schedule_keeps_an_automatic_batch(trainer, command):
    command.remove("batch_size=8")
    trainer(*command)
    with pytest.raises(UserError, match="go on with these") as error:
        trainer(*command, "schedule=linear")
    assert "batch_size" not in str(error.value)
    trainer(*advised(error))
    assert load("run")["config"]["schedule"]["name"] == "linear"


def test_an_extended_muon_run_gets_the_decay_of_a_run_of_its_length(trainer, command):
    def decay(run):
        return load(run)["config"]["optimizer"]["muon_decay"]

    command += ["optimizer=muon", "optimizer.muon_lr=0.5"]
    trainer(*command)
    short = decay("run")
    trainer("resume=run", PLUGINS, "epochs=5")
    trainer(*command, "epochs=5", "output=straight")
    assert decay("run") == decay("straight") < short
    trainer(*command, "optimizer.muon_decay=0.2", "output=chosen")
    trainer("resume=chosen", PLUGINS, "epochs=5")
    assert decay("chosen") == 0.2


@pytest.mark.parametrize("way", ["resume=", "the same command"])
def test_a_resumed_run_can_be_repeated_with_the_settings_that_were_chosen(trainer, command, way):
    command += ["data.crop=40", "optimizer.lr=0.002"]
    with stopped_at_pause(2):
        trainer(*command)
    trainer(*(["resume=run", PLUGINS] if way == "resume=" else command))
    trainer("config=run", PLUGINS, "output=again")
    assert_same_run("run", "again")


def test_accumulation_keeps_an_automatic_batch():
    configs = (settings(f"accumulate={passes}") for passes in (1, 2, 4))
    assert [resolved(config, 9000, gigabytes=8).batch for config in configs] == [32, 32, 32]


def test_a_sweep_goes_on_past_a_job_that_diverges(command, capsys):
    with pytest.raises(UserError, match=r"job 1 of 3.*not finite"):
        cli.run(["--multirun", *command, "optimizer.lr=1e9,0.01,0.02"])
    assert [len(metrics(f"run/{job}")) for job in (1, 2)] == [2, 2]
    assert "img/s" in capsys.readouterr().out


def test_the_advice_to_leave_a_stepped_schedule_works(trainer, command):
    trainer(*command, "schedule=step")
    with pytest.raises(UserError, match="go on with these") as error:
        trainer(*command, "schedule=cosine")
    trainer(*advised(error))
    assert load("run")["config"]["schedule"]["name"] == "cosine"
