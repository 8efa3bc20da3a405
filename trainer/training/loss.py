"""The losses by name, and the sum over a network's heads."""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.config.optimization import LossConfig
from trainer.data.loading.feed import IGNORED
from trainer.data.transforms.targets import Targets
from trainer.models.output import Output
from trainer.system.errors import UserError
from trainer.system.registry import Registry, keyword_defaults

UserLoss = TypeVar("UserLoss", bound=Callable[..., Tensor])
LOSSES = Registry[Callable[[Tensor, Tensor, LossConfig], Tensor]]("loss")
# Balanced batches repeat a rare class's few images, and the network learns those by heart. So half
# of the usual logit adjustment is still due.
LOGIT_ADJUSTMENT = 0.5


def _cross_entropy(logits: Tensor, labels: Tensor, config: LossConfig) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=config.label_smoothing)


LOSSES.add_built_in("cross_entropy", _cross_entropy)


def register_loss(name: str) -> Callable[[UserLoss], UserLoss]:
    """Makes `loss=NAME` call `function(logits, labels, **options)` on each head.

    It returns each image's loss, or their mean.
    """

    def register(function: UserLoss) -> UserLoss:
        def per_image(logits: Tensor, labels: Tensor, config: LossConfig) -> Tensor:
            losses = function(logits, labels, **config.options)
            if not isinstance(losses, Tensor) or losses.shape not in ((), labels.shape):
                raise UserError(f"loss={name} must return each image's loss, or their mean")
            return losses.expand(len(labels))

        LOSSES.add(name, per_image, keyword_defaults(function, skip=2))
        return function

    return register


class Objective:
    def __init__(self, config: LossConfig, images_per_class: Tensor | None = None) -> None:
        """With `images_per_class`, a rare class must win by a margin (Menon et al. 2021)."""
        self.config = config
        self.function = LOSSES[config.name]
        self.offsets = None
        if images_per_class is not None:
            self.offsets = LOGIT_ADJUSTMENT * images_per_class.clamp(min=1).log()

    def __call__(self, output: Output, targets: Targets, taught: Tensor | None = None) -> Tensor:
        """[right answers, total loss, main head's, each auxiliary head's], summed over the images.

        `taught` is a teacher's probabilities.
        """
        readable = targets.labels != IGNORED
        heads = [
            torch.where(readable, self._head_losses(logits, targets, taught), 0).sum()
            for logits in (output.logits, *output.aux)
        ]
        total = heads[0] + self.config.aux_weight * sum(heads[1:])
        right = _mixed(lambda labels: output.logits.argmax(1) == labels, targets).sum()
        return torch.stack([right.to(total.dtype), total, *heads])

    def _head_losses(self, logits: Tensor, targets: Targets, taught: Tensor | None) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        adjusted = logits if self.offsets is None else logits + self.offsets
        losses = _mixed(
            lambda labels: self.function(adjusted, _without_gaps(labels), self.config), targets
        )
        temperature = self.config.temperature
        weight: Tensor | float = self.config.teacher_weight
        if targets.soft_labels is not None:
            taught, is_unlabelled = targets.soft_labels[:, :-1], targets.soft_labels[:, -1]
            weight = weight + (1 - weight) * is_unlabelled
        if taught is None:
            return losses
        divergence = F.kl_div((logits / temperature).log_softmax(1), taught, reduction="none")
        # The square keeps the gradient's size the same at any temperature (Hinton et al. 2015).
        return (1 - weight) * losses + weight * temperature**2 * divergence.sum(1)


def _mixed(measure: Callable[[Tensor], Tensor], targets: Targets) -> Tensor:
    if targets.partners is None or targets.share is None:
        return measure(targets.labels)
    return targets.share * measure(targets.labels) + (1 - targets.share) * measure(targets.partners)


def _without_gaps(labels: Tensor) -> Tensor:
    """An unreadable image's place shows the first readable one, so it takes that one's label."""
    readable = labels != IGNORED
    first = labels.gather(0, readable.int().argmax(0, keepdim=True)).clamp(min=0)
    return torch.where(readable, labels, first)
