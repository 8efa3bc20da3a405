import os
import signal

import numpy as np
import psutil
import pytest

from tests.runs import settings
from trainer.data.loading.loader import Loader, sequential_batches
from trainer.data.sampler import Sampler
from trainer.data.splits import open_images
from trainer.data.transforms.views import Views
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
