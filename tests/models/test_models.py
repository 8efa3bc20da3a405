import copy

import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.runs import settings
from trainer.config.model import ModelConfig
from trainer.models.build import build_model, meta_model
from trainer.models.costs import layer_costs
from trainer.models.googlenet import Inception
from trainer.models.layers import POOLS, AveragePool, GridPool, SpatialLayer, shape_after
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output
from trainer.models.registry import smallest_crop
from trainer.system.hardware import place

CPU = torch.device("cpu")


def model_of(*words, classes=5):
    torch.manual_seed(0)
    return build_model(settings(*words).model, classes, with_aux=True)


def with_trained_statistics(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 2)
            layer.weight.data.uniform_(-1, 1.5)
            layer.bias.data.normal_(0, 0.2)
    return model.double()


def outputs_and_gradients(model, x):
    output = as_output(model(x))
    heads = [output.logits, *output.aux]
    sum(head.sin().sum() for head in heads).backward()
    return (
        heads,
        {name: value.grad for name, value in model.named_parameters()},
        dict(model.named_buffers()),
    )


@pytest.mark.parametrize(
    ("words", "parameters", "with_heads", "multiply_adds"),
    [
        ("model=alexnet", 60_965_224, 60_965_224, 724e6),
        ("model=alexnet model.towers=full", 62_378_344, 62_378_344, 1135e6),
        ("model=googlenet", 7_005_832, 13_385_816, 1.583e9),
        ("model=googlenet recipe=paper", 6_998_552, 13_378_280, 1.583e9),
        ("model=inceptionv2", 11_285_224, 11_285_224, None),
        ("model=inceptionv3", 23_834_568, 27_161_264, 5.71e9),
        ("model=torchvision model.arch=resnet50", 25_557_032, 25_557_032, 4.089e9),
    ],
)
def test_summary_gives_the_published_counts(trainer, words, parameters, with_heads, multiply_adds):
    result = trainer("summary", *words.split())
    assert (
        result["parameters"] == parameters == sum(layer["parameters"] for layer in result["layers"])
    )
    assert result["parameters"] + result["aux_parameters"] == with_heads
    assert result["multiply_adds"] == sum(layer["multiply_adds"] for layer in result["layers"])
    if multiply_adds:
        assert result["multiply_adds"] == pytest.approx(multiply_adds, rel=1e-3)


def test_the_cost_counter_on_worked_examples():
    def cost(*layers):
        return layer_costs(nn.Sequential(*layers).to("meta"), (256, 28, 28))[1]

    wide = cost(nn.Conv2d(256, 128, 5, padding=2))
    narrow = cost(nn.Conv2d(256, 32, 1), nn.Conv2d(32, 128, 5, padding=2))
    assert (wide, round(narrow / 1e6, 1), round(wide / narrow, 1)) == (642_252_800, 86.7, 7.4)
    pair = [nn.Conv2d(256, 256, kernel, padding="same") for kernel in ((1, 7), (7, 1))]
    assert cost(nn.Conv2d(256, 256, 7, padding=3)) / cost(*pair) == 3.5


def test_the_cost_counter_counts_attention_on_a_cpu():
    class Attention(nn.Linear):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x, x)

    heads, tokens, width = 2, 10, 8
    assert layer_costs(Attention(1, 1), (heads, tokens, width))[1] == 2 * heads * tokens**2 * width


