"""One module for each command, each with a `run(config)` that returns a `Result`."""

import importlib
from collections.abc import Iterable
from typing import Any, NamedTuple


class Result(NamedTuple):
    # What json=true prints and the Python API returns: plain dicts, lists, strings and numbers.
    value: Any
    # What is printed otherwise. A generator is read only then.
    lines: Iterable[str]


def run_command(command: str, config: Any) -> Result | None:
    """None on the ranks that have no result to give."""
    return importlib.import_module(f"{__name__}.{command}").run(config)
