"""Batches that are already being loaded."""

import weakref
from collections.abc import Callable, Iterator
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")


class Stream(Generic[Item]):
    """An iterator that calls `release` once: when it ends, fails, is closed or is collected."""

    def __init__(self, items: Iterator[Item], release: Callable[[], object]) -> None:
        self._items = items
        self._release = weakref.finalize(self, release)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        try:
            return next(self._items)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._items = iter(())
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
