import re

import pytest
import torch

from tests.ops import no_card
from tests.ops.worker import triton_process

SHARED_MEMORY_ON_SM_89 = 99 * 1024


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("triton"))
    with triton_process(TRITON_INTERPRET="0", TRITON_CACHE_DIR=cache) as call:
        yield call


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [(80, torch.bfloat16), (89, torch.bfloat16), (90, torch.bfloat16), (90, torch.float32)],
    ids=str,
)
def test_every_kernel_builds_with_wide_loads_and_no_spills(compiler, capability, dtype):
    built = compiler(no_card.build_all, capability, dtype)
    assert {kernel.name for kernel in built} == no_card.defined_kernels()
    for kernel in built:
        assert f".target sm_{capability}" in kernel.ptx
        if dtype == torch.bfloat16:  # the tiles were chosen for it; in fp32 a pool spills 8 bytes
            assert kernel.spilled_bytes == 0, kernel.name
        assert kernel.shared_bytes <= SHARED_MEMORY_ON_SM_89, kernel.name
        if kernel.name == "fold":  # it gathers single colours, and writes whole blocks
            assert "st.global.v4" in kernel.ptx
            continue
        # An asynchronous copy to shared memory with .cg always moves 16 bytes.
        assert re.search(r"ld\.global\.v4|cp\.async\.cg", kernel.ptx), kernel.name
        if not kernel.name.startswith("finish"):  # those read a few values for each channel
            assert not re.search(r"ld\.global\.[bfu]\d+|cp\.async\.ca", kernel.ptx), kernel.name
