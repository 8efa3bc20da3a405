"""A pool of decoding processes. One that freezes is replaced, and its calls are made again."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import cv2
import psutil

from trainer.data.storage import forget_open_files
from trainer.system.console import say
from trainer.system.processes import Child, ChildDied, owns_process, usable_cores

# Calls that wait at each worker, so that it never idles while the parent is busy.
DEPTH = 3
MAX_DEFAULT_WORKERS = 32
# How often a worker that is being waited for is looked at.
TICK_SECONDS = 1.0
# A worker is replaced after this many looks in which it was stopped by a signal, or in which it
# used no CPU time. The second is longer, because a slow disk looks the same.
STOPPED_TICKS = 5
IDLE_TICKS = 120
IDLE_NOTICE_TICKS = 20
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each photo's buffers back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


@dataclass(eq=False)
class Call:
    """A function that was handed to a worker. It may be run twice, if that worker is replaced."""

    worker: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    done: bool = False
    value: Any = None
    error: Exception | None = None


class Workers:
    """With a count of 0, a call runs in this process when its result is asked for."""

    def __init__(self, count: int | None, shared_fds: Sequence[int] = ()) -> None:
        count = min(usable_cores(), MAX_DEFAULT_WORKERS) if count is None else count
        # Called about once a second during a wait. It may raise, to end the wait.
        self.while_waiting: Callable[[], object] = lambda: None
        self._shared_fds = shared_fds
        self._unanswered = [deque[Call]() for _ in range(count)]
        self.children = [self._start_child() for _ in range(count)]
        self._watchdog = _Watchdog()
        if count:
            self._watchdog.start()
        elif owns_process():
            cv2.setNumThreads(0)  # on images this small, OpenCV's threads only cost time

    def __len__(self) -> int:
        return max(1, len(self.children))

    def submit(self, worker: int, function: Callable[..., Any], *arguments: Any) -> Call:
        call = Call(worker % len(self), function, arguments)
        if self.children:
            self._unanswered[call.worker].append(call)
            self._send(call)
        return call

    def result(self, call: Call) -> Any:
        if not self.children:
            return call.function(*call.arguments)
        self.wait(call)
        if call.error:
            raise call.error
        return call.value

    def wait(self, call: Call) -> None:
        """Until no worker is busy with `call`. Earlier calls' answers are kept for their owners."""
        while self.children and not call.done:
            self._receive(call.worker)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """The results in order, with the workers taking turns."""
        submitted = (
            self.submit(turn, function, *arguments) for turn, arguments in enumerate(calls)
        )
        waiting = deque(islice(submitted, DEPTH * len(self)))
        while waiting:
            result = self.result(waiting.popleft())
            waiting.extend(islice(submitted, 1))
            yield result

    def _start_child(self) -> Child:
        return Child("a loader worker", _ENVIRONMENT, self._shared_fds)

    def _send(self, call: Call) -> None:
        # Sending blocks too, once a frozen worker's socket is full.
        child = self.children[call.worker]
        with self._watchdog.watching(child), self._whole_message(child):
            child.call(_run_in_worker, call.function, call.arguments)

    def _receive(self, worker: int) -> None:
        child = self.children[worker]
        with self._watchdog.watching(child):
            while not child.connection.poll(TICK_SECONDS):
                self.while_waiting()
            try:
                if child not in self._watchdog.killed:
                    self._take_answer(worker)
                    return
            except ChildDied:
                if child not in self._watchdog.killed:
                    raise
        self._replace(worker)

    def _take_answer(self, worker: int) -> None:
        child = self.children[worker]
        call = self._unanswered[worker][0]
        with self._whole_message(child):
            try:
                call.value = child.result()
            except ChildDied:
                raise
            except Exception as error:  # it belongs to whoever asks for this call's result
                call.error = error
            call.done = True
            self._unanswered[worker].popleft()

    @contextmanager
    def _whole_message(self, child: Child) -> Iterator[None]:
        """Ctrl-C can leave half a message in the socket, and a notebook goes on afterwards."""
        try:
            yield
        except KeyboardInterrupt:
            self._watchdog.kill(child)
            raise

    def _replace(self, worker: int) -> None:
        self.children[worker].close()
        self.children[worker] = self._start_child()
        for call in self._unanswered[worker]:
            self._send(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._watchdog.finished.set()
        for child in self.children:
            child.close()
        forget_open_files()


def _run_in_worker(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    cv2.setNumThreads(0)  # the workers already use every core
    return function(*arguments)


class _Watchdog(threading.Thread):
    """Kills the awaited worker if it is frozen, which also ends a blocked send or receive.

    It counts its own looks and not seconds, so a job that is suspended as a whole loses no worker.
    """

    def __init__(self) -> None:
        super().__init__(name="loader watchdog", daemon=True)
        self._awaited: Child | None = None
        self.killed: set[Child] = set()
        self.finished = threading.Event()
        self._last_seen: tuple[Child, float] | None = None
        self._idle_ticks = 0

    @contextmanager
    def watching(self, child: Child) -> Iterator[None]:
        self._awaited = child
        try:
            yield
        finally:
            self._awaited = None

    def kill(self, child: Child) -> None:
        self.killed.add(child)
        child.process.kill()

    def run(self) -> None:
        while not self.finished.wait(TICK_SECONDS):
            child = self._awaited
            if child is None or child in self.killed:
                self._last_seen = None
                continue
            with suppress(psutil.Error):  # its death is reported by the thread that waits
                self._look_at(child)

    def _look_at(self, child: Child) -> None:
        process = psutil.Process(child.process.pid)
        times = process.cpu_times()
        seen = (child, times.user + times.system)
        self._idle_ticks = self._idle_ticks + 1 if seen == self._last_seen else 0
        self._last_seen = seen
        stopped = process.status() == psutil.STATUS_STOPPED
        waiting = f"waiting for loader worker {process.pid}"
        seconds = self._idle_ticks * TICK_SECONDS
        if self._idle_ticks >= (STOPPED_TICKS if stopped else IDLE_TICKS):
            state = "has been stopped" if stopped else "has done nothing"
            say(f"{waiting}, which {state} for {seconds:.0f} s; a new one will redo its work")
            self.kill(child)
        elif self._idle_ticks == IDLE_NOTICE_TICKS:
            say(f"{waiting}, which has done nothing for {seconds:.0f} s; the disk may be stalled")
