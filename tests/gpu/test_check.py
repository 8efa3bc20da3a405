"""What the check on a card lets pass, and what it catches."""

import os
import random
from pathlib import Path

import pytest
import torch
from torch import nn

import trainer as package
from tests.gpu.cards import GRAPH, ON_A_CARD, PLAIN, PLUGINS, assert_ran, run_on
from tests.learners import trial_of
from tests.photos import write
from tests.runs import SMALL, assert_same_run, load, settings, stopped_at_pause
from trainer.gpu.execution import Execution
from trainer.system.hardware import choose_runtime
from trainer.system.processes import setting_flag


def fault_of(*words, kernels=False):
    execution = Execution(kernels=kernels, graph=True, side_streams=kernels)
    return trial_of(settings(*words), choose_runtime("cuda", "auto"), execution)()["fault"]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["standard", "paper", "fast"])
@pytest.mark.parametrize(
    ("model", "crop"),
    [("alexnet", 67), ("googlenet", 49), ("inceptionv2", 49), ("inceptionv3", 107)],
)
def test_the_papers_networks_pass_on_the_kernels(ampere, model, crop, recipe):
    words = f"model={model}", f"recipe={recipe}", f"data.crop={crop}", "batch_size=4"
    if recipe == "fast" and model != "googlenet":  # Muon's products take minutes on the simulator
        words += ("optimizer=nesterov",)
    assert fault_of(*words, kernels=True) is None


@pytest.mark.parametrize("by", ["constant", "cache", "the_cards_generator"])
def test_a_steady_network_gets_a_graph(ampere, by):
    assert fault_of(PLUGINS, "model=restless", f"model.by={by}", "batch_size=4") is None


@pytest.mark.parametrize(
    "by",
    [
        *("python", "numpy", "the_hosts_generator", "rare_branch"),
        *("late_counter", "global_counter", "clock"),
    ],
)
def test_a_step_that_changes_in_python_gets_no_graph(by):
    fault = fault_of(PLUGINS, "model=restless", f"model.by={by}", "batch_size=4")
    assert fault.startswith("the step ")


def test_a_replay_that_differs_is_caught(monkeypatch):
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replay(graph) or replay(graph)
    )
    assert "replays differ" in fault_of(*SMALL)


@pytest.mark.slow
def test_pythons_random_numbers_stay_random_and_such_a_run_resumes_exactly(trainer, photos, capsys):
    command = *ON_A_CARD, f"data.root={photos}", "model=restless", "model.by=python", "devices=1"
    before = random.getstate()
    trainer(*command, "output=unbroken")
    assert random.getstate() == before
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "not using" in line]
    assert "random numbers" in line and line.endswith(f"using {PLAIN}")
    with stopped_at_pause(2):
        trainer(*command, "cuda_graph=false", "output=run")
    trainer(*command, "cuda_graph=false", "output=run")
    assert_same_run("run", "unbroken")


def test_a_network_from_a_notebook_gets_a_graph_and_the_process_stays_as_it_was(
    ampere, photos, capsys
):
    @package.register_model("from_a_cell", size=16)
    def network(classes):
        return nn.Sequential(nn.Conv2d(3, 4, 16), nn.Flatten(), nn.Linear(4, classes))

    matmul = torch.backends.cuda.matmul
    before = dict(os.environ)
    with setting_flag(matmul, "fp32_precision", "tf32"):
        words = "model=from_a_cell", f"data.root={photos}", "deterministic=true"
        package.train(*ON_A_CARD[1:], *words)
        assert matmul.fp32_precision == "tf32"
    assert_ran(capsys.readouterr().err, GRAPH)
    assert dict(os.environ) == before


PLANTED = """
from trainer.gpu.fused.network import FusedNetwork

start = FusedNetwork.__init__


def planted(self, network, *arguments):
    start(self, network, *arguments)
    network.mixed.wide.conv.weight.register_hook(lambda gradient: -gradient)


FusedNetwork.__init__ = planted
"""


@pytest.mark.slow
def test_a_planted_wrong_gradient_makes_the_run_fall_back(ampere, trainer, photos):
    command = *ON_A_CARD, f"data.root={photos}", "model=tiny", "devices=1", "deterministic=true"
    trainer(*command, "fused=false", "output=plain")
    plugins = f"plugins=[{PLUGINS.removeprefix('plugins=')},{write(Path('planted.py'), PLANTED)}]"
    errors = "".join(run_on(None, *command, plugins, f"output={name}") for name in "ab")
    assert errors.count("checking fused kernels") == 1
    assert errors.count("CUDA graph: the gradient of mixed.wide.conv.weight") == 2
    torch.testing.assert_close(load("a")["model"], load("plain")["model"], rtol=0, atol=0)
