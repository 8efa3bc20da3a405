"""What a training batch is scored against: its labels, and how its images were mixed."""

from typing import NamedTuple

import torch
from torch import Tensor


class Targets(NamedTuple):
    """Image i is `share[i]` of class `labels[i]`, and the rest of class `partners[i]`.

    Without mixing, `partners` and `share` are None. A negative label marks an unreadable image.
    """

    labels: Tensor  # int64 [N]
    partners: Tensor | None = None  # int64 [N]
    share: Tensor | None = None  # float32 [N]
    soft_labels: Tensor | None = None  # float32: the images' rows of `Plan.soft_labels`, mixed

    def split(self, count: int) -> list["Targets"]:
        """In the pieces that `tensor_split` makes."""
        columns = [[None] * count if each is None else each.tensor_split(count) for each in self]
        return [Targets._make(piece) for piece in zip(*columns, strict=True)]

    def probabilities(self, classes: int) -> Tensor:
        """[N, classes]. The row of an unreadable image is all zeros, so it adds no loss."""
        numbers = torch.arange(classes, device=self.labels.device)
        own = (self.labels[:, None] == numbers).float()
        if self.partners is None or self.share is None:
            return own
        theirs = (self.partners[:, None] == numbers).float()
        return torch.lerp(theirs, own, self.share[:, None])
