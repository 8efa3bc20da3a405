"""The Python API, plugins and registered names."""

import importlib
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import hydra
import hypothesis
import numpy as np
import pytest
import torch
from hydra.core.config_store import ConfigStore
from hypothesis import strategies as st
from omegaconf import OmegaConf
from PIL import Image, ImageFile
from torch import nn

import trainer as package
from tests.photos import write
from tests.runs import TINY, assert_same_run, load, metrics, settings
from trainer import UserError
from trainer.config import groups
from trainer.config.compose import compose, with_implied
from trainer.config.groups import option_values
from trainer.system.plugins import import_plugins


@package.register_model("api_linear", size=32)
def linear(classes, width=4, dropout=0.25):
    return nn.Sequential(
        nn.Conv2d(3, width, 8, stride=8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(width, classes),
    )


def quick(photos, *words):
    return [*TINY, "model=api_linear", f"data.root={photos}", *words]


def process_state():
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
    return {
        "signals": [signal.getsignal(number) for number in numbers],
        "mask": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "threads": (torch.get_num_threads(), cv2.getNumThreads()),
        "seeds": (random.getstate(), np.random.get_state()[1].tolist(), torch.initial_seed()),
        "torch's generator": torch.get_rng_state().tolist(),
        "flags": (torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
        "environment": {k: v for k, v in os.environ.items() if not k.startswith("TORCHINDUCTOR")},
    }


@pytest.fixture
def unusual_process(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 12_345_678)
    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(3)
    cv2.setNumThreads(3)
    yield
    torch.set_num_threads(threads[0])
    cv2.setNumThreads(threads[1])


def test_the_callers_process_is_left_alone(photos, unusual_process, capsys):
    seen = []

    @package.register_loss("api_watching")
    def watching(logits, labels):
        seen.append(signal.getsignal(signal.SIGINT))
        return nn.functional.cross_entropy(logits, labels)

    data = {"root": photos, "workers": 0}
    before = process_state()
    for call in (
        lambda: package.train(*quick(photos), loss="api_watching", output="run"),
        lambda: package.evaluate(checkpoint="run", data=data),
        lambda: package.load("run").predict(photos / "val/red/0.jpg"),
        lambda: list(package.loader("data.crop=32", data=data, batch_size=8)),
    ):
        call()
        assert process_state() == before
    assert set(seen) == {before["signals"][0]}
    assert capsys.readouterr().out == ""


def test_a_thread_gets_what_the_command_line_prints(trainer, photos):
    printed = trainer(*quick(photos), "output=a")
    with ThreadPoolExecutor() as threads:
        returned = threads.submit(package.train, *quick(photos), output=Path("b")).result()
    assert returned.keys() == printed.keys()
    assert (returned["output"], returned["top1"]) == ("b", printed["top1"])
    assert_same_run("a", "b")
    words = ["checkpoint=a", f"data.root={photos}", "data.workers=0"]
    assert package.evaluate(*words, crops=10) == trainer("eval", *words, "crops=10")


def test_a_sweep_returns_a_list(photos):
    results = package.train("--multirun", *quick(photos), "seed=0,1", epochs=1, output="runs")
    assert [result["output"] for result in results] == ["runs/0", "runs/1"]


def test_jobs_that_fail_cost_a_sweep_none_of_the_others_results(photos):
    words = "-m", *quick(photos), "optimizer.lr=1e9,0.01", "batch_size=8,100"
    results = package.train(*words, output="runs")
    assert [result.get("output") for result in results] == [None, None, "runs/2", None]
    assert "not finite" in results[0]["error"] and "exceeds" in results[1]["error"]
    with pytest.raises(UserError):
        package.train("-m", *quick(photos), "batch_size=100,200")


@hypothesis.given(st.text("ab =,()[]{}'\"\\é$:*#~?\n", min_size=1))
@hypothesis.example("${seed}")
@hypothesis.example("\\${seed}\\\\${")
@hypothesis.settings(max_examples=20)
def test_keywords_are_taken_literally(text):
    path = f"/x/{text}"
    keywords = {"checkpoint": [Path("a"), path], "data": {"root": path}, "output": None}
    [config] = compose("eval", [], keywords)
    assert (config.checkpoint, config.data.root, config.output) == (["a", path], path, None)


def test_keywords_of_every_kind():
    keywords = {
        "model": {"name": "alexnet", "towers": "one", "mean": (0.5, 0.5, 0.5)},
        "optimizer.lr": np.float32(0.25),
        "seed": np.int64(3),
    }
    [config] = compose("train", ["seed=1", "model.std=[0.1,0.1,0.1]"], keywords)
    assert (config.model.name, config.model.towers, config.model.norm) == ("alexnet", "one", "lrn")
    assert (config.model.mean, config.optimizer.lr, config.seed) == ([0.5] * 3, 0.25, 3)
    assert {"model", "model.towers", "optimizer.lr", "seed"} <= set(config.request.keys)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: package.train(epoch=3), "did you mean 'epochs'"),
        (lambda: package.train(epochs="many"), "epochs"),
        (lambda: package.train(epochs=object()), "epochs"),
        (lambda: package.train(data="photos/"), "data.root="),
        (lambda: package.train(data={"root": "nowhere"}), "does not exist"),
        (lambda: package.train(Path("photos")), "not a key=value word"),
        (lambda: package.train(config="nothing.yaml"), "does not exist"),
        (lambda: package.evaluate("data=demo"), "needs checkpoint="),
        (lambda: package.load("nowhere"), "does not exist"),
        (lambda: package.load(), "needs a run folder"),
        (lambda: package.load("run", plugins="nothing.py"), "does not exist"),
        (lambda: package.create_model("gooogle"), "gooogle"),
        (lambda: package.loader("data=demo", "split=dev"), "dev"),
        (lambda: package.train("data=demo", model="api_linear", devices=2), "plugins=FILE"),
    ],
)
def test_a_mistake_is_one_line_of_one_type(call, expected, tmp_path):
    with pytest.raises(UserError, match=expected) as error:
        call()
    assert "\n" not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_importing_is_light():
    code = "import sys, trainer; sys.exit(bool({'torch', 'hydra', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(callable(getattr(package, name)) for name in package.__all__)


