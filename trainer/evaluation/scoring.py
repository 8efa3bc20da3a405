"""Scoring a labelled split. Each image counts once, on any number of ranks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.builtin.imagenet import display_name
from trainer.data.contents import Mask
from trainer.data.loading.source import BatchSource
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.evaluation.classifier import Inference
from trainer.evaluation.ranking import on_new_images
from trainer.parallel.mesh import Mesh
from trainer.system.console import progress
from trainer.system.hardware import Uploader

# The most classes that one line names for scoring 0.
NAMED_AT_ZERO = 8


class ClassCounts(NamedTuple):
    """One value for each class."""

    images: np.ndarray
    correct: np.ndarray
    predicted: np.ndarray


@dataclass(frozen=True)
class Scores:
    """One value for each readable image, in the index's order."""

    classes: list[str]
    rows: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    in_top5: np.ndarray | None  # None under 6 classes, where it says nothing
    losses: np.ndarray
    copies: Mask  # the weights were trained on an image with the same content
    unreadable: list[str]

    def class_counts(self, among: Mask | slice = slice(None)) -> ClassCounts:
        labels = self.labels[among]
        predicted = self.predicted[among]
        size = len(self.classes)
        return ClassCounts(
            images=np.bincount(labels, minlength=size),
            correct=np.bincount(labels[labels == predicted], minlength=size),
            predicted=np.bincount(predicted, minlength=size),
        )

    def summary(self) -> dict[str, Any]:
        """Plain values, which docs/scores.md lists."""
        has_both = self.copies.any() and not self.copies.all()
        return self._figures(np.ones(len(self.rows), bool)) | {
            "copies": int(self.copies.sum()),
            "without_copies": self._figures(~self.copies) if has_both else None,
            "training_score": bool(self.copies.all()),
        }

    def _figures(self, among: Mask) -> dict[str, Any]:
        images = int(among.sum())
        counts = self.class_counts(among)
        present = counts.images > 0
        at_zero = np.flatnonzero(present & (counts.correct == 0))
        return {
            "top1": 100 * int(counts.correct.sum()) / images,
            "top5": None if self.in_top5 is None else 100 * int(self.in_top5[among].sum()) / images,
            "loss": float(self.losses[among].mean(dtype=np.float64)),
            "images": images,
            "balanced_top1": 100 * float(np.mean(counts.correct[present] / counts.images[present])),
            "classes_at_zero": [self.classes[label] for label in at_zero],
        }


def describe_scores(summary: Mapping[str, Any]) -> str:
    """One line, of the figures that the summary has."""
    parts = [_describe_figures(summary)]
    if summary.get("training_score"):
        parts.append("this is a training score: the weights were trained on all these images")
    elif summary.get("without_copies"):
        copies = f"without the {summary['copies']:,} copies of training images"
        parts.append(f"{copies}, {_describe_figures(summary['without_copies'])}")
    if at_zero := on_new_images(summary).get("classes_at_zero"):
        names = ", ".join(map(display_name, at_zero[:NAMED_AT_ZERO]))
        if len(at_zero) > NAMED_AT_ZERO:
            names += f" and {len(at_zero) - NAMED_AT_ZERO:,} more"
        parts.append(f"classes that score 0 ({names})")
    return "; ".join(parts)


def _describe_figures(figures: Mapping[str, Any]) -> str:
    top1 = f"{figures['top1']:.2f}%"
    text = f"top-1 {top1}"
    if figures["top5"] is not None:
        text += f", top-5 {figures['top5']:.2f}%"
    text += f" on {figures['images']:,} images"
    balanced = f"{figures.get('balanced_top1', figures['top1']):.2f}%"
    return text if balanced == top1 else f"{text}, mean over classes {balanced}"


def score(
    inference: Inference,
    unreadable: UnreadableFiles,
    source: BatchSource,
    mesh: Mesh,
    between_batches: Callable[[], None] = lambda: None,
    copies: Mask | None = None,
) -> Scores:
    """Scores `unreadable.index`. Every rank calls `between_batches` equally often.

    `copies` marks the rows that the weights were trained on.
    """
    index = unreadable.index
    upload = Uploader(inference.runtime.device)
    # Ranks take whole batches, so that an image's batch is the same for any number of them.
    batches = inference.batches(len(index))
    results = inference.run(index, batches[mesh.data_rank :: mesh.data_size], source)
    parts = []
    failures: dict[int, str] = {}
    with progress("score", len(index)) as bar:
        for start in range(0, len(batches), mesh.data_size):
            between_batches()
            if result := next(results, None):
                failures |= result.failures
                labels = upload(torch.from_numpy(index.labels[result.rows]).long())
                parts.append((result.rows, _judged(result.log_probabilities, labels)))
            bar.update(sum(map(len, batches[start : start + mesh.data_size])))
    mine = [(torch.from_numpy(rows), values.cpu()) for rows, values in parts]
    between_batches()  # a rank that failed in its last batch meets the others here
    table = np.empty((len(index), 4), np.float32)
    for their_parts, their_failures in mesh.gather((mine, failures)):
        unreadable.add(their_failures)
        failures |= their_failures
        for rows, values in their_parts:
            table[rows.numpy()] = values.numpy()
    rows = np.setdiff1d(np.arange(len(index)), list(failures))
    predicted, confidence, in_top5, losses = table[rows].T
    choices = len(inference.only_classes or index.classes)
    return Scores(
        classes=index.classes,
        rows=rows,
        labels=index.labels[rows],
        predicted=predicted.astype(np.int64),
        confidence=confidence,
        in_top5=in_top5 > 0 if choices > 5 else None,
        losses=losses,
        copies=np.zeros(len(rows), bool) if copies is None else copies[rows],
        unreadable=[index.path(row) for row in sorted(failures)],
    )


def _judged(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """For each image: the predicted class, its probability, whether top-5 is right, the loss."""
    best, classes = log_probabilities.topk(min(5, log_probabilities.shape[1]))
    in_top5 = (classes == labels[:, None]).any(1)
    losses = -log_probabilities.gather(1, labels[:, None])[:, 0]
    return torch.stack([classes[:, 0].float(), best[:, 0].exp(), in_top5.float(), losses], 1)
