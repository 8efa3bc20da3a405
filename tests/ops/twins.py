"""Runs networks on the kernels beside their float64 twins: on a GPU, or in Triton's interpreter."""

import copy
import statistics
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

from tests.runs import settings
from trainer.data.transforms.raw_images import RawImages
from trainer.models.build import build_model
from trainer.models.fusion import use_kernels
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output

NETWORKS = "alexnet", "googlenet", "inceptionv2", "inceptionv3"
RECIPES = sorted(path.stem for path in (Path(__file__).parents[2] / "conf/recipe").glob("*.yaml"))


def distinct_networks():
    """Every network under every recipe, but for those that differ only in values that they draw."""
    found = {}
    for name in NETWORKS:
        for recipe in reversed(RECIPES):
            words = f"model={name} recipe={recipe}"
            config = replace(settings(*words.split()).model, init="he", dropout=0)
            found.setdefault(repr(config), words)
    return list(found.values())


def unsettle(model):
    """Gives a fifth of BatchNorm's scales a negative sign, and leaves no bias at zero."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
        if name.endswith("bn.weight"):
            parameter.data *= torch.where(torch.rand_like(parameter) < 0.2, -1, 1)
    return model.to(memory_format=torch.channels_last)


def paper_network(words):
    torch.manual_seed(0)
    config = settings(*words.split(), "model.dropout=0").model
    return unsettle(build_model(config, 5, with_aux=True))


def raw_images(count, height, width=None, device="cpu"):
    pixels = torch.randint(256, (count, height, width or height, 3), dtype=torch.uint8)
    mean = torch.tensor([123.0, 116.0, 103.0])
    std = torch.tensor([58.0, 57.0, 60.0])
    return RawImages(pixels.to(device), mean.to(device), std.to(device))


def loss_of(output):
    output = as_output(output)
    return sum(head.double().sin().sum() for head in (output.logits, *output.aux))


def results(model, batches, dtype=torch.float32, loss=loss_of):
    """The last logits, the gradients summed over `batches`, and the buffers."""
    device = next(model.parameters()).device
    for batch in batches:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            output = model(batch)
        loss(output).backward()
    gradients = {name: value.grad for name, value in model.named_parameters()}
    return {
        "logits": {"logits": as_output(output).logits.detach()},
        "gradients": {name: value for name, value in gradients.items() if value is not None},
        "statistics": dict(model.named_buffers()),
    }


def relative_errors(got, expected):
    """For each kind of result, the median and the largest error of its tensors."""
    errors = {}
    for kind, tensors in expected.items():
        assert got[kind].keys() == tensors.keys()
        found = [
            float((got[kind][name].double() - value).norm() / value.double().norm().clamp(1e-30))
            for name, value in tensors.items()
        ]
        if found:
            errors[kind] = statistics.median(found), float(torch.tensor(found).max())
    return errors


@contextmanager
def without_pytorchs_layers():
    """So that a comparison cannot pass by falling back."""
    with mock.patch.object(RawImages, "normalized", side_effect=AssertionError("fell back")):
        yield


def errors_of(model, batches, dtype=torch.float32, side_streams=True, loss=loss_of):
    """The errors against float64 of the kernels, and of PyTorch's layers."""
    exact = [batch._replace(mean=batch.mean.double(), std=batch.std.double()) for batch in batches]
    expected = results(layer_by_layer(copy.deepcopy(model)).double(), exact, loss=loss)
    plain = results(layer_by_layer(copy.deepcopy(model)), batches, dtype, loss)
    use_kernels(model, dtype, side_streams)
    with without_pytorchs_layers():
        fused = results(model, batches, dtype, loss)
    return relative_errors(fused, expected), relative_errors(plain, expected)


def assert_as_close_as_pytorch(errors, slack=1e-6, gradient_slack=1e-5):
    fused, plain = errors
    for kind, (median, worst) in fused.items():
        allowed = gradient_slack if kind == "gradients" else slack
        assert median <= 3 * plain[kind][0] + allowed, (kind, fused, plain)
        assert worst <= 3 * plain[kind][1] + allowed, (kind, fused, plain)


def errors_of_paper_network(words, count, crop, device="cpu", dtype=torch.float32):
    model = paper_network(words).to(device)
    return errors_of(model, [raw_images(count, crop, device=device)], dtype)


def use_deterministic_cudnn():
    torch.backends.cudnn.deterministic = True


def skip_unused_overflow_checks():
    """The interpreter spends a third of its time on checks that only its debug mode reads."""
    from triton.runtime.interpreter import interpreter_builder

    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)
