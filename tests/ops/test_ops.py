import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from trainer.ops import convolution, lrn, products
from trainer.ops.spectral import spectral_conv2d

CPU = torch.device("cpu")


def assert_twins(fast, plain, *inputs):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    got, expected = fast(*inputs), plain(*inputs)
    grad = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, inputs, grad) for y in (got, expected))
    torch.testing.assert_close(got, expected, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(*gradients, rtol=1e-10, atol=1e-10)


@given(st.data())
def test_spectral_convolution_equals_direct(data):
    def number(low, high):
        return data.draw(st.integers(low, high))

    torch.manual_seed(0)
    groups, kernel = number(1, 3), (number(1, 7), number(1, 7))
    padding = tuple(number(0, side - 1) for side in kernel)
    size = [number(max(1, k - 2 * p), 12) for k, p in zip(kernel, padding, strict=True)]
    inputs, outputs = number(1, 4), number(1, 4) * groups
    x = torch.randn(number(1, 4), inputs * groups, *size).double()
    x = x.contiguous(memory_format=torch.channels_last) if number(0, 1) else x
    assert_twins(
        lambda *tensors: spectral_conv2d(*tensors, padding, groups),
        lambda *tensors: F.conv2d(*tensors, padding=padding, groups=groups),
        x,
        torch.randn(outputs, inputs, *kernel).double(),
        torch.randn(outputs).double(),
    )


def test_spectral_convolution_is_accurate_in_fp32():
    torch.manual_seed(0)
    x, weight = torch.randn(2, 96, 27, 27), torch.randn(256, 48, 5, 5)
    with products.fast_products(CPU):
        got = spectral_conv2d(x, weight, None, (2, 2), 2)
    expected = F.conv2d(x.double(), weight.double(), padding=2, groups=2)
    assert (got - expected).norm() / expected.norm() < 2e-6
    assert got.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("batch", "bf16", "spectral"), [(64, 0, 1), (64, 1, 0), (2, 0, 0)])
def test_auto_is_spectral_for_large_fp32_batches_only(batch, bf16, spectral, monkeypatch):
    monkeypatch.setattr(convolution, "spectral_conv2d", lambda *_: 1)
    monkeypatch.setattr(F, "conv2d", lambda *_, **__: 0)
    monkeypatch.setattr(products, "_MKL_IS_SLOW", False)
    x, weight = torch.empty(batch, 96, 27, 27, requires_grad=True), torch.empty(256, 48, 5, 5)
    with torch.autocast("cpu", enabled=bool(bf16)):
        assert convolution.conv2d(x, weight, None, 1, (2, 2), 2, "auto") == spectral


def test_auto_is_direct_where_products_are_slow(monkeypatch):
    monkeypatch.setattr(products, "_MKL_IS_SLOW", True)
    x, weight = torch.empty(64, 96, 27, 27, requires_grad=True), torch.empty(256, 48, 5, 5)
    assert not convolution.spectral_wins(x, weight, 1, (2, 2))


@given(st.integers(1, 3), st.integers(1, 300), st.integers(1, 300), st.integers(1, 300))
def test_fast_products_keep_all_of_fp32(batch, rows, inner, columns):
    torch.manual_seed(0)
    a, b = torch.rand(batch, rows, inner).squeeze(0), torch.rand(batch, inner, columns).squeeze(0)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with products.fast_products(CPU):
        got = a @ b
    torch.testing.assert_close(got.double(), a.double() @ b.double(), rtol=5e-6, atol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_products_that_round_are_noticed(monkeypatch):
    assert products.keeps_fp32()
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: a.bfloat16().float().matmul(b))
    assert not products.keeps_fp32()


def paper_lrn(x, groups, alpha, k):
    towers = []
    for a in x.chunk(groups, 1):
        sums = [a[:, max(0, i - 2) : i + 3].square().sum(1) for i in range(a.shape[1])]
        towers.append(a / (k + alpha * torch.stack(sums, 1)) ** 0.75)
    return torch.cat(towers, 1)


@given(st.integers(1, 2), st.integers(1, 9), st.integers(1, 5), st.sampled_from([1, 2]))
def test_lrn_equals_the_papers_formula(groups, channels, side, k):
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lrn, "CHUNK_BYTES", 400)
        assert_twins(
            lambda x: lrn.local_response_norm(x, groups, 1e-4, k),
            lambda x: paper_lrn(x, groups, 1e-4, k),
            100 * torch.randn(2, groups * channels, side, side).double(),
        )


def test_plain_and_compiled_lrn_equal_the_papers_formula():
    torch.compiler.reset()
    compiled = torch.compile(lrn.local_response_norm, fullgraph=True, backend="aot_eager")
    for normalize in (lrn.plain_response_norm, compiled):
        assert_twins(
            lambda x, normalize=normalize: normalize(x, 2, 1e-4, 2),
            lambda x: paper_lrn(x, 2, 1e-4, 2),
            100 * torch.randn(2, 16, 3, 3).double(),
        )


@pytest.mark.parametrize("normalize", [lrn.local_response_norm, lrn.plain_response_norm])
def test_lrn_survives_squares_beyond_fp16(normalize):
    x = torch.full((1, 8, 2, 2), 1000.0)
    got = normalize(x.half(), 1, 1e-4, 2).float()
    torch.testing.assert_close(got, F.local_response_norm(x, 5, 5e-4, 0.75, 2), rtol=2e-3, atol=0)
