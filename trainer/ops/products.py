"""Matrix products at full speed, and in full fp32, on CPUs with AVX-512 that are not Intel's.

PyTorch sends fp32 products to MKL, which leaves AVX-512 unused there and so runs at under half of
oneDNN's speed. Its only switch to oneDNN is the permission to round to bf16, which oneDNN takes up
with AMX alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_CPU = torch.cpu.get_capabilities()
_MKL_IS_SLOW = bool(_CPU.get("avx512_f")) and "intel" not in str(_CPU.get("cpu_name")).lower()
_SETTINGS = torch.backends.mkldnn.matmul  # type: ignore[attr-defined, unused-ignore]


@contextmanager
def _through_onednn() -> Iterator[None]:
    before = _SETTINGS.fp32_precision
    _SETTINGS.fp32_precision = "bf16"
    try:
        yield
    finally:
        _SETTINGS.fp32_precision = before


def keeps_fp32() -> bool:
    """Whether products, as now set up, carry the last bit of an fp32 value."""
    values = torch.full((2, 128, 128), 1 + 2**-23, dtype=torch.float32, device="cpu")
    identity = torch.eye(128, dtype=torch.float32, device="cpu").repeat(2, 1, 1)
    with torch.autocast("cpu", enabled=False):
        return (values @ identity).equal(values) and (values[0] @ identity[0]).equal(values[0])


@cache
def _onednn_helps() -> bool:
    if not _MKL_IS_SLOW or not _CPU.get("avx512_bf16") or _CPU.get("amx_bf16"):
        return False
    with _through_onednn():
        return keeps_fp32()  # in case a later oneDNN rounds without AMX too


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    if device.type == "cpu" and _onednn_helps():
        with _through_onednn():
            yield
    else:
        yield


def products_are_fast() -> bool:
    """Whether products now keep up with oneDNN's convolutions."""
    return not _MKL_IS_SLOW or _SETTINGS.fp32_precision == "bf16"
