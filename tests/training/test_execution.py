"""Choosing how the step is computed, and the check before a run relies on that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.learners import CPU, blueprint_for
from tests.photos import write
from tests.runs import SMALL, TINY, load, settings
from trainer.gpu.execution import PLAIN, Execution, Ladder, candidates
from trainer.models.build import build_model
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import Runtime
from trainer.training import comparisons, execution, startup_check

KERNELS, COMPILED, GRAPH = (
    Execution(True, False, True),
    Execution(False, True, True),
    Execution(graph=True),
)
LONG, SHORT = 1e8, 1e5


@pytest.mark.parametrize(
    ("words", "precision", "capability", "work", "expected"),
    [
        ("", "bf16", 9, SHORT, [KERNELS, GRAPH]),
        ("", "bf16", 8, LONG, [KERNELS, COMPILED, GRAPH]),
        ("", "fp32", 9, SHORT, [GRAPH]),
        ("", "fp32", 7, LONG, [COMPILED, GRAPH]),
        ("", "fp16", 7, LONG, []),
        ("fused=true", "fp16", 9, LONG, []),
        ("fused=true", "fp32", 7, SHORT, [GRAPH]),
        ("fused=true", "fp32", 9, SHORT, [KERNELS, GRAPH]),
        ("fused=false", "bf16", 9, LONG, [COMPILED, GRAPH]),
        ("compile=true", "bf16", 9, SHORT, [COMPILED, GRAPH]),
        ("cuda_graph=false", "bf16", 9, LONG, []),
        ("cuda_graph=false compile=true", "bf16", 9, SHORT, [Execution(compiled=True)]),
        ("model.activation=tanh", "bf16", 9, LONG, [COMPILED, GRAPH]),
        ("model=alexnet parallel=split", "bf16", 9, LONG, []),
        ("no toolchain", "bf16", 9, LONG, [GRAPH]),
    ],
)
def test_what_a_gpu_is_offered(monkeypatch, words, precision, capability, work, expected):
    missing = "no C compiler" if words == "no toolchain" else None
    monkeypatch.setattr(execution, "missing_toolchain", lambda: missing)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (capability, 0))
    config = settings("data.crop=224", *([] if missing else words.split()))
    with torch.device("meta"):
        model = build_model(config.model, 10, True)
    runtime = Runtime(torch.device("cuda", 0), precision)
    assert candidates(config, runtime, model, 256, work) == [*expected, PLAIN]


def test_a_cpu_runs_plain_layers_and_says_why_when_asked_for_more(capsys):
    config = settings(*SMALL, "fused=true", "cuda_graph=true")
    assert candidates(config, CPU, build_model(config.model, 3, False), 8, LONG) == [PLAIN]
    assert capsys.readouterr().err.count("has no effect here") == 2


def test_one_ranks_fault_moves_all_to_the_next_execution_that_passes(monkeypatch, capsys):
    others = iter([None, "a wrong gradient on rank 1", None])
    monkeypatch.setattr(Mesh, "all_gather", lambda _, own, what: [own, next(others)])
    ladder = Ladder([KERNELS, COMPILED, GRAPH, PLAIN], Mesh(), {KERNELS: "no Python.h"}.get)
    assert ladder.current == GRAPH
    assert len(capsys.readouterr().err.splitlines()) == 2


def test_a_compiler_that_loses_a_gradient_is_caught(monkeypatch):
    arguments = blueprint_for(settings(*SMALL)), CPU, 8, Execution(compiled=True)
    compile_for_real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda model, **_: compile_for_real(model, backend="aot_eager")
    )
    assert comparisons.execution_fault(*arguments) is None

    def losing(model, **_):
        model.body[0].weight.register_hook(torch.zeros_like)
        return model

    monkeypatch.setattr(torch, "compile", losing)
    assert "body.0.weight has 0 times" in comparisons.execution_fault(*arguments)


def test_a_check_that_crashes_is_a_fault_and_is_tried_again(capsys):
    for _ in range(2):
        fault = startup_check._verdict("x", ["crash"], CPU.device, os.abort, ())
        assert "SIGABRT" in fault
    assert capsys.readouterr().err.count("checking x") == 2


PLANTED = """
from trainer.training import learner

use_kernels = learner.use_kernels


def planted(model, *arguments, **options):
    use_kernels(model, *arguments, **options)
    model.conv2.conv.weight.register_hook(lambda gradient: -gradient)


learner.use_kernels = planted
"""


def test_a_planted_wrong_gradient_makes_the_run_fall_back(trainer, photos):
    command = [
        *TINY,
        "model=alexnet",
        "model.towers=one",
        "data.crop=64",
        "batch_size=24",
        "epochs=1",
    ]
    command += [f"data.root={photos}", "log=[]"]
    trainer(*command, "output=plain")
    command += ["fused=true", f"plugins={write(Path('planted.py'), PLANTED)}"]
    code = (
        "import sys; from trainer import cli\n"
        "for output in ('first', 'second'): cli.run([*sys.argv[1:], f'output={output}'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *command],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("checking fused kernels") == 1
    assert done.stderr.count("not using fused kernels: the gradient of conv2.conv.weight") == 2
    torch.testing.assert_close(load("first")["model"], load("plain")["model"], rtol=0, atol=0)
