import re
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tests.runs import settings
from trainer import cli
from trainer.config import CONF
from trainer.config.compose import compose
from trainer.config.reference import entries
from trainer.config.schema import FIELDS, SCHEMAS
from trainer.config.setting import flatten
from trainer.config.unused import is_offered
from trainer.system.errors import UserError


def command_line(*words):
    return subprocess.run([sys.executable, "-m", "trainer", *words], capture_output=True, text=True)


def refusal(words):
    with pytest.raises(UserError) as error:
        cli.run(words.split())
    assert "\n" not in str(error.value)
    assert not list(Path().iterdir())
    return error.value


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("model=googlnet", "googlnet alexnet googlenet"),
        ("recipe=quick", "quick fast paper standard"),
        ("model=torchvision recipe=paper", "torchvision recipe=paper recipe=standard"),
        ("model=torchvision", "model.arch"),
        ("epochs=many", "epochs many"),
        ("epochs=0", "epochs=0 1"),
        ("optimizer.lr=nan", "optimizer.lr=nan 0"),
        ("output=", "output"),
        ("config=", "config"),
        ("model=alexnet", "data.root"),
        ("data.root=nowhere", "nowhere"),
        ("data.root=. output=../elsewhere", "images"),
        ("model=inceptionv3 data.crop=32", "data.crop=32 75"),
        ("+model.towers=one", "googlenet model.towers"),
        ("parallel=split", "parallel=split model=alexnet"),
        ("model=alexnet parallel=split devices=3 device=cpu data.root=. output=../a", "split 3"),
        ("model=alexnet parallel=split model.towers=full", "model.towers=two"),
        ("freeze=true", "freeze=true init="),
        ("eval data=demo", "checkpoint="),
        ("eval data.root=. checkpoint=runs/typo", "runs/typo"),
        ("eval data.root=. checkpoint=pretrained:inception3", "inceptionv3"),
        ("eval checkpoint=a crops=5", "crops=5 10 144"),
    ],
)
def test_a_mistake_is_one_line_that_names_it_and_leaves_nothing_behind(words, names):
    message = str(refusal(words))
    assert [name for name in names.split() if name not in message] == []


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("epoch=3", "epochs"),
        ("+epoch=3", "epochs"),
        ("+data.corp=3", "data.crop"),
        ("lr=0.1", "optimizer.lr"),
        ("evaal", "eval"),
    ],
)
def test_a_slip_is_answered_with_the_nearest_name(words, meant):
    assert f"'{meant}'" in refusal(words).advice


def test_an_empty_path_is_refused_before_the_command_runs():
    with pytest.raises(UserError, match=r"data\.root"):
        settings("data.root=")


def test_a_mistake_exits_non_zero_without_a_traceback():
    result = command_line("+epoch=3")
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)


@pytest.mark.parametrize(
    "path", ["epoch=3.pt", "my data (v2)", "a,b", "données", "2012", "it's", 'a"b', "x[1]", "true"]
)
def test_paths_work_as_typed(path):
    config = settings(f"checkpoint={path}", f"data.root={path}", command="eval")
    assert (config.checkpoint, config.data.root) == ([path], path)


@hypothesis.settings(max_examples=30)
@given(st.text("ab =,()[]{}'\"\\é$:*#", min_size=1))
def test_any_path_works_as_typed(name):
    path = f"/x/{name.replace('${', '$ {')}/y"
    assert settings(f"output={path}").output == path


def test_home_and_ensembles():
    config = settings("checkpoint=[~/a b,c=1.pt]", command="eval")
    assert config.checkpoint == [str(Path.home() / "a b"), "c=1.pt"]


def test_jobs_of_a_sweep_never_share_a_folder(tmp_path):
    configs = compose("train", ["seed=1,2", "-m", "output=runs/s"])
    assert [(job.seed, job.output) for job in configs] == [(1, "runs/s/0"), (2, "runs/s/1")]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "recipe", sorted(CONF.glob("recipe/*/*.yaml")), ids=lambda path: str(path)[-25:]
)
def test_every_recipe_takes_every_optimizer(recipe):
    words = [f"model={recipe.stem}", f"recipe={recipe.parent.name}"]
    if recipe.stem == "generic":
        words += ["model=torchvision", "model.arch=resnet18"]
    for name in ("sgd", "rmsprop"):
        assert settings(*words, f"optimizer={name}").optimizer.name == name


def listed_in(text):
    return set(re.findall(r"^  (\S+)  ", text, re.MULTILINE))


@pytest.mark.parametrize("command", SCHEMAS)
def test_the_whole_help_has_an_example_and_every_key(command, capsys):
    cli.run([command, "--help-all"])
    text = capsys.readouterr().out
    assert "\n  trainer " in text
    keys = {
        key for key in FIELDS[command] if not key.endswith(".name") and is_offered(command, key)
    }
    # A group that has no options is listed by its keys.
    assert keys <= listed_in(text) | {key.partition(".")[0] for key in listed_in(text)}
    assert max(len(line) for line in text.splitlines() if "  trainer " not in line) <= 100


@pytest.mark.parametrize("command", SCHEMAS)
def test_the_short_help_fits_two_screens_and_has_what_the_command_needs(
    command, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "100")
    cli.run([command, "--help"])
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 50
    needed = {entry.key for entry in entries(command) if entry.default_note == "required"}
    if command == "train":
        needed |= {*SCHEMAS, "data.root", "model", "epochs", "output"}
    assert needed | {"--help-all"} <= listed_in(text)


@pytest.mark.parametrize("command", SCHEMAS)
def test_the_defaults_in_help_are_those_that_run(command, capsys):
    cli.run([command, "--cfg", "job"])
    values = flatten(yaml.safe_load(capsys.readouterr().out))
    shown = {entry.key: entry.default for entry in entries(command) if entry.default}
    for key in shown.keys() & values.keys():
        assert OmegaConf.from_dotlist([f"a={shown[key]}"]).a == values[key], key
    assert shown["json"] == "false"


def test_the_command_line_and_the_workers_start_without_torch():
    code = """
import sys, trainer.cli
trainer.cli.run(["--help"])
assert not {"hydra", "tqdm"} & set(sys.modules)
import trainer.data.loading.loader, trainer.data.transforms.crops
import trainer.commands.pack, trainer.commands.inspect
trainer.cli.run(["model=alexnet", "--cfg", "job"])
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
