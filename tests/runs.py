"""Starting, interrupting and comparing runs."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch

from trainer.config.compose import compose
from trainer.evaluation.classifier import Inference
from trainer.system.errors import Interrupted
from trainer.training import loop

TINY = [
    "data.crop=32",
    "batch_size=8",
    "epochs=2",
    "data.workers=0",
    "precision=fp32",
    "device=cpu",
]


# A network of a few hundred weights, for the tests of what goes on around a network.
SMALL = [*TINY, f"plugins={Path(__file__).with_name('plugins.py')}", "model=small"]
TIMED = {"images_per_second": 0, "data_wait": 0, "seconds": 0}


def settings(*words, command="train"):
    return compose(command, list(map(str, words)))[0]


def load(folder, name="last.pt"):
    return torch.load(Path(folder, name), weights_only=True)


def metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def assert_same_run(first, second):
    for name, keys in (("last.pt", ("model", "live_model", "optimizer")), ("best.pt", ("model",))):
        a, b = load(first, name), load(second, name)
        assert a["step"] == b["step"]
        for key in keys:
            torch.testing.assert_close(a[key], b[key], rtol=0, atol=0)
    assert [line | TIMED for line in metrics(first)] == [line | TIMED for line in metrics(second)]


@contextmanager
def stopped_at_pause(number):
    """The in-process run inside gets SIGTERM at that pause: there is one after every step."""
    pause, count = loop.Loop.pause, iter(range(1, 10**6))

    def counting(self):
        if next(count) == number:
            self.signals.append(15)
        pause(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted) as stop:
        patch.setattr(loop.Loop, "pause", counting)
        yield stop


@contextmanager
def started(*words, launcher=("-m", "trainer"), env=None, step_seconds=0.2):
    """A command in a process group of its own, which is killed afterwards."""
    process = subprocess.Popen(
        [sys.executable, *launcher, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        env=(env or os.environ) | {"SMALL_STEP_SECONDS": str(step_seconds)},
    )
    try:
        yield process
    finally:
        kill_tree(process)
        process.communicate()


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for each in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def wait_until(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def still_running(processes):
    _, alive = psutil.wait_procs(processes, timeout=5)
    return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


@contextmanager
def counted_images():
    """The size of each batch of photos that a network is run on for inference."""
    seen, logits = [], Inference.logits

    def counting(self, model, images):
        seen.append(len(images))
        return logits(self, model, images)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Inference, "logits", counting)
        yield seen
