"""Ways out of a command that work while its main thread is stuck or its launcher has gone."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

from trainer.system.environment import is_under_torchrun

# Wrappers such as `timeout` and `uv run` pass on a signal that the process got as well.
_ECHO_SECONDS = 0.05


def end_on_second_interrupt() -> None:
    """Python's handlers wait for the main thread, but the wakeup descriptor is written at once."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)

    def watch() -> None:
        first = None
        while True:
            if os.read(reader, 1)[0] != signal.SIGINT:
                continue
            first = first or time.monotonic()
            if time.monotonic() - first > _ECHO_SECONDS:
                _end_at_once()

    threading.Thread(target=watch, daemon=True).start()


def _end_at_once() -> None:
    """Saves are atomic, so none is damaged. A frozen child would not notice its parent's end."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(128 + signal.SIGINT)


def stop_when_orphaned() -> None:
    """SIGUSR1 and SIGKILL end torchrun without a word to its ranks, which then save and stop."""
    if not is_under_torchrun():
        return
    agent = os.getppid()

    def watch() -> None:
        while os.getppid() == agent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