def test_alexnet_is_two_towers_as_in_figure_2():
    model = model_of("model=alexnet").double().eval()
    weights = model.state_dict()
    for name in weights:
        if name.endswith("bias"):
            weights[name].normal_(0, 0.1)
    x = 50 * torch.randn(1, 3, 224, 224).double()

    def layer(name, inputs, apply, **options):
        halves = (weights[f"{name}.{kind}"].chunk(2) for kind in ("weight", "bias"))
        return [apply(*tower, **options).relu() for tower in zip(inputs, *halves, strict=True)]

    def norm_and_pool(towers):
        return [
            F.max_pool2d(F.local_response_norm(tower, 5, 5e-4, 0.75, 2), 3, 2) for tower in towers
        ]

    def both(towers):
        return [torch.cat(towers, 1)] * 2

    towers = layer("conv1.conv", [F.pad(x, (0, 3, 0, 3))] * 2, F.conv2d, stride=4)
    assert towers[0].shape == (1, 48, 55, 55)
    towers = layer("conv2.conv", norm_and_pool(towers), F.conv2d, padding=2)
    towers = layer("conv3.conv", both(norm_and_pool(towers)), F.conv2d, padding=1)
    for name in ("conv4.conv", "conv5.conv"):
        towers = layer(name, towers, F.conv2d, padding=1)
    towers = [F.max_pool2d(tower, 3, 2).flatten(1) for tower in towers]
    for name in ("fc6.0", "fc7.0"):
        towers = layer(name, both(towers), F.linear)
    expected = F.linear(both(towers)[0], weights["fc8.weight"], weights["fc8.bias"])
    torch.testing.assert_close(model(x), expected, rtol=1e-9, atol=1e-9)


def test_the_inception_module_is_figure_2b():
    module = Inception(192, 64, 96, 128, 16, 32, 32)
    x = torch.randn(2, 192, 28, 28)
    assert module(x).shape == (2, 256, 28, 28)
    assert module.conv5.conv.weight.shape == (32, 16, 5, 5)
    branches = [
        module.conv1(x),
        module.conv3(module.reduce3(x)),
        module.conv5(module.reduce5(x)),
        module.projection(F.max_pool2d(x, 3, 1, 1)),
    ]
    torch.testing.assert_close(module(x), torch.cat(branches, 1), rtol=1e-4, atol=1e-4)


def test_googlenet_has_the_shapes_of_table_1(trainer):
    shapes = {layer["name"]: layer["shape"] for layer in trainer("summary")["layers"]}
    assert [shapes[name] for name in ("conv1", "pool1", "pool2", "pool3", "pool4", "average")] == [
        [64, 112, 112],
        [64, 56, 56],
        [192, 28, 28],
        [480, 14, 14],
        [832, 7, 7],
        [1024],
    ]


def test_inceptionv3_equals_torchvisions():
    ours = with_trained_statistics(model_of("model=inceptionv3", "model.dropout=0"))
    theirs = torchvision.models.inception_v3(num_classes=5, init_weights=False, dropout=0).double()
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, 3, 299, 299).double()
    with torch.no_grad():
        logits, (aux,) = place(ours, CPU)(x)
        torch.testing.assert_close((logits, aux), tuple(theirs(x)), rtol=1e-7, atol=1e-7)
        torch.testing.assert_close(ours.eval()(x[:1]), theirs.eval()(x[:1]))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "words",
    [
        "model=alexnet model.norm=batch model.conv=fft",
        "model=googlenet model.conv=fft",
        "model=googlenet model.norm=lrn model.pool=average model.activation=tanh",
        "model=inceptionv2",
        "model=inceptionv3 model.conv=fft",
    ],
)
def test_rewrites_change_no_output_gradient_or_statistic(words, training):
    fast = with_trained_statistics(model_of(*words.split(), "model.dropout=0")).train(training)
    plain = layer_by_layer(copy.deepcopy(fast))
    x = torch.randn(3, 3, *[64 if "v3" not in words else 80] * 2).double()
    got, expected = outputs_and_gradients(place(fast, CPU), x), outputs_and_gradients(plain, x)
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "smallest", "heads"),
    [("alexnet", 64, 0), ("googlenet", 32, 2), ("inceptionv2", 32, 0), ("inceptionv3", 75, 1)],
)
def test_any_crop_trains_every_head_and_inference_runs_one(name, smallest, heads):
    model = meta_model(settings(f"model={name}").model, 7, with_aux=True)
    for crop in (smallest, 97, 224, 331):
        output = as_output(model(torch.empty(2, 3, crop, crop, device="meta")))
        assert [head.shape for head in (output.logits, *output.aux)] == [(2, 7)] * (1 + heads)
    assert model.eval()(torch.empty(2, 3, 96, 96, device="meta")).shape == (2, 7)


