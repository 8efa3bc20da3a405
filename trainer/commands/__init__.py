"""One module for each command, each with a `run(config)` that returns a `Result`."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Result(NamedTuple):
    # What json=true prints and the Python API returns: plain dicts, lists, strings and numbers.
    value: Any
    # What is printed otherwise. A generator is read only then.
    lines: Iterable[str]
