"""Messages and progress bars, on stderr and from the first rank only."""

import io
import os
import sys
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from trainer.system.environment import rank

if TYPE_CHECKING:
    from tqdm import tqdm


def is_first_rank() -> bool:
    return rank() == 0


def printable(text: str) -> str:
    """Escape control characters, so that a file or class name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    if is_first_rank():
        from trainer.system.bars import Bar

        # In a log, a bar that is redrawn around the message is only noise.
        with Bar.external_write_mode(sys.stderr) if sys.stderr.isatty() else nullcontext():
            # In one write, so that the lines of jobs that run side by side stay whole.
            print(printable(message) + "\n", end="", file=sys.stderr, flush=True)


class _ForgivingFile(io.FileIO):
    """Drops what it cannot write: a closed terminal or a full disk must not end a run."""

    has_failed = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            _ForgivingFile.has_failed = True
            return len(data)


def survive_closed_stderr() -> None:
    """For the whole process, so that progress bars and libraries' warnings are covered too."""
    if sys.stderr is None:  # started with the descriptor closed
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        return
    file = _ForgivingFile(sys.stderr.fileno(), "w", closefd=False)
    sys.stderr = io.TextIOWrapper(file, sys.stderr.encoding, "backslashreplace", write_through=True)


def say_last(message: str) -> None:
    """Ctrl-C ends `tee` as well, so the way to continue is then written to the terminal itself."""
    say(message)
    if _ForgivingFile.has_failed and is_first_rank():
        with suppress(OSError), open("/dev/tty", "w", errors="backslashreplace") as terminal:
            print(printable(message), file=terminal)


def progress(description: str, total: int | None, unit: str = "img", **options: Any) -> "tqdm[Any]":
    from trainer.system.bars import Bar, LogBar

    return (Bar if sys.stderr.isatty() else LogBar)(
        desc=description,
        total=total,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        disable=not is_first_rank(),
        **options,
    )
