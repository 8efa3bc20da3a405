"""Runs that were saved under other defaults, by this version or by the released one."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.runs import (
    SMALL,
    TIMED,
    TINY,
    assert_same_run,
    load,
    metrics,
    settings,
    stopped_at_pause,
)
from trainer.config import groups
from trainer.config.commands.train import TrainConfig
from trainer.config.setting import as_dict, flatten, from_dict
from trainer.migrate.checkpoints import upgraded_checkpoint
from trainer.system.errors import UserError
from trainer.training import resume
from trainer.weights.checkpoint import FORMAT, Checkpoint

RECIPES = {1: ["standard", "fast", "paper"], 2: ["standard", "fast", "paper", "best"]}
STOP_AND_FINISH = """
import shutil, sys
from trainer import cli
from trainer.training.loop import Loop

pause = Loop.pause

def stopping(self):
    self.signals.append(15)
    pause(self)

for recipe in sys.argv[1].split():
    command = [*sys.argv[2:], f"recipe={recipe}"]
    Loop.pause = stopping
    try:
        cli.run([*command, f"output={recipe}"])
    except Exception as error:
        assert type(error).__name__ == "Interrupted"
        Loop.pause = pause
    shutil.copytree(recipe, f"{recipe}-finished")
    cli.run([*command, f"output={recipe}-finished"])
"""

RESOLVE = """
import json, sys
from dataclasses import asdict
from trainer.config.compose import compose

for words in json.loads(sys.argv[1]):
    config = compose("train", words)[0]
    config.data.crop = config.data.crop or config.model.size
    if config.optimizer.lr is None:
        config.optimizer.lr = config.recipe.lr * config.batch_size / config.recipe.batch_size
    config.compile = False
    print(json.dumps(asdict(config)))
"""
MODELS = ("alexnet", "googlenet", "inceptionv2", "inceptionv3")
COMMANDS = [
    *(
        [f"model={model}", f"recipe={recipe}"]
        for model in MODELS
        for recipe in ("standard", "fast", "paper")
    ),
    ["model=torchvision", "model.arch=resnet18", "recipe=fast"],
    ["recipe=fast", "optimizer=rmsprop", "schedule=step", "augment=googlenet", "batch_size=48"],
    ["recipe=fast", "optimizer.lr=0.2", "epochs=3", "data.crop=96", "seed=4", "model.dropout=0.1"],
]


def test_a_run_of_each_recipe_goes_on_as_the_released_version_would(trainer, each_release, photos):
    command = [*TINY, "epochs=1", "loss.aux_weight=0", f"data.root={photos}"]
    recipes = RECIPES[each_release.version]
    each_release.python(STOP_AND_FINISH, " ".join(recipes), *command)
    for recipe in recipes:
        assert (load(recipe)["format"], load(recipe)["step"]) == (each_release.version, 1)
        trainer(*command, f"recipe={recipe}", f"output={recipe}")
        ours, theirs = load(recipe), load(f"{recipe}-finished")
        for key in ("model", "live_model", "optimizer"):
            torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=0)
        (line,), (old_line,) = metrics(recipe), metrics(f"{recipe}-finished")
        assert ours["format"] == FORMAT
        for key in old_line.keys() - TIMED.keys():
            assert line[key] == pytest.approx(old_line[key]), key
    # A finished one is found finished, and can be made longer.
    assert (
        trainer(*command, "recipe=fast", "output=fast-finished")["top1"]
        == metrics("fast")[0]["val_top1"]
    )
    assert trainer("resume=fast-finished", "epochs=2")["epochs"] == 2


@pytest.fixture(scope="module")
def released_settings(released):
    return list(map(json.loads, released.python(RESOLVE, json.dumps(COMMANDS)).splitlines()))


def continued(saved_settings, *words):
    keys = "live_model optimizer rate scaler progress colour_axes fingerprint"
    keys += " model classes held_out step"
    known = {"format": 1, "config": saved_settings, "preprocessing": {}, "hardware": "", "epoch": 0}
    saved = Checkpoint.from_contents(upgraded_checkpoint(dict.fromkeys(keys.split()) | known))
    saved = replace(saved, config=as_dict(from_dict(TrainConfig, saved.config)))
    asked, stored = settings(*words, "output=run"), resume.stored_settings(saved, "run")
    config = resume.merged(asked, stored)
    resume.refuse_another_experiment(config, asked, saved)
    config = resume.with_new_rates(config, stored, 1000, saved.model)
    resume.allowed_changes(config, asked, saved, "")
    return config


def test_every_released_command_keeps_its_own_values(released_settings):
    for words, saved in zip(COMMANDS, released_settings, strict=True):
        now = flatten(as_dict(continued(saved, *words)))
        differing = {key for key, value in flatten(saved).items() if now[key] != value}
        assert differing == {"output", "compile"}, words


@pytest.mark.parametrize(
    "words",
    [
        "recipe=standard",
        "recipe=best",
        "model=alexnet recipe=fast",
        "recipe=fast optimizer=adamw",
        "recipe=fast optimizer=muon",
        "recipe=fast schedule=cosine",
        "recipe=fast augment.mixup=0.2",
        "recipe=fast recipe.lr=0.5",
        "recipe=fast batch_size=64",
        "",
    ],
)
def test_another_experiment_is_still_refused(released_settings, words):
    with pytest.raises(UserError, match="other settings"):
        continued(
            released_settings[COMMANDS.index(["model=googlenet", "recipe=fast"])], *words.split()
        )


def test_leaving_out_what_the_first_command_chose_is_another_experiment(released_settings):
    for left_out in COMMANDS[-1]:
        with pytest.raises(UserError, match="other settings"):
            continued(released_settings[-1], *(word for word in COMMANDS[-1] if word != left_out))


def test_a_run_keeps_its_values_when_defaults_change_or_settings_go(trainer, photos, monkeypatch):
    command = [*SMALL, f"data.root={photos}"]
    trainer(*command, "output=unbroken")
    with stopped_at_pause(2):
        trainer(*command, "output=run")
    saved = load("run")
    saved["config"]["augment"]["since_removed"] = 1
    saved["config"]["model"]["since_removed"] = 1
    del saved["config"]["balance"]
    torch.save(saved, "run/last.pt")
    shutil.copytree("run", "other")
    # As after an upgrade, the same options now stand for other values.
    shutil.copytree(groups.CONF, "conf")
    for path, old, new in (
        ("augment/standard", "min_area: 0.08", "min_area: 0.5"),
        ("recipe/standard/generic", "lr: 0.1", "lr: 9.0"),
        ("optimizer/sgd", "momentum: 0.9", "momentum: 0.5"),
    ):
        file = Path("conf", f"{path}.yaml")
        file.write_text(file.read_text().replace(old, new))
    private_hydra = partial(groups.private_hydra, Path("conf").absolute())
    monkeypatch.setattr(groups, "private_hydra", private_hydra)
    monkeypatch.setattr(groups, "_composed", groups._composed.__wrapped__)
    assert settings(*command).optimizer.momentum == 0.5
    trainer(*command, "output=run")
    assert_same_run("run", "unbroken")
    with pytest.raises(UserError, match=r"augment.min_area=0.5 \(was 0.08\)"):
        trainer(*command, "output=other", "augment.min_area=0.5")
    assert Path("other/last.pt").exists()
