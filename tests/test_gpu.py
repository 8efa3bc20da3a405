"""`make test-gpu`."""

import copy
import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from tests.learners import blueprint_for, inputs_for, learner_for
from tests.runs import SMALL, assert_same_run, load, metrics, settings, started, stopped_at_pause
from trainer.gpu.execution import PLAIN, Execution, Ladder
from trainer.models.build import build_model
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import choose_runtime, place, tuned
from trainer.training.startup_check import checked_execution

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEMO = "data=demo", "data.crop=64", "batch_size=32", "device=cuda", "devices=1"
KERNELS, GRAPH = "fused kernels in one CUDA graph", "PyTorch's layers in one CUDA graph"
PLUGIN = next(word for word in SMALL if word.startswith("plugins="))


@pytest.fixture
def ampere():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the kernels need compute capability 8.0")


def results(model, x):
    logits, aux = as_output(model(x))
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


@pytest.mark.parametrize("recipe", ["standard", "paper", "fast"])
@pytest.mark.parametrize("model", ["alexnet", "googlenet", "inceptionv2", "inceptionv3"])
def test_the_kernels_in_a_graph_pass_the_start_up_check(ampere, model, recipe):
    blueprint = blueprint_for(settings(f"model={model}", f"recipe={recipe}", "data.crop=129"))
    runtime = choose_runtime("cuda", "bf16")
    assert checked_execution(blueprint, runtime, 32, Execution(kernels=True, graph=True)) is None


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_demo_trains_and_scores_the_same_on_a_cpu(trainer, precision):
    result = trainer(*DEMO, "epochs=6", f"precision={precision}", "output=run")
    assert result["top1"] >= 90
    on_cpu = trainer("eval", "checkpoint=run", "data=demo", "device=cpu")
    assert on_cpu["top1"] == pytest.approx(result["top1"], abs=0.5)


@pytest.mark.parametrize(
    ("words", "execution"),
    [
        ("", KERNELS),
        ("model=alexnet accumulate=2 clip_norm=1 average=0.99", KERNELS),
        ("recipe=fast data.crop=96 augment.mixup=0.2 augment.policy=trivial", KERNELS),
        ("fused=false optimizer=adamw", GRAPH),
        ("model=torchvision model.arch=alexnet optimizer=rmsprop", GRAPH),
        (f"model=small {PLUGIN} compile=true", "PyTorch's layers, compiled in one CUDA graph"),
        ("cuda_graph=false", "PyTorch's layers"),
    ],
)
def test_a_deterministic_run_resumes_exactly(ampere, trainer, capsys, words, execution):
    command = *DEMO, "epochs=2", "deterministic=true", *words.split()
    trainer(*command, "output=unbroken")
    with stopped_at_pause(17):
        trainer(*command, "output=run")
    trainer(*command, "output=run")
    assert_same_run("run", "unbroken")
    errors = capsys.readouterr().err
    assert errors.count(f", with {execution}\n") == 3
    assert "not using" not in errors


def test_a_frozen_backbone_trains_in_a_graph_from_a_pack_with_a_teacher(ampere, trainer, capsys):
    trainer(*DEMO, "epochs=4", "output=first")
    trainer("pack", "data=demo", "output=pack")
    words = "data.root=pack", "init=first", "teacher=first", "freeze=true", "epochs=2"
    assert trainer(*DEMO[1:], *words, "output=second")["top1"] >= 80
    errors = capsys.readouterr().err
    assert f", with {GRAPH}\n" in errors
    assert "on the GPU" in errors
    assert "warning: not" not in errors
    before, after = load("first", "best.pt")["model"], load("second")["model"]
    assert {name for name in after if not after[name].equal(before[name])} == {
        "fc.weight",
        "fc.bias",
    }


def test_a_capture_that_fails_leaves_the_card_usable(capsys):
    learner = learner_for(settings(*SMALL), runtime=choose_runtime("cuda", "fp32"))
    learner.model.head.register_forward_hook(lambda _, inputs, logits: logits + logits.sum().item())
    learner.follow(Ladder([Execution(graph=True), PLAIN], Mesh()))
    for step in range(3):  # its dropout needs the generator that the capture had taken over
        assert learner.step(inputs_for(learner, step), step, 1).isfinite().all()
    assert capsys.readouterr().err.count("not using") == 1


def run_on_two_ranks(*words):
    """With one card, NCCL is told that the ranks are on two hosts, and they talk over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    loopback = socket.if_indextoname(1)
    job = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    job |= {"NCCL_SOCKET_IFNAME": loopback, "GLOO_SOCKET_IFNAME": loopback, "NCCL_IB_DISABLE": "1"}
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            env = job | {"RANK": rank, "LOCAL_RANK": rank}
            if torch.cuda.device_count() == 1:
                env["NCCL_HOSTID"] = f"host{rank}"
            ranks.append(stack.enter_context(started(*DEMO, *words, env=env)))
        errors = [rank.communicate(timeout=600)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)
    return errors[0]


@pytest.mark.parametrize(
    ("words", "execution"),
    [
        ("", KERNELS),
        ("accumulate=2 recipe=fast data.crop=96", KERNELS),
        ("sync_batchnorm=true gradient_exchange=bf16", GRAPH),
        ("model=alexnet parallel=split", "PyTorch's layers"),
    ],
)
def test_two_nccl_ranks_learn_and_shut_down(ampere, words, execution):
    errors = run_on_two_ranks("epochs=4", "output=run", *words.split())
    assert f", with {execution}\n" in errors
    assert "not using" not in errors
    assert max(line["val_top1"] for line in metrics(Path("run"))) >= 50
