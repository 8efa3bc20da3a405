"""Ridge regression from features to classes, with exact scores for images that it left out.

One eigendecomposition serves every strength, and leaving an image out needs no new fit. The same
left-out scores choose the strength, calibrate the head and rank the labels of an audit.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.data.index import Rows

# As multiples of the mean eigenvalue.
STRENGTHS = [10 ** (power / 2) for power in range(-5, 4)]
# What usually wins on photos. They serve when no image can be left out.
USUAL_STRENGTH, USUAL_TEMPERATURE = 0.3, 0.1
# The strength and the temperature are chosen on about this many images.
JUDGED_IMAGES = 4096
CHUNK = 4096


class Matrix(Protocol):
    def __getitem__(self, rows: Rows) -> np.ndarray: ...


class Head(NamedTuple):
    weight: Tensor  # [classes, width]
    bias: Tensor

    def __call__(self, features: np.ndarray) -> Tensor:
        return F.linear(torch.from_numpy(features), self.weight, self.bias)


class Ridge:
    def __init__(
        self,
        features: Matrix,
        labels: np.ndarray,
        classes: int,
        groups: Rows,
        balance: bool = False,
        has_bias: bool = True,
    ) -> None:
        """Images with one number in `groups` are left out together. A negative one is not used.

        With `balance`, every class weighs the same.
        """
        self.features = features
        self.labels = torch.from_numpy(labels.astype(np.int64))
        self.classes = classes
        self.groups = groups
        self.rows = np.flatnonzero(groups >= 0)
        counts = torch.bincount(self.labels[self.rows], minlength=classes).float()
        weights = counts.clamp(min=1).reciprocal() if balance else torch.ones(classes)
        # What one image of each class weighs. All the images together weigh 1.
        self.weights = weights / (weights @ counts)
        self.has_bias = has_bias
        self.shares = has_bias * self.weights * counts
        sums = sum(self._class_sums(rows) for rows in _chunks(self.rows))
        by_class = self.weights[:, None] * sums
        self.mean = has_bias * by_class.sum(0).float()
        self.eigenvalues, self.basis = self._principal_axes()
        self.covariance = self.basis.T @ (by_class - self.shares[:, None] * self.mean).float().T
        # The constant keeps identical images from dividing by zero.
        self.unit = float(self.eigenvalues.mean()) + 1e-12

    def _class_sums(self, rows: Rows) -> Tensor:
        values = torch.from_numpy(self.features[rows]).double()
        sums = values.new_zeros(self.classes, values.shape[1])
        return sums.index_add_(0, self.labels[rows], values)

    def _weighted(self, rows: Rows) -> Tensor:
        centred = torch.from_numpy(self.features[rows]) - self.mean
        return centred * self.weights[self.labels[rows], None].sqrt()

    def _principal_axes(self) -> tuple[Tensor, Tensor]:
        if len(self.rows) < len(self.mean):
            basis, values, _ = torch.linalg.svd(self._weighted(self.rows).T, full_matrices=False)
            return values.square(), basis
        gram = torch.zeros(len(self.mean), len(self.mean), dtype=torch.float64)
        for values in map(self._weighted, _chunks(self.rows)):
            gram += values.T @ values
        values, basis = torch.linalg.eigh(gram)
        return values.clamp(min=0).float(), basis.float()

    def head(self) -> Head:
        """Its softmax is calibrated."""
        strength, temperature = self._choice
        weight = (self.basis @ (self.covariance / self._damped(strength)[:, None])).T
        bias = self.shares - weight @ self.mean
        return Head(weight / temperature, (bias - bias.mean()) / temperature)

    def left_out_logits(self) -> Iterator[tuple[Rows, Tensor]]:
        """For each image of `judgeable`, what a head that never saw its group would give."""
        strength, temperature = self._choice
        for rows in self._whole_groups(self.groups[self.judgeable]):
            logits = self._left_out(rows, self._weighted(rows) @ self.basis, strength) / temperature
            yield rows[self.judgeable[rows]], logits[self.judgeable[rows]]

    @cached_property
    def judgeable(self) -> np.ndarray:
        """The images whose class has others outside their group. No score can judge the rest."""
        labels = self.labels.numpy()
        pairs = np.unique(np.stack([labels[self.rows], self.groups[self.rows]]), axis=1)
        return (np.bincount(pairs[0], minlength=self.classes) > 1)[labels] & (self.groups >= 0)

    @cached_property
    def _choice(self) -> tuple[float, float]:
        """The strength and the temperature."""
        candidates = np.unique(self.groups[self.judgeable])
        if not len(candidates):
            return USUAL_STRENGTH, USUAL_TEMPERATURE
        count = -(-len(candidates) * JUDGED_IMAGES // len(self.rows))
        drawn = np.random.default_rng(0).permutation(candidates)[:count]
        rows = np.concatenate(self._whole_groups(drawn))
        projected, judged = self._weighted(rows) @ self.basis, self.judgeable[rows]
        labels = self.labels[rows[judged]]
        weights = self.weights[labels] / self.weights[labels].sum()
        choices = []
        for strength in STRENGTHS:
            scores = self._left_out(rows, projected, strength)[judged]
            temperature = _temperature(scores, labels, weights)
            loss = weights @ F.cross_entropy(scores / temperature, labels, reduction="none")
            choices.append((float(loss), strength, temperature))
        return min(choices)[1:]

    def _damped(self, strength: float) -> Tensor:
        return self.eigenvalues + strength * self.unit

    def _whole_groups(self, numbers: Rows) -> list[Rows]:
        """The rows of these groups, in chunks that divide none of them."""
        rows = np.flatnonzero(np.isin(self.groups, numbers))
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        cuts = np.searchsorted(self.groups[rows], self.groups[rows][::CHUNK])
        return np.split(rows, np.unique(cuts)[1:])

    def _left_out(self, rows: Rows, projected: Tensor, strength: float) -> Tensor:
        """Leaving a group out divides its residuals by 1 less its block of the hat matrix."""
        roots = self.weights[self.labels[rows], None].sqrt()
        targets = F.one_hot(self.labels[rows], self.classes)
        damped = self._damped(strength)
        residuals = roots * (targets - self.shares) - (projected / damped) @ self.covariance
        # The hat matrix is the product of these with themselves. The last column is the bias's.
        factors = torch.cat([projected / damped.sqrt(), self.has_bias * roots], 1)
        _, starts, sizes = np.unique(self.groups[rows], return_index=True, return_counts=True)
        for size in np.unique(sizes):
            members = starts[sizes == size, None] + np.arange(size)
            residuals[members] = _grown(factors[members].double(), residuals[members].double())
        return targets - residuals / roots


def _grown(factors: Tensor, residuals: Tensor) -> Tensor:
    """(1 - F Fᵀ)⁻¹ r for a batch of groups, through the smaller of the two squares of F."""
    members, width = factors.shape[1:]
    if members <= width:
        return torch.linalg.solve(torch.eye(members) - factors @ factors.mT, residuals).float()
    inner = torch.linalg.solve(torch.eye(width) - factors.mT @ factors, factors.mT @ residuals)
    return (residuals + factors @ inner).float()


def _temperature(scores: Tensor, labels: Tensor, weights: Tensor) -> float:
    """The one at which the mean confidence is the accuracy."""
    right = float(weights @ (scores.argmax(1) == labels).float())
    # Laplace's rule, since a few images that are all right do not prove certainty.
    accuracy = (right * len(labels) + 1) / (len(labels) + 2)
    low, high = -20.0, 4.0
    for _ in range(14):
        middle = (low + high) / 2
        confidence = weights @ (scores / 2**middle).softmax(1).amax(1)
        low, high = (middle, high) if confidence > accuracy else (low, middle)
    return 2**middle


def _chunks(rows: Rows) -> list[Rows]:
    return np.split(rows, range(CHUNK, len(rows), CHUNK))
