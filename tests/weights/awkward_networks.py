"""A plugin whose networks break the assumptions that the built-in ones would allow."""

import random

import torch
from torch import nn

from trainer import register_model


@register_model("awkward", size=32)
class Awkward(nn.Module):
    def __init__(self, classes, width=4, gain=1.0):
        super().__init__()
        self.head = nn.Linear(width * 4, classes)  # registered first
        self.module = nn.Conv2d(3, width, 3)  # not a wrapper
        self.aux1 = nn.Conv2d(width, width, 1)  # not an auxiliary head
        self.twin = nn.Conv2d(width, width, 1)
        self.twin.weight = self.aux1.weight
        self.dropout = nn.Dropout(0.2)
        self.register_buffer("offset", nn.init.constant_(torch.empty(1), 0.5), persistent=False)
        self.gain = torch.tensor(gain).item()  # fails on the meta device
        self.unrelated = random.random()

    def hidden(self, x):
        x = self.twin(self.aux1(self.module(x + self.offset).relu()))
        x = nn.functional.adaptive_avg_pool2d(x, 2)
        return self.gain * x.view(len(x), -1)  # fails in channels_last

    def forward(self, x):
        return self.head(self.dropout(self.hidden(x)))


@register_model("flat")
def flat(classes):
    """It has no convolution, and takes one size, which its first input decides."""
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.ReLU(), nn.Linear(8, classes))


@register_model("no_logits")
def no_logits(classes):
    return nn.Conv2d(3, classes, 1)


@register_model("two_heads", size=32)
class TwoHeads(nn.Module):
    def __init__(self, classes, dropout=0.0):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(dropout), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Linear(16, classes)
        self.side = nn.Linear(16, classes)

    def forward(self, x):
        x = self.body(x)
        logits = self.head(x.flatten(1))
        # Only training fails in channels_last.
        return (logits, self.side(x.view(len(x), -1))) if self.training else logits

    def get_extra_state(self):
        return {"version": 2}

    def set_extra_state(self, state):
        assert state == {"version": 2}