@pytest.mark.parametrize("name", ["alexnet", "googlenet", "inceptionv3"])
def test_compiles_as_one_graph(name):
    model = place(model_of(f"model={name}", "model.dropout=0"), CPU)
    x = torch.randn(2, 96, 96, 3).permute(0, 3, 1, 2)
    torch.compiler.reset()
    compiled = torch.compile(
        model, fullgraph=True, backend="aot_eager" if name == "alexnet" else "eager"
    )
    if name == "alexnet":  # on torch 2.11, the layers before an LRN once got zero gradients
        expected = outputs_and_gradients(copy.deepcopy(model), x)[:2]
        got = outputs_and_gradients(compiled, x)[:2]
        assert all(gradient.any() for gradient in got[1].values())
        torch.testing.assert_close(got[0], expected[0], rtol=1e-3, atol=1e-3)
        for ours, theirs in zip(got[1].values(), expected[1].values(), strict=True):
            assert (ours - theirs).norm() < 0.01 * theirs.norm()
    else:
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-3, atol=1e-3)


@given(st.integers(1, 20))
def test_grid_pool_averages_the_same_part_of_any_grid(size):
    x = torch.randn(1, 2, size, size).double()
    finer = x.repeat_interleave(14, 2).repeat_interleave(14, 3)
    torch.testing.assert_close(GridPool(14, 5, 3)(x), F.avg_pool2d(finer, 5 * size, 3 * size))


def test_average_pool_counts_padding_as_zeros():
    x = torch.randn(1, 2, 8, 8)
    torch.testing.assert_close(AveragePool(3, 1, 1)(x), F.avg_pool2d(x, 3, 1, 1))
    assert AveragePool(3, 2, ceil=True)(x).shape == F.max_pool2d(x, 3, 2, ceil_mode=True).shape


@given(st.integers(3, 12), st.integers(3, 12), st.integers(2, 3), st.integers(0, 1))
def test_blur_pool_is_a_dense_max_pool_and_a_binomial_filter(height, width, kernel, padding):
    x = torch.randn(1, 1, height, width).double()
    taps = torch.tensor([1.0, 2.0, 1.0]).double() / 4
    dense = F.max_pool2d(x, kernel, 1, padding)
    expected = F.conv2d(dense, taps.outer(taps)[None, None], stride=2, padding=1)
    torch.testing.assert_close(POOLS["blur"](kernel, 2, padding)(x), expected)
    assert expected.shape == F.max_pool2d(x, kernel, 2, padding).shape


@pytest.mark.parametrize("name", ["alexnet", "googlenet", "inceptionv2", "inceptionv3"])
def test_blurred_networks_keep_their_shapes_and_take_their_smallest_crop(name):
    def shapes(pool, crop):
        config = settings(f"model={name}", f"model.pool={pool}").model
        model = meta_model(config, 7, with_aux=False)
        layers = [layer for layer in model.children() if isinstance(layer, SpatialLayer)]
        first = (3, crop + 3, crop + 3) if name == "alexnet" else (3, crop, crop)
        return [shape_after(layers[: end + 1], first) for end in range(len(layers))]

    config = settings(f"model={name}").model
    assert shapes("blur", config.size) == shapes("max", config.size)
    assert min(min(shape) for shape in shapes("blur", smallest_crop(config))) >= 1


@pytest.mark.parametrize(("init", "conv3"), [("text", 0.01), ("authors", 0.03)])
def test_alexnets_2012_inits(init, conv3):
    weights = build_model(ModelConfig("alexnet", norm="lrn", init=init), 10, False).state_dict()
    deviations = [float(weights[f"{name}.conv.weight"].std()) for name in ("conv2", "conv3")]
    assert deviations == pytest.approx([0.01, conv3], rel=0.02)
    biases = [float(value.mean()) for name, value in weights.items() if name.endswith("bias")]
    assert biases == [0, 1, 0, 1, 1, 1, 1, 0]
