"""Results on stdout, messages and progress bars on stderr: from the first rank only."""

import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from tqdm import tqdm

from trainer.system.environment import rank


def is_first_rank() -> bool:
    return rank() == 0


def printable(text: str) -> str:
    """Escape control characters, so that a file or class name cannot drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    if is_first_rank():
        # In a log, a bar that is redrawn around the message is only noise.
        bars = tqdm.external_write_mode(sys.stderr) if sys.stderr.isatty() else nullcontext()
        with bars:
            print(printable(message), file=sys.stderr, flush=True)


class _LogBar(tqdm):  # type: ignore[type-arg]
    """For a log file: a whole line twice a minute, and none for a short job."""

    def __init__(self, **options: Any) -> None:
        super().__init__(mininterval=30, maxinterval=300, delay=30, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def progress(description: str, total: int | None, unit: str = "img", **options: Any) -> "tqdm[Any]":
    return (tqdm if sys.stderr.isatty() else _LogBar)(
        desc=description,
        total=total,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        disable=not is_first_rank(),
        **options,
    )


def show(result: object, lines: Iterable[str], as_json: bool) -> None:
    """A command's result, on stdout."""
    if is_first_rank():
        print(json.dumps(result) if as_json else "\n".join(map(printable, lines)), flush=True)
