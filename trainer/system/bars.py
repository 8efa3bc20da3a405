"""Progress bars for a terminal and for a log file. tqdm is slow to import, so load this late."""

import sys
import threading
from typing import Any

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    pass


# tqdm's own lock is for forked processes. On Python 3.14 it leaks a semaphore in each of ours.
Bar.set_lock(threading.RLock())


class LogBar(Bar):
    """Prints a whole line twice a minute, and none for a short job."""

    def __init__(self, **options: Any) -> None:
        super().__init__(mininterval=30, maxinterval=300, delay=30, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)
