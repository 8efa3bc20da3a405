import ast
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainer as package
from tests.runs import settings
from trainer import cli
from trainer.config import CONF
from trainer.config.compose import compose
from trainer.config.schema import FIELDS, SCHEMAS
from trainer.system.errors import UserError


def command_line(*words):
    return subprocess.run([sys.executable, "-m", "trainer", *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("epoch=3", "did you mean 'epochs'"),
        ("+epoch=3", "did you mean 'epochs'"),
        ("+data.corp=3", "did you mean 'data.crop'"),
        ("lr=0.1", "did you mean 'optimizer.lr'"),
        ("model=googlnet", "not one of alexnet, googlenet"),
        ("recipe=quick", "not one of fast, paper, standard"),
        ("model=torchvision recipe=paper", "has no recipe=paper"),
        ("model=torchvision", "model.arch"),
        ("epochs=many", "epochs"),
        ("epochs=0", "1 or more"),
        ("optimizer.lr=nan", "0 or more"),
        ("data.root=", "data.root is empty"),
        ("model=alexnet", "data.root is not set"),
        ("data.root=nowhere", "does not exist"),
        ("data.root=.", "no images"),
        ("model=inceptionv3 data.crop=32", "75 or more"),
        ("+model.towers=one", "no setting model.towers"),
        ("parallel=split", "for model=alexnet"),
        ("model=alexnet parallel=split devices=3 device=cpu", "even number"),
        ("model=alexnet parallel=split model.towers=full", "model.towers=two"),
        ("freeze=true", "init="),
        ("evaal", "did you mean 'eval'"),
        ("eval data=demo", "needs checkpoint="),
        ("eval data.root=. checkpoint=runs/typo", "runs/typo does not exist"),
        ("eval data.root=. checkpoint=pretrained:inception3", "inceptionv3"),
        ("eval checkpoint=a crops=5", "1, 10, 144"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing_behind(words, expected, tmp_path):
    with pytest.raises(UserError, match=expected) as error:
        cli.run(words.split())
    assert "\n" not in str(error.value)
    assert not list(tmp_path.iterdir())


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
    assert [(each.seed, each.output) for each in configs] == [(1, "runs/s/0"), (2, "runs/s/1")]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "recipe", sorted(CONF.glob("recipe/*/*.yaml")), ids=lambda path: str(path)[-25:]
)
def test_every_recipe_takes_every_optimizer(recipe):
    words = [f"model={recipe.stem}", f"recipe={recipe.parent.name}"]
    words += ["model.arch=resnet18"] * (recipe.stem == "torchvision")
    for name in ("sgd", "rmsprop"):
        assert settings(*words, f"optimizer={name}").optimizer.name == name


@pytest.mark.parametrize("command", SCHEMAS)
def test_help_has_an_example_and_every_key(command, capsys):
    cli.run([command, "--help"])
    text = capsys.readouterr().out
    assert "\n  trainer " in text
    keys = {name for name in FIELDS[command] if "." not in name}
    if command in ("kfold", "bench", "summary"):
        keys -= set(FIELDS["train"])
    assert [key for key in keys if key not in text] == []


def test_the_command_line_and_the_workers_start_without_torch():
    modules = "trainer.cli, trainer.data.loading.loader, trainer.commands.pack"
    modules += ", trainer.data.transforms.crops"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


LAYERS = [
    "system",
    "config",
    "data",
    "ops",
    "models",
    "parallel",
    "weights",
    "evaluation",
    "analysis",
    "training",
    "commands",
    "sweep",
    "api",
    "cli",
]


def test_modules_import_only_from_layers_below():
    root, wrong = Path(package.__file__).parent, []
    for path in root.rglob("*.py"):
        layer = path.relative_to(root).parts[0].removesuffix(".py")
        if layer.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                dotted = f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
                first, second, *_ = *dotted.split("."), ""
                if first in ("hydra", "omegaconf") and layer != "config":
                    wrong.append((path, first))
                if first != "trainer":
                    continue
                is_command = dotted.startswith(tuple(f"trainer.commands.{c}" for c in SCHEMAS))
                if LAYERS.index(second) > LAYERS.index(layer) or is_command:
                    wrong.append((path, second))
    assert wrong == []
