"""The fused layers' side streams change no bit, whichever of them lags."""

from collections import defaultdict

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

from tests.gpu.networks import freeze, miniature, raw_images
from tests.gpu.races import Lagging, overwrite_free_memory
from tests.gpu.twins import fused, loss_of, results
from trainer.gpu.fused import streams

pytestmark = [
    pytest.mark.usefixtures("ampere", "exact_arithmetic"),
    # Side streams make gradients on purpose, so training turns this warning off too.
    pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream does not match"),
]

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
LANES = 4  # the miniature's widest layer has so many branches
NETWORKS = {
    "batch norm": lambda: miniature(),
    "towers with LRN": lambda: miniature(norm="lrn"),
    # A weight's copy is then dropped as soon as the convolution has been launched.
    "frozen stem": lambda: freeze(miniature(), ["conv1.", "conv2.", "conv.weight"]),
}


def stream_named(name):
    if name == "main":
        return torch.cuda.current_stream()
    if name == "weights":
        return streams.weights_stream(CUDA)
    return streams._stream(CUDA, int(name.removeprefix("lane ")))


def train(model, batches):
    """A step of SGD for each batch, in bf16 so that each weight is cast on its own stream."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
    for batch in batches:
        # Autograd comes to the earliest node last, just before it joins the streams.
        earliest = torch.zeros((), device=CUDA, requires_grad=True).clone()
        earliest.register_hook(lambda _: overwrite_free_memory())
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model(batch)) + earliest
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def weights_of(model):
    return {name: value.cpu() for name, value in model.state_dict().items()}


@pytest.fixture(scope="module")
def on_one_stream():
    """The weights after `train`, for each network that has been asked for."""
    return {}


@pytest.mark.parametrize("lagging", ["main", "weights", *(f"lane {n}" for n in range(LANES))])
@pytest.mark.parametrize("network", list(NETWORKS))
def test_a_stream_that_lags_changes_no_bit(on_one_stream, network, lagging):
    model = NETWORKS[network]()
    batches = [raw_images(3, 19) for _ in range(2)]
    if network not in on_one_stream:
        plain = fused(model, torch.bfloat16, side_streams=False)
        train(plain, batches)
        on_one_stream[network] = weights_of(plain)
    model = fused(model, torch.bfloat16)
    # An earlier test has left the right values in the very blocks that a race would read.
    torch.cuda.empty_cache()
    with Lagging(stream_named(lagging)) as lag:
        train(model, batches)
    assert lag.sleeps
    torch.testing.assert_close(weights_of(model), on_one_stream[network], rtol=0, atol=0)


class StreamsUsed(TorchDispatchMode):
    """Notes the streams that each kind of work is launched on."""

    def __init__(self):
        super().__init__()
        self.by_work = defaultdict(set)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        work = "other"
        if func is aten.convolution.default:
            work = "convolution"
        elif func is aten.convolution_backward.default:
            _, wants_weight, _ = args[-1]
            work = "weight gradient" if wants_weight else "input gradient"
        self.by_work[work].add(torch.cuda.current_stream())
        return func(*args, **(kwargs or {}))


def streams_of_a_pass(side_streams):
    model = fused(miniature(), side_streams=side_streams)
    with StreamsUsed() as used:
        results(model, [raw_images(3, 19)])
    return used.by_work


def test_each_branch_has_a_lane_and_weight_gradients_have_their_own_stream():
    used = streams_of_a_pass(side_streams=True)
    main = stream_named("main")
    lanes = {stream_named(f"lane {number}") for number in range(LANES)}
    assert len({main, stream_named("weights"), *lanes}) == LANES + 2
    assert used["weight gradient"] == {stream_named("weights")}
    assert used["input gradient"] == used["convolution"]
    assert {main} < used["convolution"] <= {main, *lanes}
    assert lanes <= used["other"]


def test_without_side_streams_all_runs_on_one_and_nothing_waits(monkeypatch):
    monkeypatch.setattr(torch.cuda.Stream, "wait_stream", lambda *_: pytest.fail("a stream waited"))
    used = streams_of_a_pass(side_streams=False)
    assert set.union(*used.values()) == {stream_named("main")}


def test_side_streams_and_ddp_change_no_bit():
    model = miniature()
    batches = [raw_images(3, 19) for _ in range(2)]
    expected = results(fused(model, side_streams=False), batches)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        wrapped = DistributedDataParallel(fused(model), gradient_as_bucket_view=True)
        with wrapped.no_sync():
            results(wrapped, batches[:1])
        got = results(wrapped, batches[1:])
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("padding", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_with_its_weight_aside_has_the_same_gradients(stride, padding):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 6, 5, dtype=torch.float64, device=CUDA, requires_grad=True)
    weight = torch.randn(4, 3, 3, 2, dtype=torch.float64, device=CUDA, requires_grad=True)
    streams.release_weights(CUDA)
    got = streams.convolve_with_weights_aside(x, lambda: 2 * weight, stride, padding)
    expected = F.conv2d(x, 2 * weight, None, stride, padding)
    gradients = [torch.autograd.grad(y.sin().sum(), (x, weight)) for y in (got, expected)]
    torch.testing.assert_close((got, gradients[0]), (expected, gradients[1]))
