import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from tests.data.packs import pack_of
from tests.photos import textured, write, write_classes
from tests.runs import settings
from trainer.data.codecs.decode import encode_raw
from trainer.data.loading import kept
from trainer.data.loading.loader import BatchRequest, Loader, sequential_batches
from trainer.data.loading.source import cpu_source
from trainer.data.sampler import Sampler
from trainer.data.transforms.crops import DRAWS, TrainingCrop, shrink
from trainer.data.transforms.views import Views
from trainer.data.unlabelled import open_images
from trainer.system.errors import UserError


def epoch(loader, index, first_step=0):
    # The crop grows on the way, and so must the shared memory.
    sampler = Sampler(len(index), 2, 1, 0, settings("augment.start_scale=0.5").augment, 64, 32)
    return loader.batches(index, sampler.requests(first_step))


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_give_the_same_batches_even_after_an_abandoned_epoch(photos, workers):
    index = open_images([str(photos)])
    with Loader(0) as loader:
        expected = [batch.pixels.copy() for batch in epoch(loader, index)]
    with Loader(workers) as loader:
        next(epoch(loader, index, first_step=9))
        for batch, pixels in zip(epoch(loader, index), expected, strict=True):
            for child in loader.workers.children:  # let them run as far ahead as they may
                child.connection.poll(0.02)
            np.testing.assert_array_equal(batch.pixels, pixels)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="there is no /dev/shm")
def test_nothing_is_put_in_dev_shm(photos):
    index = open_images([str(photos)])
    with Loader(1) as loader:
        batch = next(loader.batches(index, sequential_batches(np.arange(32), Views(900, 900), 32)))
        assert batch.pixels.nbytes > 64 << 20
        worker = psutil.Process(loader.workers.children[0].process.pid)
        paths = [each.path for each in (*worker.memory_maps(), *worker.open_files())]
        assert [path for path in paths if path.startswith("/dev/shm")] == []
        assert [path for path in paths if "libtorch" in path] == []


def test_a_worker_ignores_stop_signals_and_its_death_is_reported(photos):
    index = open_images([str(photos)])
    with Loader(1) as loader:
        worker = loader.workers.children[0].process
        worker.send_signal(signal.SIGTERM)
        assert len(list(epoch(loader, index))) == 16
        worker.kill()
        with pytest.raises(UserError, match="worker was killed by SIGKILL"):
            list(epoch(loader, index))


def test_workers_hold_no_copy_of_the_index(photos):
    few = open_images([str(photos)])
    many = few.select(np.arange(1_280_000) % len(few))
    sizes = []
    for index in (few, many):
        with Loader(1) as loader:
            for _ in loader.batches(
                index, sequential_batches(index.spaced(2000), Views(8, 8), 100)
            ):
                pass
            sizes.append(psutil.Process(loader.workers.children[0].process.pid).memory_info().rss)
    assert sizes[1] - sizes[0] < many.table.nbytes / 10


def pixels_of(batches):
    return np.concatenate([np.asarray(batch.pixels).ravel().copy() for batch in batches])


def test_streams_load_from_the_start_and_side_by_side(photos):
    index = open_images([str(photos)])
    views = list(sequential_batches(np.arange(len(index)), Views(16, 16), 4))
    with Loader(0) as loader:
        expected = pixels_of(epoch(loader, index)), pixels_of(loader.batches(index, views))
    with Loader(2) as loader:
        training = epoch(loader, index)
        assert all(child.connection.poll(60) for child in loader.workers.children)
        held = next(training)
        validation = pixels_of(loader.batches(index, views))
        np.testing.assert_array_equal(validation, expected[1])
        rest = np.concatenate([pixels_of([held]), pixels_of(training)])
        np.testing.assert_array_equal(rest, expected[0])


def test_abandoned_streams_give_their_slots_back(photos):
    index = open_images([str(photos)])
    with Loader(1) as loader:
        for first_step in range(12):
            stream = epoch(loader, index, first_step)
            if first_step % 2:
                next(stream)
            if first_step % 3:
                stream.close()
            del stream
        assert len(loader.pool.slots) == 4


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("trainer.data.loading.workers.TICK_SECONDS", 0.02)


