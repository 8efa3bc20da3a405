"""Networks that end in something other than an nn.Linear with a bias."""

import torch
from torch import nn

import trainer


def body():
    return [nn.Conv2d(3, 8, 3, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]


@trainer.register_model("without_bias", size=32)
def without_bias(classes):
    return nn.Sequential(*body(), nn.Linear(8, classes, bias=False))


@trainer.register_model("bare_matrix", size=32)
class BareMatrix(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body = nn.Sequential(*body())
        self.matrix = nn.Parameter(torch.randn(8, classes))

    def forward(self, images):
        return self.body(images) @ self.matrix
