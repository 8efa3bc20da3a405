"""Nearest neighbours in bounded memory, by Euclidean or Hamming distance."""

import numpy as np
import torch

from trainer.evaluation.features import Vectors

# Values that one chunk of the search holds at a time.
CHUNK_VALUES = 1 << 22

Matches = list[tuple[int, float]]  # (row, distance), nearest first


def nearest_features(
    features: Vectors | np.ndarray, queries: np.ndarray, count: int
) -> list[Matches]:
    """Rows of NaN are never returned."""
    # float64, because distances from a matrix product lose half their digits near zero.
    wanted = torch.tensor(queries, dtype=torch.float64)
    best = wanted.new_empty(len(queries), 0)
    rows = best.long()
    size = max(1, CHUNK_VALUES // max(queries.shape))
    for start in range(0, len(features), size):
        chunk = torch.tensor(features[start : start + size], dtype=torch.float64)
        distances = torch.cdist(wanted, chunk).nan_to_num(torch.inf)
        numbers = torch.arange(start, start + len(chunk)).expand(len(queries), -1)
        best = torch.cat([best, distances], 1)
        rows = torch.cat([rows, numbers], 1)
        best, kept = best.topk(min(count, best.shape[1]), largest=False)
        rows = rows.gather(1, kept)
    return [
        [(row, distance) for row, distance in zip(*pair, strict=True) if distance < np.inf]
        for pair in zip(rows.tolist(), best.tolist(), strict=True)
    ]


def nearest_codes(codes: np.ndarray, query: np.ndarray, count: int) -> Matches:
    """`codes` is [words, images] of uint64, so that each pass reads memory in order."""
    distances = np.zeros(codes.shape[1], np.uint16)
    for words, word in zip(codes, query, strict=True):
        distances += np.bitwise_count(words ^ word)
    count = min(count, len(distances))
    close = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
    rows = close[np.argsort(distances[close], kind="stable")[:count]]
    return list(zip(rows.tolist(), distances[rows].tolist(), strict=True))
