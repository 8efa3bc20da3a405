"""Labels that the other images contradict, and near-duplicates that only features reveal."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.data import duplicates
from trainer.data.groups import components, near_duplicates
from trainer.data.index import Index, Rows
from trainer.evaluation.features import Vectors
from trainer.evaluation.ridge import Ridge

# Two images are taken for one photo when the cosine of their centred features is this high, and
# their distance is at most this share of the way to the farthest of either's nearest neighbours.
# The second test tells a pair from a class whose photos all look alike.
ALIKE, NEARER, NEIGHBOURS = 0.85, 0.4, 8
# In the order of their classes, a block of images is compared with this many on either side.
# That is all of a set of this size, and keeps the time in step with a larger one.
BLOCK, REACH = 2048, 10_000


class Suspect(NamedTuple):
    row: int
    predicted: int
    probability: float
    given_probability: float


class Findings(NamedTuple):
    # The likeliest wrong label first.
    suspects: list[Suspect]
    # `duplicates.PAIR`s, the closest first.
    pairs: np.ndarray
    # The images whose class has no unrelated one to compare them with.
    unjudged: int


def audit(index: Index, features: Vectors, related: Rows, device: torch.device) -> Findings:
    """`related` numbers the groups that are known without features, and is -1 if unreadable."""
    pairs = _alike(features, index.labels, device)
    firsts, _ = near_duplicates(index.labels, pairs)
    rows, others = pairs["row"], pairs["other"]
    pairs = pairs[(firsts[rows] == firsts[others]) & (related[rows] != related[others])]
    links = components(len(index), related[pairs["row"]], related[pairs["other"]])
    groups = np.where(related < 0, -1, links[related])
    ridge = Ridge(features, index.labels, len(index.classes), groups)
    found = [
        each for part in ridge.left_out_logits() for each in _contradicted(*part, ridge.labels)
    ]
    return Findings(
        [suspect for _, suspect in sorted(found)],
        pairs[np.argsort(-pairs["similarity"], kind="stable")],
        len(ridge.rows) - int(ridge.judgeable.sum()),
    )


def _contradicted(rows: Rows, logits: Tensor, labels: Tensor) -> list[tuple[float, Suspect]]:
    """Each with the margin of its given class, which is below 0."""
    values = logits.log_softmax(1)
    best, predicted = values.max(1)
    given = values.gather(1, labels[rows, None])[:, 0]
    columns = given - best, rows, predicted, best.exp(), given.exp()
    table = zip(*(column.tolist() for column in columns), strict=True)
    return [(margin, Suspect(*rest)) for margin, *rest in table if margin < 0]


def _alike(features: Vectors, labels: np.ndarray, device: torch.device) -> np.ndarray:
    rows = features.readable[np.argsort(labels[features.readable], kind="stable")]
    mean = sum(np.nansum(chunk, 0) for chunk in features.chunks()) / len(rows)

    def directions(at: slice) -> Tensor:
        return F.normalize(torch.from_numpy(features[rows[at]] - mean).to(device))

    found, farthest = [], np.zeros(len(features))
    for start in range(0, len(rows), BLOCK):
        block, first = slice(start, start + BLOCK), max(0, start - REACH)
        similarity = directions(block) @ directions(slice(first, start + BLOCK + REACH)).T
        nearest = similarity.topk(min(1 + NEIGHBOURS, similarity.shape[1]))  # itself among them
        pairs = np.zeros(nearest.values.shape, duplicates.PAIR)
        pairs["row"], pairs["other"] = (
            rows[block, None],
            rows[first + nearest.indices.cpu().numpy()],
        )
        pairs["similarity"] = nearest.values.cpu().numpy()
        farthest[rows[block]] = 1 - pairs["similarity"][:, -1]
        found.append(pairs[(pairs["similarity"] >= ALIKE) & (pairs["row"] < pairs["other"])])
    pairs = np.concatenate(found)
    reach = NEARER * np.minimum(farthest[pairs["row"]], farthest[pairs["other"]])
    return pairs[1 - pairs["similarity"] <= reach]
