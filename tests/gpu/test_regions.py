"""The kernel that turns, erases and mixes images, and the augmenter in a graph."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

pytest.importorskip("triton", reason="the kernels need Triton, which is not installed")

from tests.photos import textured
from tests.runs import settings
from trainer.data.transforms import regions
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.gpu.kernels import regions as kernel

EVERYTHING = {"policy": "trivial", "flip": "any", "erase": 0.5, "mixup": 0.2, "cutmix": 1.0}


def test_the_kernel_matches_its_twin_for_each_set_of_edits(ampere):
    torch.manual_seed(0)
    dtypes = itertools.cycle([torch.uint8, torch.uint8, torch.float32])
    for wanted in itertools.product([False, True], repeat=4):
        dtype = next(dtypes)
        pixels = torch.randint(256, (9, 19, 19, 3)).to(dtype)
        fill = torch.tensor([9, 80, 200]).to(dtype)
        erased, pasted = torch.randint(20, (2, 9, 2, 2)).sort(2).values.flatten(2).float()
        every_edit = torch.arange(9.0)[:, None] % 8, erased, pasted, torch.rand(9, 2)[:, :1]
        edits = [edit if is_on else None for edit, is_on in zip(every_edit, wanted, strict=True)]
        on_card = [None if edit is None else same_strides_on_card(edit) for edit in edits]
        got = kernel.apply_edits(pixels.cuda(), regions.Edits(*on_card), fill.cuda())
        expected = regions.apply_edits(pixels, regions.Edits(*edits), fill)
        torch.testing.assert_close(got.cpu(), expected)


def same_strides_on_card(tensor):
    """`cuda()` would close the gaps in a column of a wider table."""
    return torch.empty_strided(tensor.shape, tensor.stride(), device="cuda").copy_(tensor)


def augmenter_on(device):
    augment = replace(settings("recipe=standard").augment, **EVERYTHING)
    return Augmenter(Preprocessing.standard(24, "imagenet"), augment, None, torch.device(device))


def random_values(augmenter, step):
    return torch.from_numpy(augmenter.random_values(0, step, 30))


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_cuda_graph_replays_what_the_cpu_computes(request, is_fused):
    on_cpu = augmenter_on("cpu")
    on_card = augmenter_on("cuda")
    if is_fused:
        request.getfixturevalue("ampere")
        on_card = on_card.editing_with(kernel.apply_edits)
    pixels = torch.from_numpy(np.stack([textured(24, 24, seed) for seed in range(30)]))
    batch = pixels, torch.arange(30), torch.zeros(30, 30)
    values = random_values(on_card, step=0).cuda()
    inputs = *(tensor.cuda() for tensor in batch), values
    on_card(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        images, targets = on_card(*inputs)
    values.copy_(random_values(on_card, step=1))
    graph.replay()
    expected, expected_targets = on_cpu(*batch, random_values(on_cpu, step=1))
    assert ((images.pixels.cpu() - expected.pixels).abs() <= 1.01).float().mean() > 0.995
    torch.testing.assert_close(targets.share.cpu(), expected_targets.share)
