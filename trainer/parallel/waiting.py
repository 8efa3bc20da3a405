"""Saying what a rank is waiting for, once the wait has become long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from trainer.system.environment import rank

LONG_SECONDS = 60
_waits: list[tuple[str, float]] = []


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Cheap enough for every step."""
    _start_watching()
    _waits.append((what, time.monotonic()))
    try:
        yield
    finally:
        _waits.pop()


@cache
def _start_watching() -> None:
    threading.Thread(target=_watch, name="waiting", daemon=True).start()


def _watch() -> None:
    told = None
    while True:
        time.sleep(LONG_SECONDS / 10)
        for wait in _waits[-1:]:
            what, since = wait
            if wait != told and time.monotonic() - since >= LONG_SECONDS:
                told = wait
                # Any rank may be the one that waits, and `say` is for the first alone.
                with suppress(OSError):
                    print(f"rank {rank()} is still waiting for {what}", file=sys.stderr, flush=True)
