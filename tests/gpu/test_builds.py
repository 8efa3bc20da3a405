"""What Triton's compiler makes of the kernels for real cards. None is run."""

import re
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.gpu.builds import build, noted_launches
from tests.gpu.networks import distinct_networks
from tests.gpu.twins import loss_of
from tests.runs import settings
from trainer.data.transforms.raw_images import RawImages
from trainer.data.transforms.regions import Edits
from trainer.gpu import kernels
from trainer.gpu.decoding.decoder import GpuDecoder
from trainer.gpu.decoding.jobs import Plan
from trainer.gpu.fused import layers
from trainer.gpu.fused.network import FusedNetwork
from trainer.gpu.kernels import regions
from trainer.models.build import meta_model

SHARED_MEMORY_ON_SM_89 = 99 * 1024


@pytest.fixture(scope="module", autouse=True)
def private_triton_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@cache
def training_launches(dtype):
    """The launches of a step of every network at a real size."""
    with noted_launches() as launches, pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers, "share", lambda x: None)  # the meta device has no streams
        for words in [*distinct_networks(), "model=alexnet model.pool=blur"]:
            step_without_values(words, dtype)
    return launches


def step_without_values(words, dtype):
    config = settings(*words.split()).model
    model = meta_model(config, 10, with_aux=True)
    for layer in model.modules():
        if isinstance(layer, nn.Linear):  # the meta device has no autocast
            layer.to(dtype)
    with torch.device("meta"):
        # Augmented pixels are floats.
        kind = torch.float32 if "fast" in words else torch.uint8
        pixels = torch.empty(256, config.size, config.size, 3, dtype=kind)
        images = RawImages(pixels, torch.empty(3), torch.empty(3))
    loss_of(FusedNetwork(model, dtype, side_streams=False)(images)).backward()


def defined_kernels():
    sources = [path.read_text() for path in Path(kernels.__file__).parent.glob("*.py")]
    return set(re.findall(r"@kernel\ndef (\w+)", "".join(sources)))


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [
        (90, torch.bfloat16),
        pytest.param(80, torch.bfloat16, marks=pytest.mark.slow),
        pytest.param(89, torch.bfloat16, marks=pytest.mark.slow),
        pytest.param(90, torch.float32, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_kernel_builds_with_wide_loads_and_no_spills(capability, dtype):
    built = build(training_launches(dtype), capability)
    assert {kernel.name for kernel in built} == defined_kernels()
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


@pytest.mark.parametrize("capability", [80, 89, 90])
def test_the_decoding_kernels_build_without_spills(capability):
    decoder = GpuDecoder(90, torch.device("cpu"))
    plan = Plan(host_bytes=1000, buffer_bytes=2000, tiles=100, weights=100, any_direct=True)
    out = torch.empty(2, 224, 224, 3, dtype=torch.uint8)
    with noted_launches() as launches:
        decoder(torch.empty(2000, dtype=torch.uint8), plan, out)
    built = build(launches, capability)
    assert len({kernel.name for kernel in built}) == 7
    assert {kernel.spilled_bytes for kernel in built} == {0}


@pytest.mark.parametrize("only_erases", [False, True])
def test_the_regions_kernel_builds_for_an_h100(only_erases):
    pixels = torch.empty(2, 224, 224, 3, dtype=torch.uint8)
    edits = Edits(torch.empty(2, 1), torch.empty(2, 4), torch.empty(2, 4), torch.empty(2, 1))
    if only_erases:
        edits = Edits(None, edits.erased, None, None)
    with noted_launches() as launches:
        regions.apply_edits(pixels, edits, pixels.new_empty(3))
    [built] = build(launches, 90)
    assert ".target sm_90" in built.ptx
