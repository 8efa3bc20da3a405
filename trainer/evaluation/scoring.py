"""Scoring a labelled split. Each image counts once, on any number of ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainer.data.loading.source import BatchSource
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.evaluation.classifier import Inference
from trainer.parallel.mesh import Mesh
from trainer.system.console import progress
from trainer.system.hardware import Uploader


@dataclass(frozen=True)
class Scores:
    """One value for each readable image, in the index's order."""

    rows: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    in_top5: np.ndarray | None  # None under 6 classes, where it says nothing
    losses: np.ndarray
    unreadable: list[str]

    def summary(self) -> dict[str, Any]:
        images = len(self.rows)
        return {
            "top1": 100 * int((self.predicted == self.labels).sum()) / images,
            "top5": None if self.in_top5 is None else 100 * int(self.in_top5.sum()) / images,
            "loss": float(self.losses.mean(dtype=np.float64)),
            "images": images,
        }


def describe(top1: float, top5: float | None, images: int) -> str:
    return f"top-1 {top1:.2f}%{'' if top5 is None else f', top-5 {top5:.2f}%'} on {images:,} images"


def score(
    inference: Inference,
    unreadable: UnreadableFiles,
    source: BatchSource,
    mesh: Mesh,
    between_batches: Callable[[], None] = lambda: None,
) -> Scores:
    """Scores `unreadable.index`. Every rank calls `between_batches` equally often."""
    index, upload = unreadable.index, Uploader(inference.runtime.device)
    # Ranks take whole batches, so that an image's batch is the same for any number of them.
    batches = inference.batches(len(index))
    results = inference.run(index, batches[mesh.data_rank :: mesh.data_size], source)
    parts, failures = [], dict[int, str]()
    with progress("score", len(index)) as bar:
        for start in range(0, len(batches), mesh.data_size):
            between_batches()
            if result := next(results, None):
                rows, log_probabilities, failed = result
                failures |= failed
                labels = upload(torch.from_numpy(index.labels[rows]).long())[:, None]
                best, classes = log_probabilities.topk(min(5, len(index.classes)))
                own = log_probabilities.gather(1, labels)[:, 0]
                columns = classes[:, 0], best[:, 0].exp(), (classes == labels).any(1), -own
                parts.append((rows, torch.stack([each.float() for each in columns], 1)))
            bar.update(sum(map(len, batches[start : start + mesh.data_size])))
    mine = [(torch.from_numpy(rows), values.cpu()) for rows, values in parts]
    table = np.empty((len(index), 4), np.float32)
    for their_parts, their_failures in mesh.gather((mine, failures)):
        unreadable.add(their_failures)
        failures |= their_failures
        for rows, values in their_parts:
            table[rows.numpy()] = values.numpy()
    rows = np.setdiff1d(np.arange(len(index)), list(failures))
    predicted, confidence, in_top5, losses = table[rows].T
    return Scores(
        rows,
        index.labels[rows],
        predicted.astype(np.int64),
        confidence,
        in_top5 > 0 if len(index.classes) > 5 else None,
        losses,
        [index.path(row) for row in sorted(failures)],
    )
