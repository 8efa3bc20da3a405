"""The stream rules and their autograd functions, with streams that only keep a log."""

from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from trainer.gpu.kernels.folding import Folding
from trainer.ops import streams
from trainer.ops.pooling import Window

CPU = torch.device("cpu")


@pytest.fixture
def log(monkeypatch):
    events = []

    class Stream:
        def __init__(self, name):
            self.name = name

        def wait_stream(self, other):
            events.append(f"{self.name} waits for {other.name}")

    running = [Stream("main")]

    @contextmanager
    def running_on(device, stream):
        running.append(stream)
        yield
        running.pop()

    def noting(name, function):
        def noted(*arguments):
            events.append(f"{name} on {running[-1].name}")
            return function(*arguments)

        return noted

    def named(device, lane):
        return Stream("weights" if lane is None else f"lane {lane}")

    monkeypatch.setattr(streams, "_stream_of", named)
    monkeypatch.setattr(streams, "_current", lambda device: running[-1])
    monkeypatch.setattr(streams, "_running_on", running_on)
    monkeypatch.setattr(streams, "share", noting("share", streams.share))
    monkeypatch.setattr(F, "conv2d", noting("convolution", F.conv2d))
    gradient = streams.WeightGradient
    monkeypatch.setattr(gradient, "apply", noting("weight gradient", gradient.apply))
    return events


def test_streams_fork_and_join_around_each_lane(log):
    x = torch.zeros(1, 1, 3, 3)
    weights = [torch.zeros(1, 1, 1, 1, requires_grad=wanted) for wanted in (True, False)]
    streams.release_weights(CPU)
    with streams.lanes(CPU, side_streams=True) as lane:
        for number, weight in enumerate(weights):
            with lane(number):
                streams.convolve_with_weights_aside(x, weight.clone, 1, (0, 0))
    assert log == [
        "weights waits for main",
        "lane 0 waits for main",
        "lane 0 waits for weights",
        "share on lane 0",
        "convolution on lane 0",
        "weight gradient on weights",
        "lane 1 waits for main",
        "lane 1 waits for weights",
        "share on lane 1",
        "convolution on lane 1",
        "main waits for lane 0",
        "main waits for lane 1",
    ]


def test_without_side_streams_nothing_waits(log):
    with streams.lanes(CPU, side_streams=False) as lane, lane(0):
        pass
    assert log == []


@given(st.integers(1, 2), st.tuples(st.integers(0, 1), st.integers(0, 1)))
def test_a_convolution_with_its_weight_aside_has_the_same_gradients(stride, padding):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 6, 5, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(4, 3, 3, 2, dtype=torch.float64, requires_grad=True)
    got = streams.convolve_with_weights_aside(x, lambda: 2 * weight, stride, padding)
    expected = F.conv2d(x, 2 * weight, None, stride, padding)
    gradients = [torch.autograd.grad(y.sin().sum(), (x, weight)) for y in (got, expected)]
    torch.testing.assert_close((got, gradients[0]), (expected, gradients[1]))


@given(st.integers(1, 11), st.integers(1, 4), st.booleans(), st.integers(11, 18))
def test_a_folded_convolution_equals_the_strided_one(kernel, stride, pad, side):
    torch.manual_seed(0)
    window = Window(kernel, stride, kernel // 2 if pad else 0)
    x = torch.randn(2, 3, 13, side).double()
    weight = torch.randn(4, 3, kernel, kernel).double()
    expected = F.conv2d(x, weight, None, stride, window.padding)
    folding = Folding(window, *expected.shape[2:])
    padded = F.pad(x, (window.padding, 30, window.padding, 30))
    blocks = padded.unfold(2, folding.block[0], stride).unfold(3, *[folding.block[1]] * 2)
    blocks = blocks[:, :, : folding.size[0], : folding.size[1]].permute(0, 2, 3, 4, 5, 1).flatten(3)
    blocks = F.pad(blocks, (0, folding.channels - blocks.shape[3])).permute(0, 3, 1, 2)
    torch.testing.assert_close(folding.unfolded(F.conv2d(blocks, folding.weight(weight))), expected)
