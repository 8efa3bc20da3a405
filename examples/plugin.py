"""A new network and a new loss, as a plugin.

trainer plugins=examples/plugin.py model=tiny model.width=24 loss=focal data.root=photos/
"""

import torch.nn.functional as F
from torch import Tensor, nn

import trainer


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


@trainer.register_model("tiny", size=64)
def tiny(classes: int, width: int = 16) -> nn.Module:
    return nn.Sequential(
        block(3, width),
        block(width, 2 * width),
        block(2 * width, 4 * width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, classes),
    )


@trainer.register_loss("focal")
def focal(logits: Tensor, labels: Tensor, gamma: float = 2.0) -> Tensor:
    """Each image's cross-entropy, weighted down where the network is already right."""
    losses = F.cross_entropy(logits, labels, reduction="none")
    probabilities = (-losses).exp()
    return (1 - probabilities) ** gamma * losses
