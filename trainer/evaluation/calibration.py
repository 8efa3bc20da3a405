"""Whether probabilities mean what they say, and what answering only the sure photos would gain."""

import numpy as np

from trainer.evaluation.scoring import Scores

BINS = 15
THRESHOLDS = [*(step / 20 for step in range(20)), 0.98, 0.99, 0.999]


def calibration(scores: Scores) -> dict[str, float]:
    """In percent: the mean confidence, and the expected calibration error (Guo et al. 2017)."""
    confidence, is_right = _answers(scores)
    bins = np.ceil(confidence * BINS).astype(np.int64)
    gaps = np.bincount(bins, weights=confidence - is_right)
    return {
        "confidence": 100 * float(confidence.mean()),
        "calibration_error": 100 * float(abs(gaps).sum()) / len(confidence),
    }


def coverage(scores: Scores) -> list[tuple[float, int, float, float]]:
    """For each threshold that any photo reaches: how many do, their share, and their top-1."""
    confidence, is_right = _answers(scores)
    rows = []
    for threshold in THRESHOLDS:
        if (answered := confidence >= threshold).any():
            share, top1 = (
                round(100 * float(each.mean()), 2) for each in (answered, is_right[answered])
            )
            rows.append((threshold, int(answered.sum()), share, top1))
    return rows


def _answers(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Without the copies of training images, unless none would remain."""
    is_new = ~scores.copies | scores.copies.all()
    return scores.confidence[is_new].astype(np.float64), (scores.labels == scores.predicted)[is_new]
