"""Keeping count of the files that cannot be decoded."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from trainer.config.data import DataConfig
from trainer.data.index import Index
from trainer.data.loading.loader import Batch, Loader, sequential_batches
from trainer.data.transforms.views import Views
from trainer.system.console import progress, say
from trainer.system.errors import UserError

if TYPE_CHECKING:  # `pack` and the workers start without torch
    from trainer.data.loading.source import DeviceBatch


def failed_rows(batch: "Batch | DeviceBatch") -> dict[int, str]:
    return {int(batch.request.rows[position]): why for position, why in batch.failures.items()}


class UnreadableFiles:
    """Names each one once, and stops the command when they pass `share` of the index."""

    def __init__(self, index: Index, share: float) -> None:
        self.index, self.share = index, share
        self.rows: set[int] = set()

    def add(self, failures: Mapping[int, str]) -> None:
        for row in sorted(failures.keys() - self.rows):
            self.rows.add(row)
            say(f"skipped {self.index.path(row)}: {failures[row]}")
            if len(self.rows) > min(math.ceil(self.share * len(self.index)), len(self.index) - 1):
                can_allow_more = len(self.rows) < len(self.index)
                other_way = f" or raise data.max_unreadable={self.share}" if can_allow_more else ""
                raise UserError(
                    f"{len(self.rows):,} of {len(self.index):,} images are unreadable, such as "
                    f"{self.index.path(row)}",
                    f"fix them{other_way}",
                )

    def paths(self) -> list[str]:
        return [self.index.path(row) for row in sorted(self.rows)]


def scan_for_unreadable(index: Index, data: DataConfig) -> None:
    unreadable = UnreadableFiles(index, data.max_unreadable)
    requests = sequential_batches(np.arange(len(index)), Views(1, 1, interpolation="nearest"), 256)
    with Loader(data.workers) as loader, progress("scan", len(index)) as bar:
        for batch in loader.batches(index, requests):
            unreadable.add(failed_rows(batch))
            bar.update(len(batch.pixels))
    say(f"scan: {len(unreadable.rows):,} of {len(index):,} images are unreadable")
