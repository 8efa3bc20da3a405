"""Where a split comes from, and the refusal that lists the settings for each reading."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainer.data.index import Index
from trainer.system.errors import UserError

MOST_OPTIONS = 12


@dataclass(frozen=True)
class Source:
    """A split that has been found, but not yet indexed."""

    layout: str
    # The folder or file that data.train would name, and then all else that it accounts for.
    paths: tuple[str, ...]
    read: Callable[[], Index]
    is_table: bool = False


def filtered(source: Source, names: Callable[[], Iterable[str]], keep: bool) -> Source:
    """The source with only the named images, or without them."""

    def read() -> Index:
        named = set(names())
        index = source.read()
        return index.select(np.array([(name in named) == keep for name in index.names()], bool))

    return replace(source, read=read)


def is_inside(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


class Ambiguous(UserError):
    """The data can be read in several ways. `options` maps each way's settings to its meaning."""

    def __init__(self, problem: str, options: dict[str, str], repair: str = "") -> None:
        shown = list(options.items())[:MOST_OPTIONS]
        choices = " or ".join(f"{settings} ({meaning})" for settings, meaning in shown)
        advice = filter(None, [repair, choices and f"pass {choices}"])
        super().__init__(f"{problem}; {', or '.join(advice)}")


def option(key: str, value: object) -> str:
    return f"data.{key}={shlex.quote(str(value))}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