@pytest.mark.parametrize("rows", [2, 2000], ids=["while receiving", "while sending"])
def test_a_frozen_worker_is_named_and_replaced(photos, impatient, capsys, rows):
    index = open_images([str(photos)])
    random = np.random.default_rng(0)
    draws = random.random((rows, DRAWS))
    request = BatchRequest(random.integers(len(index), size=rows), TrainingCrop(8), draws)
    with Loader(1) as loader:
        expected = pixels_of(loader.batches(index, [request]))
        frozen = loader.workers.children[0].process
        frozen.send_signal(signal.SIGSTOP)
        np.testing.assert_array_equal(pixels_of(loader.batches(index, [request])), expected)
        assert frozen.poll() is not None
    assert f"waiting for loader worker {frozen.pid}" in capsys.readouterr().err


def test_a_wait_for_a_stalled_file_can_be_ended(impatient):
    stalled = write(Path("stalled.jpg"), b"")
    index = open_images([str(stalled)])
    stalled.unlink()
    os.mkfifo(stalled)
    with cpu_source(1, torch.device("cpu")) as source, pytest.raises(ZeroDivisionError):
        source.while_waiting = lambda: 1 / 0
        next(source.batches(index, [BatchRequest(np.arange(1), Views(8, 8))]))


@pytest.mark.parametrize("at", [0, 5, 100], ids=["magic", "height", "pixel"])
def test_a_changed_byte_in_a_pack_stops_the_run(at):
    index = pack_of(Path("pack"), [encode_raw(textured(8, 8))])
    record = bytearray(Path("pack/train.images").read_bytes())
    record[at] ^= 1
    write(Path("pack/train.images"), record)
    with Loader(0) as loader, pytest.raises(UserError, match="damaged at byte 0"):
        next(loader.batches(index, [BatchRequest(np.arange(1), Views(8, 8))]))


RELEASED_BOXES = """
import json, numpy as np
from trainer.data.crops import resized_box, square_box
cases = np.load("cases.npz")
images = list(zip(*cases["sizes"].tolist(), cases["draws"].tolist()))
print(json.dumps(
    [[resized_box(h, w, area, draws) for h, w, draws in images] for area in (0.08, 0.35, 1)]
    + [[square_box(h, w, crop, draws) for h, w, draws in images] for crop in (16, 224, 299)]
))
"""


def test_boxes_are_those_of_the_first_release(released):
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(0, 8.5, (2, 5000))).astype(np.int64)
    draws = random.random((5000, DRAWS))
    np.savez("cases.npz", sizes=sizes, draws=draws)
    crops = [TrainingCrop(224, "resized", area) for area in (0.08, 0.35, 1)]
    crops += [TrainingCrop(size, "square") for size in (16, 224, 299)]
    for crop, expected in zip(crops, json.loads(released.python(RELEASED_BOXES)), strict=True):
        np.testing.assert_array_equal(crop.boxes(*sizes, draws), expected)


def test_a_whole_crop_of_a_strip_is_antialiased_along_it():
    whole = TrainingCrop(32, "whole").boxes(np.array([8]), np.array([640]), np.zeros((1, DRAWS)))
    assert whole.tolist() == [[0, 0, 8, 640]]
    noise = np.random.default_rng(0).integers(0, 256, (1, 640, 3), np.uint8).repeat(8, axis=0)
    expected = noise[0].reshape(32, 20, 3).mean(1)
    assert abs(shrink(noise, 32, 32) - expected).max() <= 1


@pytest.mark.parametrize(("room", "decoded_again"), [(1e9, 0), (4 * 16 * 16 * 3, 5), (0, 9)])
def test_kept_views_repeat_the_pixels_and_the_failures(monkeypatch, room, decoded_again):
    write_classes(Path("val"), ["a"], 8)
    write(Path("val/a/00.jpg"), b"no")
    index = open_images(["val"])
    requests = list(sequential_batches(np.arange(9), Views(16, 16), 4))
    monkeypatch.setattr(kept, "available_host_memory", lambda: room / kept.HOST_SHARE + 1000)
    with cpu_source(0, torch.device("cpu")) as source:
        keeping = kept.KeptViews(source, index, reserve=1000)
        expected = pixels_of(source.batches(index, requests))
        np.testing.assert_array_equal(pixels_of(keeping.batches(index, requests)), expected)
        np.testing.assert_array_equal(pixels_of(keeping.batches(index, requests)), expected)
        assert [len(batch.failures) for batch in keeping.batches(index, requests)] == [1, 0, 0]
        for path in Path("val/a").iterdir():
            path.unlink()
        failures = [batch.failures for batch in keeping.batches(index, requests)]
    assert (
        sum("No such file" in why for batch in failures for why in batch.values()) == decoded_again
    )
