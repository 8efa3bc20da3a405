"""Child processes that run functions for their parent and never outlive it.

They serve as loader workers and as ranks. Unlike multiprocessing's, they need no /dev/shm, do not
re-import the caller's script, take their own environment, and start without importing torch.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import psutil

from trainer.system.console import survive_closed_stderr
from trainer.system.environment import granted_cores, local_world_size, ranks_in_task
from trainer.system.errors import Interrupted, UserError

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
# Signals that came too late to stop the work they were sent to, such as during its last save.
_unanswered: list[int] = []
_OWNS_PROCESS = ContextVar("owns_process", default=False)


class ChildDied(UserError):
    pass


class Child:
    """Runs calls in the order they were made. `result` returns, or raises, for the oldest one."""

    def __init__(self, name: str, env: Mapping[str, str], shared_fds: Sequence[int] = ()) -> None:
        self.name = name
        self.connection, theirs = Pipe()
        # The child inherits the blocked signals: one sent to the whole process group must not
        # kill it while the parent is saving.
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            code = f"from trainer.system.processes import serve; serve({theirs.fileno()})"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *shared_fds],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **env},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
            theirs.close()

    def call(self, function: Callable[..., Any], *arguments: Any) -> None:
        with suppress(ConnectionError):  # `result` reports the death
            self.connection.send_bytes(pickle.dumps((function, arguments)))

    def result(self) -> Any:
        try:
            value, error = pickle.loads(self.connection.recv_bytes())
        except (EOFError, ConnectionError):
            code = self.process.wait()
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited ({code})"
            hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
            raise ChildDied(f"{self.name} {how}{hint}") from None
        if error:
            raise error
        return value

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


def serve(descriptor: int) -> None:
    _OWNS_PROCESS.set(True)
    survive_closed_stderr()
    connection = Connection(descriptor)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                calls.put(connection.recv_bytes())
        os._exit(0)  # the parent is gone

    threading.Thread(target=listen, daemon=True).start()
    while True:
        reply: tuple[Any, Exception | None]
        try:
            function, arguments = pickle.loads(calls.get())
            reply = function(*arguments), None
        except (UserError, Interrupted, OSError) as error:
            reply = None, error
        except Exception:
            reply = None, RuntimeError(f"a child process failed:\n{traceback.format_exc()}")
        with suppress(ConnectionError):
            connection.send_bytes(pickle.dumps(reply))


@contextmanager
def owning_process() -> Iterator[None]:
    """The command line's permission to change what belongs to the whole process."""
    token = _OWNS_PROCESS.set(True)
    try:
        yield
    finally:
        _OWNS_PROCESS.reset(token)
        _unanswered.clear()


def owns_process() -> bool:
    """True under the command line and in our child processes, and false for a Python caller."""
    return _OWNS_PROCESS.get()


@contextmanager
def setting_flag(owner: object, name: str, value: object) -> Iterator[None]:
    """Changes a library's global for a while, and gives the caller's value back."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def on_stop_signal(handle: Callable[[int], object]) -> Iterator[None]:
    """Call `handle(number)` instead of dying on SIGINT, SIGTERM, SIGHUP or a scheduler's SIGUSR1.

    If the work ends normally in spite of a signal, the next fold or job is given that signal.
    A Python caller keeps its own handlers, so there Ctrl-C raises KeyboardInterrupt as usual.
    """
    if not owns_process() or threading.current_thread() is not threading.main_thread():
        yield
        return

    def receive(number: int, _frame: object) -> None:
        _unanswered.append(number)
        handle(number)

    numbers = list(STOP_SIGNALS)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # as under nohup
        numbers.remove(signal.SIGHUP)
    if _unanswered:
        handle(_unanswered[0])
    before = {number: signal.signal(number, receive) for number in numbers}
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in before.items():
            signal.signal(number, handler)


def usable_cores() -> int:
    """This process's share of the cores that its host, container, job and affinity mask allow."""
    host_cores = os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or the quota is "max"
        quota, period = CPU_QUOTA.read_text().split()
        host_cores = min(host_cores, round(int(quota) / int(period)))
    process = psutil.Process()
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None
    # SLURM binds and counts cores for each task, and a task may start ranks of its own.
    task_cores = min(len(allowed or ()) or host_cores, granted_cores() or host_cores)
    return max(1, min(host_cores // local_world_size(), task_cores // ranks_in_task()))
