"""What PyTorch's own tools need from the modules that users are handed."""

import io

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torchvision.models.feature_extraction import create_feature_extractor

from trainer.config.model import ModelConfig
from trainer.models.alexnet import alexnet
from trainer.models.googlenet import Inception, googlenet
from trainer.models.inceptionv2 import inceptionv2
from trainer.models.inceptionv3 import inceptionv3
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output

# For each network: how to build it, and its last layer before the classifier.
NETWORKS = {
    "alexnet": (lambda: alexnet(ModelConfig("alexnet", norm="lrn"), 5), "conv5"),
    "googlenet": (lambda: googlenet(ModelConfig("googlenet"), 5, True), "inception5b"),
    "inceptionv2": (lambda: inceptionv2(ModelConfig("inceptionv2"), 5), "inception5b"),
    "inceptionv3": (lambda: inceptionv3(ModelConfig("inceptionv3"), 5, True), "Mixed_7c"),
}


@pytest.fixture(scope="module", params=list(NETWORKS))
def network(request):
    torch.manual_seed(0)
    build, last = NETWORKS[request.param]
    return layer_by_layer(build()), last, torch.randn(2, 3, 75, 80)


def assert_every_hook_fires(model, x):
    kinds = nn.Conv2d, nn.BatchNorm2d
    layers = [layer for layer in model.modules() if isinstance(layer, kinds)]
    forward, backward, handles = [], [], []
    for layer in layers:
        handles.append(layer.register_forward_hook(lambda layer, *_: forward.append(layer)))
        handles.append(layer.register_full_backward_hook(lambda layer, *_: backward.append(layer)))
    output = as_output(model(x.clone().requires_grad_()))
    sum(head.sum() for head in (output.logits, *output.aux)).backward()
    for handle in handles:
        handle.remove()
    assert sorted(map(id, forward)) == sorted(map(id, backward)) == sorted(map(id, layers))


def test_hooks_fire_on_every_layer(network):
    model, _, x = network
    assert_every_hook_fires(model.train(), x)


needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="this torch has dropped TorchScript"
)


def test_a_bare_inception_module_takes_hooks_and_pruning():
    module = Inception(16, 8, 8, 8, 8, 8, 8)
    x = torch.randn(2, 16, 6, 6)
    assert_every_hook_fires(module, x)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            prune.l1_unstructured(layer, "weight", 0.5)
    for _ in range(2):  # a pruned weight is made afresh by a hook before each call
        module.zero_grad()
        module(x).square().sum().backward()
    conv = module.conv1.conv
    assert (conv.weight_orig.grad != 0).equal(conv.weight_mask.bool())


def test_a_bare_inception_module_can_be_traced():
    module = Inception(16, 8, 8, 8, 8, 8, 8).eval()
    x = torch.randn(2, 16, 6, 6)
    torch.testing.assert_close(torch.fx.symbolic_trace(module)(x), module(x))
    features = create_feature_extractor(module, ["reduce3.conv"])(x)
    torch.testing.assert_close(features["reduce3.conv"], module.reduce3.conv(x))


@pytest.mark.filterwarnings("ignore")
def test_tracers_give_the_same_network(network):
    model, last, x = network
    seen = []
    with getattr(model, last).register_forward_hook(lambda *call: seen.append(call[2])):
        logits = model.eval()(x)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), logits)
    extractor = create_feature_extractor(model, {last: "features"})
    torch.testing.assert_close(extractor(x)["features"], seen[0])


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
def test_torchscript_gives_the_same_network(network):
    model, _, x = network
    traced = torch.jit.trace(model.eval(), x[:1], check_trace=False)
    torch.jit.save(traced, io.BytesIO())
    torch.testing.assert_close(traced(x), model(x))


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
def test_torchscript_takes_a_bare_inception_module():
    module = Inception(16, 8, 8, 8, 8, 8, 8).eval()
    x = torch.randn(2, 16, 6, 6)
    torch.testing.assert_close(torch.jit.trace(module, x)(x), module(x))


def test_grad_cam_gets_activations_and_their_gradients(network):
    model, last, x = network
    seen = []
    with getattr(model, last).register_forward_hook(lambda *call: seen.append(call[2])):
        logits = model.eval()(x)
    (gradient,) = torch.autograd.grad(logits[:, 0].sum(), seen)
    assert gradient.shape == seen[0].shape and gradient.abs().sum() > 0
