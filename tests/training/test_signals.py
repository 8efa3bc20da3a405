"""A stop signal at each stage of a run."""

import os
import signal

import pytest

from tests.runs import (
    load,
    metrics,
)
from trainer.system.errors import Interrupted
from trainer.training import loop, run_folder
from trainer.training.stepper import Stepper


def test_a_signal_stops_a_run_that_waits_for_its_data(trainer, command, monkeypatch):
    def waiting(self):
        self.signals.append(signal.SIGTERM)
        self.source.while_waiting()
        pytest.fail("the run went on waiting")

    monkeypatch.setattr(loop.Loop, "validate", waiting)
    with pytest.raises(Interrupted, match="saved at step 3"):
        trainer(*command)
    assert load("run")["step"] == 3


def test_a_signal_during_the_warm_up_stops_the_run_after_its_first_step(
    trainer, command, monkeypatch
):
    build = Stepper.__init__

    def signalled(*arguments):
        assert signal.getsignal(signal.SIGUSR1) is not signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGUSR1)
        build(*arguments)

    monkeypatch.setattr(Stepper, "__init__", signalled)
    with pytest.raises(Interrupted):
        trainer(*command)
    assert load("run")["step"] == 1


def test_a_signal_during_the_last_save_is_not_swallowed(trainer, command, monkeypatch):
    save = run_folder.save

    def signalled(folder, state):
        os.kill(os.getpid(), signal.SIGTERM)
        save(folder, state)

    monkeypatch.setattr(run_folder, "save", signalled)
    with pytest.raises(Interrupted):
        trainer(*command, "epochs=1")
    assert len(metrics("run")) == 1
