"""Batches reach the card whole, whether the copy's stream lags or the one that reads them."""

import numpy as np
import pytest
import torch

from tests.gpu.races import Lagging
from trainer.data.loading.loader import BatchRequest, Loader
from trainer.data.loading.source import CpuSource
from trainer.data.transforms.crops import DRAWS, TrainingCrop
from trainer.data.unlabelled import open_images
from trainer.system.hardware import Uploader

CUDA = torch.device("cuda", 0)
BATCHES = 12  # more than the loader has slots
# It is longer than the host takes to make a batch.
LAG_MILLISECONDS = 50


def lag_of(lagging, copying_stream):
    stream = copying_stream if lagging == "copy" else torch.cuda.current_stream()
    return Lagging(stream, LAG_MILLISECONDS)


def assert_batches_arrive_whole(photos, sizes, workers=0, lagging="copy"):
    """Returns whether each of the loader's slots was pinned."""
    index = open_images([str(photos)])
    random = np.random.default_rng(0)
    requests = [
        BatchRequest(np.arange(4), TrainingCrop(size), random.random((4, DRAWS))) for size in sizes
    ]
    with Loader(0) as loader:
        expected = [torch.tensor(batch.pixels) for batch in loader.batches(index, requests)]
    torch.cuda.empty_cache()  # it may hold the right pixels from an earlier test
    with Loader(workers) as loader:
        source = CpuSource(loader, CUDA)
        with lag_of(lagging, source.transfer.stream) as lag:
            # As in training, each batch is dropped once its reader has been launched.
            got = [batch.pixels.clone() for batch in source.batches(index, requests)]
        pinned = [torch.from_numpy(slot.memory).is_pinned() for slot in loader.pool.slots]
    assert lag.sleeps
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)
    return pinned


@pytest.mark.parametrize("lagging", ["copy", "reader"])
def test_the_loaders_batches_arrive_whole(photos, lagging):
    pinned = assert_batches_arrive_whole(photos, [32] * BATCHES, lagging=lagging)
    assert all(pinned)
    assert len(pinned) < BATCHES


def test_slots_that_workers_fill_may_grow_while_the_card_reads_them(photos):
    sizes = [32 + 8 * step for step in range(BATCHES)]
    assert all(assert_batches_arrive_whole(photos, sizes, workers=2))


def test_batches_arrive_where_memory_cannot_be_pinned(simulator, photos, monkeypatch):
    monkeypatch.setenv("SIMGPU_NO_PINNING", "1")
    assert not any(assert_batches_arrive_whole(photos, [32] * BATCHES))


@pytest.mark.parametrize("lagging", ["copy", "reader"])
def test_uploaded_tensors_arrive_whole(lagging):
    expected = [torch.full((256,), float(number)) for number in range(BATCHES)]
    upload = Uploader(CUDA)
    torch.cuda.empty_cache()
    with lag_of(lagging, upload.stream) as lag:
        got = [upload(tensor).clone() for tensor in expected]
    assert lag.sleeps
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)