def test_a_callers_hydra_is_left_alone(tmp_path, monkeypatch):
    @dataclass
    class Theirs:
        colour: str = "red"

    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("train", Theirs)
    (tmp_path / "app.yaml").write_text("when: ${now:x}")
    groups._composed.cache_clear()
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        OmegaConf.register_new_resolver("now", lambda _: "theirs", replace=True)
        assert settings("output=${now:%Y}").output.isdecimal()
        assert hydra.compose("app").when == "theirs"
        assert hydra.compose("train").colour == "red"
        assert str(hydra.version.getbase()) == "1.2"


def test_threads_compose_at_once():
    groups._composed.cache_clear()
    names = ["alexnet", "googlenet", "inceptionv2", "inceptionv3"] * 2
    with ThreadPoolExecutor(8) as threads:
        configs = list(threads.map(lambda name: settings(f"model={name}"), names))
    assert [config.model.name for config in configs] == names


def test_composing_again_keeps_what_the_user_gave():
    [_, config] = compose("train", ["-m", "seed=0,1", "optimizer=rmsprop", "epochs=3", "output=s"])
    again = with_implied(
        config, {"model": "alexnet", "epochs": 9, "optimizer": {"name": "sgd", "nesterov": True}}
    )
    assert (again.model.name, again.epochs, again.output) == ("alexnet", 3, "s/1")
    assert again.recipe == settings("model=alexnet").recipe
    assert again.optimizer == config.optimizer
    assert again.request.keys == config.request.keys
    assert option_values("optimizer", "nesterov")["momentum"] == 0.9


