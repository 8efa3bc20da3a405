"""Choosing how the step is computed, as far as that needs no card."""

import os

import pytest
import torch

from tests.learners import CPU, trial_of
from tests.runs import SMALL, settings
from trainer.gpu.check import checked
from trainer.gpu.execution import PLAIN, Execution, candidates

KERNELS = Execution(kernels=True, graph=True, side_streams=True)
COMPILED = Execution(compiled=True, graph=True)
GRAPH = Execution(graph=True)
LONG, SHORT = 1e8, 1e5


@pytest.mark.parametrize(
    ("words", "precision", "work", "impossible", "expected"),
    [
        ("", "bf16", SHORT, "", [KERNELS, GRAPH]),
        ("", "bf16", LONG, "", [KERNELS, COMPILED, GRAPH]),
        ("", "fp32", SHORT, "", [GRAPH]),
        ("", "fp32", LONG, "fused", [COMPILED, GRAPH]),
        ("", "bf16", LONG, "cuda_graph", []),
        ("", "bf16", LONG, "fused", [COMPILED, GRAPH]),
        ("", "bf16", LONG, "fused compile", [GRAPH]),
        ("fused=true", "fp32", SHORT, "fused", [GRAPH]),
        ("fused=true", "fp32", SHORT, "", [KERNELS, GRAPH]),
        ("fused=false", "bf16", LONG, "", [COMPILED, GRAPH]),
        ("compile=true", "bf16", SHORT, "", [COMPILED, GRAPH]),
        ("cuda_graph=false", "bf16", LONG, "", []),
        ("cuda_graph=false compile=true", "bf16", SHORT, "", [Execution(compiled=True)]),
        ("cuda_graph=false fused=true", "bf16", SHORT, "", [Execution(kernels=True)]),
    ],
)
def test_what_the_settings_ask_for(words, precision, work, impossible, expected):
    obstacles = dict.fromkeys(impossible.split(), "planted")
    offered = candidates(settings(*words.split()), precision, work, obstacles.get)
    assert offered == [*expected, PLAIN]


def test_a_cpu_runs_plain_layers_and_says_why_when_asked_for_more(trainer, photos, capsys):
    trainer(*SMALL, f"data.root={photos}", "fused=true", "cuda_graph=true")
    errors = capsys.readouterr().err
    assert (errors.count("fused=true"), errors.count("cuda_graph=true")) == (1, 1)
    assert f" {PLAIN.describe()}\n" in errors


def test_a_compiler_that_loses_a_gradient_is_caught(monkeypatch):
    trial = trial_of(settings(*SMALL), CPU, Execution(compiled=True))
    compile_for_real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda model, **_: compile_for_real(model, backend="aot_eager")
    )
    assert trial()["fault"] is None

    def losing(model, **_):
        model.body[0].weight.register_hook(torch.zeros_like)
        return model

    monkeypatch.setattr(torch, "compile", losing)
    assert "body.0.weight" in trial()["fault"]


def test_a_check_that_crashes_is_a_fault_and_is_tried_again(capsys):
    for _ in range(2):
        assert "SIGABRT" in checked("the-planted-crash", ["crash"], CPU.device, os.abort)["fault"]
    assert capsys.readouterr().err.count("the-planted-crash") == 2


@pytest.mark.parametrize(
    "word",
    ["batch_size=16", "data.crop=48", "accumulate=2", "average=0.9", "model.options.width=8"],
)
def test_a_verdict_does_not_pass_for_that_of_another_size(word):
    def subject(*words):
        return trial_of(settings(*SMALL, *words), CPU, GRAPH).subject()

    assert subject() == subject("seed=1", "optimizer.lr=1") != subject(word)
