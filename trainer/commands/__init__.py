"""One module for each command, each with a `run(config)` that returns a `Result`."""

import importlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from trainer.system.plugins import import_plugins


class Result(NamedTuple):
    # What json=true prints and the Python API returns: plain dicts, lists, strings and numbers.
    value: Any
    # What is printed otherwise. A generator is read only then.
    lines: Iterable[str]


def run_command(command: str, config: Any) -> Result | None:
    """None on the ranks that have no result to give."""
    # The jobs of a sweep may take one name from different plugins.
    import_plugins(getattr(config, "plugins", ()))
    return importlib.import_module(f"{__name__}.{command}").run(config)
