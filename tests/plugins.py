"""A small network, two losses and an optimizer, registered as a user would."""

import os
import time

import torch
import torch.nn.functional as F
from torch import nn

import trainer


@trainer.register_model("small", size=32)
class Small(nn.Module):
    def __init__(self, classes, width=16, spare=False):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, width, 3, stride=4),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, stride=2),
            nn.ReLU(),
            nn.Dropout(0.1),
        )
        self.spare = nn.Linear(2, 2) if spare else None
        self.head = nn.Linear(width, classes)
        # A test that interrupts a run from outside needs it to last.
        self.step_seconds = float(os.environ.get("SMALL_STEP_SECONDS", "0"))

    def forward(self, images):
        if self.step_seconds and self.training:
            time.sleep(self.step_seconds)
        return self.head(self.body(images).mean((2, 3)))


@trainer.register_loss("each_image")
def each_image(logits, labels):
    return -logits.log_softmax(1).gather(1, labels[:, None])[:, 0]


@trainer.register_loss("mean")
def mean(logits, labels):
    return F.cross_entropy(logits, labels)


@trainer.register_optimizer("adamax")
def adamax(parameters, lr, beta=0.9):
    return torch.optim.Adamax(parameters, lr, betas=(beta, 0.99))
