"""The kernels against float64: in Triton's interpreter, and on a GPU where there is one."""

import math
import subprocess
import sys

import pytest
import torch

from tests.ops import miniature as scenes
from tests.ops import twins
from tests.ops.twins import assert_as_close_as_pytorch
from tests.ops.worker import triton_process
from tests.runs import settings
from trainer.config.model import ModelConfig
from trainer.models.alexnet import alexnet
from trainer.models.build import meta_model
from trainer.models.fusion import uncovered, use_kernels, without_kernels
from trainer.parallel.towers import OneTower

NEEDS_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
# Images and an odd crop for each network.
BATCHES = {
    "model=alexnet": (2, 67),
    "model=googlenet": (4, 49),
    "model=inceptionv2": (4, 49),
    "model=inceptionv3": (3, 107),
}
# A value that rounds to the other side of a ReLU moves all earlier gradients by about this much,
# and can do so for only one of the two that are compared. The miniature is held far tighter.
ONE_FLIPPED_RELU = 0.02


@pytest.fixture(scope="module")
def interpreter():
    with triton_process(TRITON_INTERPRET="1") as call:
        call(twins.skip_unused_overflow_checks)
        yield call


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def call(request, device):
    if device == "cpu":
        yield request.getfixturevalue("interpreter")
        return
    with triton_process(TRITON_INTERPRET="0", NVIDIA_TF32_OVERRIDE="0") as call:
        call(twins.use_deterministic_cudnn)
        yield call


@pytest.mark.parametrize("words", twins.distinct_networks())
def test_every_network_and_recipe_matches_float64(call, device, words):
    count, crop = BATCHES[words.split()[0]]
    errors = call(twins.errors_of_paper_network, words, count, crop, device)
    assert_as_close_as_pytorch(errors, gradient_slack=ONE_FLIPPED_RELU)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=NEEDS_GPU)], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("words", twins.distinct_networks())
def test_networks_match_float64_at_their_own_crop(call, device, words, dtype):
    crop = settings(*words.split()).model.size
    errors = call(twins.errors_of_paper_network, words, 8, crop, device, dtype)
    assert_as_close_as_pytorch(errors, gradient_slack=ONE_FLIPPED_RELU)


@pytest.mark.parametrize(
    ("norm", "pool"),
    [("batch", "average"), ("batch", "blur"), ("lrn", "average"), ("lrn", "blur"), ("none", "max")],
)
def test_every_norm_and_pool_matches_float64(call, device, norm, pool):
    assert_as_close_as_pytorch(call(scenes.with_settings, device, {"norm": norm, "pool": pool}))


@pytest.mark.parametrize("norm", ["batch", "lrn"])
def test_a_gpus_tiles_cover_every_value(call, device, norm):
    assert_as_close_as_pytorch(call(scenes.with_a_gpus_tiles, device, {"norm": norm}))


@pytest.mark.parametrize(
    "scene",
    [
        scenes.accumulated_over_sizes,
        scenes.without_auxiliary_loss,
        scenes.far_from_zero,
    ],
)
def test_other_uses_match_float64(call, device, scene):
    assert_as_close_as_pytorch(call(scene, device))


def test_bf16_is_as_close_as_pytorchs(call, device):
    # The interpreter cuts off bits where a GPU rounds, which costs up to this much more.
    assert_as_close_as_pytorch(call(scenes.in_bf16, device), slack=2**-9)


@pytest.mark.parametrize(
    ("norm", "frozen"),
    [
        ("batch", ["conv.weight"]),
        ("lrn", ["conv.weight"]),
        ("batch", ["bn."]),
        ("batch", ["conv1.", "conv2.", "point.conv", "reduce.", "averaged.conv"]),
    ],
)
def test_frozen_parameters_leave_the_other_gradients_right(call, device, norm, frozen):
    assert_as_close_as_pytorch(call(scenes.with_frozen, device, norm, frozen))


@pytest.mark.parametrize(
    ("norm", "place"),
    [
        ("batch", "pixels"),
        ("batch", "conv1.bn.weight"),
        ("lrn", "pixels"),
        ("none", "pixels"),
        ("none", "conv2.conv.weight"),
    ],
)
def test_a_nan_reaches_the_loss(call, device, norm, place):
    assert math.isnan(call(scenes.loss_with_a_nan, device, {"norm": norm}, place))


def test_side_streams_and_ddp_change_no_bit(call, device):
    call(scenes.assert_streams_and_ddp_change_nothing, device)


@pytest.mark.parametrize("reason", list(scenes.UNCOVERED))
def test_uncovered_settings_run_pytorchs_layers(interpreter, reason):
    assert reason in interpreter(scenes.assert_falls_back, reason)


@pytest.mark.parametrize(
    ("layout", "message"),
    [("channels first", "view"), ("odd stride", "cannot write"), ("wide rows", "cannot address")],
)
def test_a_kernel_refuses_an_output_that_it_would_lose(interpreter, layout, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        interpreter(scenes.refusal_of_output, layout)


@pytest.mark.parametrize(
    "words",
    [
        *(f"model={name} recipe={recipe}" for name in twins.NETWORKS for recipe in twins.RECIPES),
        "model=alexnet model.towers=one model.pool=blur",
        "model=alexnet model.towers=full model.pool_overlap=false",
        "model=googlenet model.bottleneck=false model.pool=average",
        "model=inceptionv3 model.factorize=false model.norm=none",
    ],
)
def test_recipes_and_ablations_are_covered(words):
    config = settings(*words.split()).model
    assert uncovered(meta_model(config, 10, with_aux=True), 256, config.size) is None


def test_other_networks_and_sizes_are_uncovered():
    googlenet = meta_model(ModelConfig("googlenet"), 10, with_aux=True)
    most = 2**31 // (64 * 112 * 112)
    assert uncovered(googlenet, most, 224) is None
    assert "2**31" in uncovered(googlenet, most + 1, 224)
    assert "one value" in uncovered(googlenet, 1, 32)
    assert "fp32" in uncovered(googlenet.double(), 2, 224)
    assert "only AlexNet" in uncovered(torch.nn.Conv2d(3, 8, 1), 2, 224)
    with torch.device("meta"):
        tower = alexnet(ModelConfig("alexnet", norm="lrn"), 10, OneTower(mesh=None))
    assert "Exchange" in uncovered(tower, 2, 224)


def test_kernels_can_be_turned_off_and_leave_fp16_alone():
    pytest.importorskip("triton")
    model = scenes.miniature()
    keys = list(model.state_dict())
    use_kernels(model, torch.bfloat16, side_streams=True)
    assert model.kernels is not None and list(model.state_dict()) == keys
    without_kernels(model)
    assert model.kernels is None
    use_kernels(model, torch.float16, side_streams=True)
    assert model.kernels is None


def test_networks_train_without_triton():
    program = """
import sys
sys.modules["triton"] = None  # importing it now fails
import torch
from trainer.config.model import ModelConfig
from trainer.models.fusion import uncovered
from trainer.models.inceptionv2 import inceptionv2
model = inceptionv2(ModelConfig("inceptionv2"), 2)
assert uncovered(model, 2, 32) is None
model(torch.randn(2, 3, 32, 32)).sum().backward()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
