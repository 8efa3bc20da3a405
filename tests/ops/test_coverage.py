"""Which networks may use the kernels. None of this needs a GPU."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from tests.gpu.networks import NETWORKS, RECIPES, miniature
from tests.runs import settings
from trainer.config.model import ModelConfig
from trainer.gpu.fused.coverage import uncovered
from trainer.models.alexnet import alexnet
from trainer.models.build import meta_model
from trainer.models.network import layer_by_layer
from trainer.parallel.towers import OneTower


def _freeze_batch_norm(model):
    model.mixed.point.bn.eval()
    return model


UNCOVERED = {
    "activation is Tanh": lambda: miniature(activation="tanh"),
    "activation is Sigmoid": lambda: miniature(activation="sigmoid"),
    "eval mode": lambda: miniature().eval(),
    "BatchNorm is frozen": lambda: _freeze_batch_norm(miniature()),
    "synchronised": lambda: nn.SyncBatchNorm.convert_sync_batchnorm(miniature()),
    "12 channels": lambda: miniature(width=24),
    "layer by layer": lambda: layer_by_layer(miniature()),
}


@pytest.mark.parametrize("reason", list(UNCOVERED))
def test_an_uncovered_setting_is_named(reason):
    assert uncovered(miniature(), 3, 19) is None
    assert reason in uncovered(UNCOVERED[reason](), 3, 19)


@pytest.mark.parametrize(
    "words",
    [
        *(f"model={name} recipe={recipe}" for name in NETWORKS for recipe in RECIPES),
        "model=alexnet model.towers=one model.pool=blur",
        "model=alexnet model.towers=full model.pool_overlap=false",
        "model=googlenet model.bottleneck=false model.pool=average",
        "model=inceptionv3 model.factorize=false model.norm=none",
    ],
)
def test_recipes_and_ablations_are_covered(words):
    config = settings(*words.split()).model
    assert uncovered(meta_model(config, 10, with_aux=True), 256, config.size) is None


def test_other_networks_and_sizes_are_uncovered():
    googlenet = meta_model(ModelConfig("googlenet"), 10, with_aux=True)
    most = 2**31 // (64 * 112 * 112)
    assert uncovered(googlenet, most, 224) is None
    assert "2**31" in uncovered(googlenet, most + 1, 224)
    assert "one value" in uncovered(googlenet, 1, 32)
    assert "fp32" in uncovered(googlenet.double(), 2, 224)
    assert "only AlexNet" in uncovered(torch.nn.Conv2d(3, 8, 1), 2, 224)
    with torch.device("meta"):
        tower = alexnet(ModelConfig("alexnet", norm="lrn"), 10, OneTower(mesh=None))
    assert "Exchange" in uncovered(tower, 2, 224)


def test_networks_train_without_triton():
    program = """
import sys
sys.modules["triton"] = None  # importing it now fails
import torch
from trainer.config.model import ModelConfig
from trainer.gpu.fused.coverage import uncovered
from trainer.models.inceptionv2 import inceptionv2
model = inceptionv2(ModelConfig("inceptionv2"), 2)
assert uncovered(model, 2, 32) is None
model(torch.randn(2, 3, 32, 32)).sum().backward()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
