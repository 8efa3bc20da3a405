"""The fused layers' kernels against float64."""

import pytest
import torch

from tests.gpu.networks import distinct_networks, freeze, miniature, paper_network, raw_images
from tests.gpu.twins import assert_as_close_as_pytorch, fused, loss_of
from tests.runs import settings
from trainer.config.model import ModelConfig
from trainer.gpu.fused.network import FusedNetwork
from trainer.gpu.kernels import batch_norm
from trainer.models.layers import ConvBlock

pytestmark = [
    pytest.mark.usefixtures("ampere", "exact_arithmetic"),
    # Side streams make gradients on purpose, so training turns this warning off too.
    pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream does not match"),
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


@pytest.mark.parametrize("words", distinct_networks())
def test_every_network_and_recipe_matches_float64(words):
    model = paper_network(words)
    images = raw_images(*BATCHES[words.split()[0]])
    assert_as_close_as_pytorch(model, [images], gradient_slack=ONE_FLIPPED_RELU)


@pytest.mark.slow
@pytest.mark.parametrize("words", distinct_networks())
def test_networks_match_float64_at_their_own_crop(words):
    model = paper_network(words)
    images = raw_images(8, settings(*words.split()).model.size)
    dtypes = torch.float32, torch.bfloat16
    assert_as_close_as_pytorch(model, [images], dtypes, gradient_slack=ONE_FLIPPED_RELU)


@pytest.mark.parametrize(
    ("norm", "pool"),
    [("batch", "average"), ("batch", "blur"), ("lrn", "average"), ("lrn", "blur"), ("none", "max")],
)
def test_every_norm_and_pool_matches_float64(norm, pool):
    assert_as_close_as_pytorch(miniature(norm=norm, pool=pool), [raw_images(3, 19)])


@pytest.mark.parametrize("norm", ["batch", "lrn"])
def test_a_program_that_sums_several_tiles_covers_every_value(norm, monkeypatch):
    monkeypatch.setattr(batch_norm, "SUM_PROGRAMS", 2)
    assert_as_close_as_pytorch(miniature(norm=norm), [raw_images(3, 19)])


def test_gradients_accumulate_over_batches_of_other_sizes():
    """The second batch is no square, and holds floats as an augmented one does."""
    model = miniature()
    second = raw_images(2, 26, 21)
    second = second._replace(pixels=second.pixels * 0.77)
    assert_as_close_as_pytorch(model, [raw_images(3, 19), second])


def test_the_loss_may_leave_out_the_auxiliary_head():
    def main_loss(output):
        return loss_of(output.logits)

    assert_as_close_as_pytorch(miniature(), [raw_images(3, 19)], loss=main_loss)


def test_nearly_constant_pixels_keep_their_variance():
    """A plain sum of squares would lose it."""
    model = miniature()
    model.conv1 = ConvBlock(ModelConfig("miniature"), 3, 16, 1, stride=2)
    model.conv1.rewrite = True
    images = raw_images(3, 19)
    assert_as_close_as_pytorch(model, [images._replace(pixels=images.pixels / 255 + 254)])


def test_bf16_is_as_close_as_pytorchs():
    assert_as_close_as_pytorch(miniature(), [raw_images(8, 19)], [torch.bfloat16])


@pytest.mark.parametrize(
    ("norm", "frozen"),
    [
        ("batch", ["conv.weight"]),
        ("lrn", ["conv.weight"]),
        ("batch", ["bn."]),
        ("batch", ["conv1.", "conv2.", "point.conv", "reduce.", "averaged.conv"]),
    ],
)
def test_frozen_parameters_leave_the_other_gradients_right(norm, frozen):
    assert_as_close_as_pytorch(freeze(miniature(norm=norm), frozen), [raw_images(3, 19)])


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
def test_a_nan_reaches_the_loss(norm, place):
    model = miniature(norm=norm)
    images = raw_images(2, 19)
    images = images._replace(pixels=images.pixels.float())
    with torch.no_grad():
        assert loss_of(fused(model)(images).logits).isfinite()
        poisoned = images.pixels if place == "pixels" else model.get_parameter(place)
        poisoned[(1,) * poisoned.ndim] = torch.nan
        assert loss_of(fused(model)(images).logits).isnan()


@pytest.mark.parametrize(
    ("layout", "message"),
    [("channels first", "view"), ("odd stride", "cannot write"), ("wide rows", "cannot address")],
)
def test_a_kernel_refuses_an_output_that_it_would_lose(layout, message):
    x = torch.zeros(2, 8, 3, 3, device="cuda")
    out = {
        "channels first": torch.zeros_like(x),
        "odd stride": x.new_zeros(2, 3, 3, 12)[..., :8].permute(0, 3, 1, 2),
        "wide rows": torch.empty(2, 3, 3, 2**27, device="meta")[..., :8].permute(0, 3, 1, 2),
    }[layout]
    table = batch_norm.bias_table(x.new_ones(8))
    with pytest.raises((ValueError, RuntimeError), match=message):
        batch_norm.apply_table(x, table, out)


def test_wrapping_a_network_leaves_it_as_it_was():
    model = miniature().cuda()
    images = raw_images(3, 19).normalized()
    keys = list(model.state_dict())
    expected = model(images).logits
    wrapped = FusedNetwork(model, torch.bfloat16, side_streams=True)
    assert list(map(id, wrapped.parameters())) == list(map(id, model.parameters()))
    assert list(model.state_dict()) == keys
    assert model(images).logits.equal(expected)
