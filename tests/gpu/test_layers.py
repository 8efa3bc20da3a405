"""PyTorch's layers and our rewrites of them on a card, and the precision that they run in."""

import copy
import subprocess
import sys

import pytest
import torch

from tests.runs import settings
from trainer.models.build import build_model
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output
from trainer.system.hardware import choose_runtime, place, tuned


def results(model, x):
    logits, aux = as_output(model(x))
    sum(each.sin().sum() for each in (logits, *aux)).backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.ndim > 1}
    return {
        name: each.detach().double().cpu()
        for name, each in (gradients | {"logits": logits}).items()
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "compiled"),
    [
        ("model=alexnet", False),
        ("model=alexnet", True),
        ("model=alexnet model.conv=fft", False),
        ("model=googlenet", False),
        ("model=googlenet model.pool=average", False),
        ("model=inceptionv2", False),
        ("model=inceptionv3", False),
    ],
)
def test_outputs_and_gradients_match_float64_on_the_cpu(words, compiled):
    runtime, config = (
        choose_runtime("cuda", "fp32"),
        settings(*words.split(), "model.dropout=0").model,
    )
    torch.manual_seed(0)
    model, x = (
        build_model(config, 10, with_aux=True),
        torch.randn(8, 128, 128, 3).permute(0, 3, 1, 2),
    )
    expected = results(layer_by_layer(copy.deepcopy(model)).double(), x.double())
    place(model, runtime.device)
    if compiled:
        model.compile(fullgraph=True)
    with tuned(runtime):
        on_the_card = results(model, x.to(runtime.device))
    for name, got in on_the_card.items():
        # In fp32 a few activations fall on the other side of a ReLU, and that moves gradients.
        tolerance = 1e-3 if name == "logits" else 0.1
        assert (got - expected[name]).norm() < tolerance * expected[name].norm(), name


SWITCHES = """
import torch
from trainer.system.hardware import choose_runtime, tuned

backends = torch.backends
newer = backends.cuda.matmul, backends.cudnn.conv
older = lambda: (backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32)


def state():
    try:
        return [switch.fp32_precision for switch in newer], older()
    except RuntimeError:
        return [switch.fp32_precision for switch in newer], "the two sets disagree"


for statement in [
    "pass",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'tf32'",
    "backends.cudnn.allow_tf32 = True; torch.set_float32_matmul_precision('medium')",
]:
    exec(statement)
    before = state()
    with tuned(choose_runtime("cuda", "fp32")):
        assert state() == (["ieee", "ieee"], (False, False)), (statement, state())
    assert state() == before, (statement, state(), before)
"""


def test_tf32_is_off_inside_and_as_the_caller_left_it_afterwards_by_either_set_of_switches():
    subprocess.run([sys.executable, "-c", SWITCHES], check=True)
