"""A pool of decoding processes that returns results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any, Self

from trainer.data.storage import forget_open_files
from trainer.system.processes import Child, usable_cores

# Calls that wait at each worker, so that it never idles while the parent is busy.
DEPTH = 3
MAX_DEFAULT_WORKERS = 32
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each photo's buffers back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Workers:
    """With a count of 0 the calls run in this process."""

    def __init__(self, count: int | None, shared_fds: Sequence[int] = ()) -> None:
        count = min(usable_cores(), MAX_DEFAULT_WORKERS) if count is None else count
        self.children = [Child("a loader worker", _ENVIRONMENT, shared_fds) for _ in range(count)]
        self._waiting: deque[Child] = deque()

    def __len__(self) -> int:
        return max(1, len(self.children))

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Starting another map abandons this one."""
        if not self.children:
            yield from (function(*arguments) for arguments in calls)
            return
        while self._waiting:
            self._waiting.popleft().result()
        assigned = zip(cycle(self.children), calls)

        def send(count: int) -> None:
            for child, arguments in islice(assigned, count):
                child.call(function, *arguments)
                self._waiting.append(child)

        send(DEPTH * len(self))
        while self._waiting:
            result = self._waiting.popleft().result()
            send(1)
            yield result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children:
            child.close()
        forget_open_files()
