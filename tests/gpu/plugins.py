"""Networks for the GPU's tests, registered as a user would."""

import random
import time

import numpy as np
import torch
from torch import nn

import trainer
from trainer.config.model import ModelConfig
from trainer.models.branches import Branches
from trainer.models.layers import ConvBlock, GlobalAverage, MaxPool
from trainer.models.network import Network

CALLS = 0


@trainer.register_model("tiny", size=32)
def tiny(classes):
    """A stem, one module of two branches, and dropout: the least that the kernels cover."""
    config = ModelConfig("tiny")
    layers = {
        "conv1": ConvBlock(config, 3, 16, 5, stride=2),
        "pool1": MaxPool(3, 2),
        "mixed": Branches(
            {"point": ConvBlock(config, 16, 8, 1)},
            {"reduce": ConvBlock(config, 16, 8, 1), "wide": ConvBlock(config, 8, 8, 3)},
        ),
        "average": GlobalAverage(),
        "dropout": nn.Dropout(0.1),
        "fc": nn.Linear(16, classes),
    }
    return Network(layers, {})


@trainer.register_model("restless", size=16)
class Restless(nn.Module):
    """Scales its logits by what the method named `by` returns."""

    def __init__(self, classes, by="constant"):
        super().__init__()
        self.head = nn.Linear(3, classes)
        self.by = by
        self.calls = 0
        self.generator = np.random.default_rng(0)
        self.cached = None

    def forward(self, images):
        logits = self.head(images.mean((2, 3)))
        return logits * getattr(self, self.by)(logits) if self.training else logits

    def constant(self, logits):
        return 2

    def cache(self, logits):
        self.cached = self.cached or 2
        return self.cached

    def the_cards_generator(self, logits):
        return torch.rand_like(logits)

    def python(self, logits):
        return random.uniform(0.5, 1.5)

    def numpy(self, logits):
        return np.random.uniform(0.5, 1.5)

    def the_hosts_generator(self, logits):
        return torch.rand(())

    def rare_branch(self, logits):
        return 2 if self.generator.random() < 1e-6 else 1

    def late_counter(self, logits):
        self.calls += 1
        return 2 if self.calls > 1000 else 1

    def global_counter(self, logits):
        global CALLS
        CALLS += 1
        return 2 if CALLS > 10**6 else 1

    def clock(self, logits):
        return 1 + time.perf_counter() % 0.1

    def read_back(self, logits):
        return 1 + 0 * logits.sum().item()


@trainer.register_model("hungry", size=16)
class Hungry(nn.Module):
    """Holds a set number of bytes for each pixel of a pass, in training and in scoring."""

    def __init__(self, classes, training=0, scoring=0, batchnorm=False):
        super().__init__()
        self.norm = nn.BatchNorm2d(3) if batchnorm else nn.Identity()
        self.head = nn.Linear(3, classes)
        self.bytes_per_pixel = {True: training, False: scoring}

    def forward(self, images):
        if images.is_cuda:
            size = images[:, 0].numel() * self.bytes_per_pixel[self.training]
            torch.empty(size, dtype=torch.uint8, device=images.device)
        return self.head(self.norm(images).mean((2, 3)))