def test_registered_names_need_no_yaml_and_reach_the_run(photos):
    calls = {}

    @package.register_loss("api_scaled")
    def scaled(logits, labels, scale=1.0):
        calls["loss"] = scale
        return scale * nn.functional.cross_entropy(logits, labels)

    @package.register_augment("api_dim")
    def dim(images, values, strength=0.5):
        calls["augment"] = strength
        return images * (1 - strength * values[:, :1, None, None])

    @package.register_optimizer("api_adam")
    def adam(parameters, lr, eps=1e-8):
        calls["optimizer"] = eps
        return torch.optim.Adam(parameters, lr, eps=eps)

    words = "loss=api_scaled loss.scale=2 augment=api_dim augment.options.strength=0.1"
    words += " optimizer=api_adam optimizer.eps=0.01 model.width=5 model.dropout=0.5 recipe=fast"
    package.train(*quick(photos), *words.split(), epochs=1, output="run")
    assert calls == {"loss": 2, "augment": 0.1, "optimizer": 0.01}
    saved = load("run")["config"]
    assert saved["model"]["options"] == {"width": 5, "dropout": 0.5}
    options = settings("config=run", "model.width=6").model.options
    assert options == {"width": 6, "dropout": 0.5}
    generic = settings("model=torchvision", "model.arch=resnet18", "recipe=fast")
    assert saved["recipe"]["lr"] == generic.recipe.lr
    assert saved["augment"]["min_area"] == generic.augment.min_area
    with pytest.raises(UserError, match=r"did you mean 'model\.width'"):
        settings("model=api_linear", "model.widht=3")


def test_a_plugin_finds_its_neighbours_and_is_read_again_when_edited(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my nets").mkdir()
    Path("my nets/api_sibling.py").write_text("WIDTH = 3")
    source = "import trainer, api_sibling\n@trainer.register_model('api_edited')\n"
    source += "def build(classes, width=api_sibling.WIDTH + {}): ..."
    for extra in (0, 1):
        Path("my nets/random.py").write_text(source.format(extra))
        import_plugins(["my nets/random.py"])
        assert option_values("model", "api_edited")["options"] == {"width": 3 + extra}
    assert sys.modules["random"] is random


def test_a_sweep_over_plugins_that_register_the_same_name(photos):
    source = "import torch, trainer\n@trainer.register_loss('api_same')\n"
    source += "def loss(logits, labels): return logits.sum(1) * 0 + {}"
    for value in (1, 2):
        Path(f"{value}.py").write_text(source.format(value))
    package.train("-m", *quick(photos), "plugins=1.py,2.py", loss="api_same", epochs=1, output="s")
    assert [metrics(f"s/{job}")[0]["train_loss"] for job in (0, 1)] == [1, 2]


def test_two_plugins_each_get_their_own_neighbour_of_one_name(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "import trainer, blocks\n@trainer.register_model('api_twin')\n"
    source += "def build(classes, width=blocks.WIDTH): ..."
    for width in (1, 2):
        write(Path(f"net{width}/blocks.py"), f"WIDTH = {width}")
        write(Path(f"net{width}/net.py"), source)
    for width in (1, 2, 1):
        config = settings(f"plugins=net{width}/net.py", "model=api_twin")
        assert config.model.options == {"width": width}
        assert width == importlib.import_module("blocks").WIDTH


def test_a_module_in_the_working_folder_is_a_plugin(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr("trainer.system.plugins._plugins", {})
    source = "import trainer\n@trainer.register_loss('api_here')\ndef loss(logits, labels): ..."
    Path("api_here.py").write_text(source)
    assert settings("plugins=api_here", "loss=api_here").loss.name == "api_here"


@pytest.mark.parametrize(
    ("reference", "source", "expected"),
    [
        ("bad.py", "x = 1\n1 / 0", "bad.py, line 2: ZeroDivisionError"),
        ("bad.py", "def f(:", "SyntaxError.*line 1"),
        ("bad.py", "import absent_library", "No module named 'absent_library'"),
        ("absent.module", "", "not a module"),
        ("absent.py", "", "does not exist"),
        ("./", "", "neither"),
    ],
)
def test_a_broken_plugin_is_one_line(reference, source, expected):
    Path("bad.py").write_text(source)
    with pytest.raises(UserError, match=expected) as error:
        settings(f"plugins={reference}")
    assert "\n" not in str(error.value)
