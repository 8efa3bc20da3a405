"""`make test-gpu`."""

import copy

import pytest
import torch

from tests.runs import assert_same_run, settings, stopped_at_pause
from trainer.models.build import build_model
from trainer.models.network import layer_by_layer
from trainer.system.hardware import choose_runtime, place, tune_process

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEMO = "data=demo", "data.crop=64", "batch_size=32", "device=cuda", "devices=1"


def results(model, x):
    logits, aux = model(x)
    sum(each.sin().sum() for each in (logits, *aux)).backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.ndim > 1}
    return {
        name: each.detach().double().cpu()
        for name, each in (gradients | {"logits": logits}).items()
    }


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
    tune_process(runtime)
    torch.manual_seed(0)
    model, x = (
        build_model(config, 10, with_aux=True),
        torch.randn(8, 128, 128, 3).permute(0, 3, 1, 2),
    )
    expected = results(layer_by_layer(copy.deepcopy(model)).double(), x.double())
    place(model, runtime.device)
    if compiled:
        model.compile(fullgraph=True)
    for name, got in results(model, x.to(runtime.device)).items():
        # In fp32 a few activations fall on the other side of a ReLU, and that moves gradients.
        assert (got - expected[name]).norm() < (1e-3 if name == "logits" else 0.1) * expected[
            name
        ].norm(), name


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_demo_trains_and_scores_the_same_on_a_cpu(trainer, precision):
    result = trainer(*DEMO, "epochs=6", f"precision={precision}", "output=run")
    assert result["top1"] >= 90
    on_cpu = trainer("eval", "checkpoint=run", "data=demo", "device=cpu")
    assert on_cpu["top1"] == pytest.approx(result["top1"], abs=0.5)


def test_a_deterministic_run_resumes_exactly(trainer):
    command = *DEMO, "epochs=2", "deterministic=true"
    trainer(*command, "output=unbroken")
    with stopped_at_pause(17):
        trainer(*command, "output=run")
    trainer(*command, "output=run")
    assert_same_run("run", "unbroken")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize(
    "words", ["sync_batchnorm=true gradient_exchange=bf16", "model=alexnet parallel=split"]
)
def test_two_gpus_learn(trainer, words):
    assert trainer(*DEMO, "epochs=6", "devices=2", *words.split())["top1"] >= 50
