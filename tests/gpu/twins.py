"""Runs a network on the kernels, beside its twins on PyTorch's layers."""

import copy
import statistics

import pytest
import torch

pytest.importorskip("triton", reason="the kernels need Triton, which is not installed")

from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.fused.network import FusedNetwork
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output


def fused(model, dtype=torch.float32, side_streams=True):
    """A copy of `model` on the card, which runs the kernels."""
    return FusedNetwork(copy.deepcopy(model).cuda(), dtype, side_streams)


def loss_of(output):
    output = as_output(output)
    return sum(head.double().sin().sum() for head in (output.logits, *output.aux))


def results(model, batches, dtype=torch.float32, loss=loss_of):
    """The last logits, the gradients summed over `batches`, and the buffers."""
    for batch in batches:
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            output = model(batch)
        loss(output).backward()
    gradients = {name: value.grad for name, value in model.named_parameters()}
    found = {
        "logits": {"logits": as_output(output).logits.detach()},
        "gradients": {name: value for name, value in gradients.items() if value is not None},
        "statistics": dict(model.named_buffers()),
    }
    return {
        kind: {_own_name(name): value for name, value in tensors.items()}
        for kind, tensors in found.items()
    }


def _own_name(name):
    """The name without the prefixes of DDP and `FusedNetwork`."""
    return name.removeprefix("module.").removeprefix("network.")


def exact_results(model, batches, loss=loss_of):
    """`results` in float64, from the CPU, so that no fault of the card's can be in both."""
    twin = layer_by_layer(copy.deepcopy(model)).double()
    exact = [RawImages(*(each.cpu().double() for each in batch)) for batch in batches]
    return results(twin, [batch.normalized() for batch in exact], loss=loss)


def relative_errors(got, expected):
    """For each kind of result, the median and the largest error of its tensors."""
    errors = {}
    for kind, tensors in expected.items():
        assert got[kind].keys() == tensors.keys()
        found = [_relative_error(got[kind][name], value) for name, value in tensors.items()]
        if found:
            # Python's own `max` can pass over a NaN.
            errors[kind] = statistics.median(found), float(torch.tensor(found).max())
    return errors


def _relative_error(got, expected):
    expected = expected.double()
    return float((got.cpu().double() - expected).norm() / expected.norm().clamp(1e-30))


def assert_as_close_as_pytorch(
    model, batches, dtypes=(torch.float32,), loss=loss_of, gradient_slack=1e-5
):
    """Against float64, the kernels may be off by three times as much as PyTorch's layers."""
    expected = exact_results(model, batches, loss)
    normalized = [batch.normalized() for batch in batches]
    for dtype in dtypes:
        twin = layer_by_layer(copy.deepcopy(model)).cuda()
        theirs = relative_errors(results(twin, normalized, dtype, loss), expected)
        ours = relative_errors(results(fused(model, dtype), batches, dtype, loss), expected)
        for kind, (median, worst) in ours.items():
            slack = gradient_slack if kind == "gradients" else 1e-6
            assert median <= 3 * theirs[kind][0] + slack, (dtype, kind, ours, theirs)
            assert worst <= 3 * theirs[kind][1] + slack, (dtype, kind, ours, theirs)
