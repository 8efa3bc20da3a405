import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from trainer.ops.pooling import SafePooling, Window, safe_pooling

aten = torch.ops.aten


def is_unsafe(operation, arguments):
    if operation is aten.avg_pool2d.default:
        padding = arguments[3] if len(arguments) > 3 else [0]
        ceil_mode = len(arguments) > 4 and arguments[4]
        return any(padding) or ceil_mode
    return operation is aten._adaptive_avg_pool2d.default


class UnsafePools(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += is_unsafe(func, args)
        return func(*args, **(kwargs or {}))


def with_gradient(pool, x):
    x = x.clone().requires_grad_()
    y = pool(x)
    return y, torch.autograd.grad(y.sin().sum(), x)


def assert_safe_and_equal(pool, x):
    with UnsafePools() as unsafe, SafePooling():
        got = with_gradient(pool, x)
    assert unsafe.count == 0
    torch.testing.assert_close(got, with_gradient(pool, x), rtol=1e-12, atol=1e-12)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 9), pairs(1, 5), st.none() | pairs(1, 4), pairs(0, 2), st.data())
def test_average_pools_keep_their_values_and_gradients(size, kernel, stride, padding, data):
    padding = tuple(min(pad, side // 2) for pad, side in zip(padding, kernel, strict=True))
    assume(all(n + 2 * p >= k for n, p, k in zip(size, padding, kernel, strict=True)))
    options = {
        "ceil_mode": data.draw(st.booleans()),
        "count_include_pad": data.draw(st.booleans()),
        "divisor_override": data.draw(st.sampled_from([None, None, 3])),
    }
    torch.manual_seed(0)
    x = torch.randn(2, *size, 3).double().permute(0, 3, 1, 2)
    assert_safe_and_equal(nn.AvgPool2d(kernel, stride, padding, **options), x)
    assert_safe_and_equal(lambda x: F.avg_pool2d(x[0], kernel, padding=padding, **options), x)


@given(pairs(1, 12), pairs(1, 7) | st.integers(1, 7) | st.just((None, 2)))
def test_adaptive_pools_keep_their_values_and_gradients(size, output):
    torch.manual_seed(0)
    assert_safe_and_equal(nn.AdaptiveAvgPool2d(output), torch.randn(2, 3, *size).double())


@given(st.integers(4, 20), st.integers(1, 4), st.integers(1, 4), st.integers(0, 2), st.booleans())
def test_a_window_counts_its_outputs_as_pytorch_does(size, kernel, stride, padding, ceil):
    padding = min(padding, kernel // 2)
    pooled = F.max_pool1d(torch.zeros(1, size), kernel, stride, padding, ceil_mode=ceil)
    assert Window(kernel, stride, padding, ceil).output_size(size) == pooled.shape[1]


class Pools(nn.Module):
    def __init__(self):
        super().__init__()
        self.padded = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)
        self.adaptive = nn.AdaptiveAvgPool2d((4, 4))

    def forward(self, x):
        return self.adaptive(self.padded(F.avg_pool2d(x, kernel_size=3, stride=1, padding=1)))


def test_a_compiled_network_gets_the_safe_pools_too():
    from torch._dynamo.backends.common import aot_autograd

    found = []

    def look(graph, inputs):
        found.extend(is_unsafe(node.target, node.args) for node in graph.graph.nodes)
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    torch.compiler.reset()
    compiled = torch.compile(Pools(), fullgraph=True, backend=aot_autograd(fw_compiler=look))
    x = torch.randn(2, 3, 10, 10).double()
    with SafePooling():
        got = with_gradient(compiled, x)
    assert found and not any(found)
    torch.testing.assert_close(got, with_gradient(Pools(), x))


def test_a_cpu_keeps_pytorchs_own_pools():
    with UnsafePools() as unsafe, safe_pooling(torch.device("cpu")):
        Pools()(torch.zeros(1, 1, 10, 10))
    assert unsafe.count == 3
    assert isinstance(safe_pooling(torch.device("cuda", 0)), SafePooling)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_pools_on_cuda_have_the_cpus_gradients(compiled):
    x = torch.randn(4, 10, 10, 16).permute(0, 3, 1, 2)
    with safe_pooling(torch.device("cuda")):
        got = with_gradient(torch.compile(Pools()) if compiled else Pools(), x.cuda())
    expected = with_gradient(Pools(), x)
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3, check_device=False)
