"""Running the commands that the benchmarks time."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Timing(NamedTuple):
    rate: float
    megabytes: float = 0  # resident in the largest process; for a step on a GPU, on the card


def run(*command: object, env: dict[str, str] | None = None) -> tuple[list[Any], float]:
    """The JSON lines that a command prints, and its peak memory."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | (env or {}),
        )
        assert process.stdout
        lines = [json.loads(line) for line in process.stdout if line.startswith(b"{")]
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    return lines, usage.ru_maxrss / 1024


def best_pass(*command: object, key: str = "images_per_second", **options: Any) -> Timing:
    lines, megabytes = run(*command, **options)
    return Timing(max(line[key] for line in lines), megabytes)


def trainer(*words: object) -> tuple[list[Any], float]:
    return run(sys.executable, "-m", "trainer", *words, "json=true")


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
