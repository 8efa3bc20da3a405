"""A new last layer for frozen weights, fitted to the training images."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.data import contents, duplicates
from trainer.data.groups import find_groups
from trainer.data.index import Index, Rows
from trainer.evaluation.features import Extractor, Vectors
from trainer.evaluation.ridge import Head, Ridge
from trainer.models.anatomy import blank_head, class_axes, feature_layer
from trainer.system.console import say
from trainer.system.errors import UserError

MOST_IMAGES = 50_000
# The network's own outputs are compared with the head's on this many images.
PROBED_IMAGES, TOLERANCE = 4, 0.01
# A softmax ignores what is added to every logit. That lifts them above a ReLU, as SqueezeNet has.
_LIFTS = (0, 32, 256)


class NoLinearHead(UserError):
    """The network's last layer cannot hold a linear function of its features."""


class FittedHead(NamedTuple):
    head: Head
    # The same function as the network's tensors. Any other classifier in it is silent.
    tensors: dict[str, Tensor]


def fit_head(
    extractor: Extractor, train: Index, balance: bool, with_aux: bool = False
) -> FittedHead:
    model, classes = extractor.weights.model, len(train.classes)
    layer = _head_layer(model)
    silent = _silent_classifiers(model, classes, with_aux)
    sample = train.select(_sample(train.labels, balance))
    features = extractor.features(sample)
    groups = related(extractor, sample, features)
    head = Ridge(
        features, sample.labels, classes, groups, balance, f"{layer}.bias" in silent
    ).head()
    if head.weight.numel() != silent[f"{layer}.weight"].numel():
        raise _not_linear(model)
    name = model.arch or model.name
    say(f"head: fitted to {name}'s frozen features of {len(features.readable):,} images")
    rows = features.readable[:PROBED_IMAGES]
    expected = head(features[rows])
    attempts = []
    for lift in _LIFTS:
        own = _as_tensors(model, layer, head._replace(bias=head.bias + lift), silent)
        gain, error = _compared(_outputs(extractor, silent | own, sample, rows), expected)
        attempts.append((error, {name: value / gain for name, value in own.items()}))
        if error < TOLERANCE:
            break
    else:
        say(f"head: {name} ends in more than a linear layer, so the fit is rough")
    return FittedHead(head, silent | min(attempts, key=lambda attempt: attempt[0])[1])


def related(extractor: Extractor, index: Index, features: Vectors) -> Rows:
    """A number for each group of images that must not vouch for each other; -1 if unreadable."""
    is_searched = len(index) <= duplicates.SEARCH_LIMIT
    decoding = extractor.weights.preprocessing.decoding if is_searched else None
    setting = "folder" if extractor.data.group == "folder" else "auto"
    numbers = find_groups(contents.with_hashes(index), setting, decoding).numbers
    return np.where(np.isin(np.arange(len(index)), features.readable), numbers, -1)


def _sample(labels: np.ndarray, balance: bool) -> Rows:
    """Every class is in it: in proportion, or equally under `balance`."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    rows = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts = np.bincount(labels)
    turns = np.arange(len(rows)) - (counts.cumsum() - counts)[labels[rows]]
    order = np.argsort(turns if balance else turns / counts[labels[rows]], kind="stable")
    return np.sort(rows[order[:MOST_IMAGES]])


def _head_layer(model: ModelConfig) -> str:
    try:
        layer = feature_layer(model)
    except UserError:
        raise _not_linear(model) from None
    if f"{layer}.weight" not in class_axes(model):
        raise _not_linear(model)
    return layer


def _not_linear(model: ModelConfig) -> NoLinearHead:
    return NoLinearHead(
        f"no head can be fitted to {model.arch or model.name}",
        "its last layer must be an nn.Linear or a 1x1 convolution",
    )


def _silent_classifiers(model: ModelConfig, classes: int, with_aux: bool) -> dict[str, Tensor]:
    """Zeros, so that a second or an auxiliary classifier neither adds noise nor sends any back."""
    blank = blank_head(model, classes, with_aux)
    layers = {name.rpartition(".")[0] for name, value in blank.items() if value.ndim > 1}
    return {name: value for name, value in blank.items() if name.rpartition(".")[0] in layers}


def _as_tensors(
    model: ModelConfig, layer: str, head: Head, like: dict[str, Tensor]
) -> dict[str, Tensor]:
    weight, bias = f"{layer}.weight", f"{layer}.bias"
    matrix = head.weight.T if class_axes(model)[weight] else head.weight
    values = {weight: matrix, bias: head.bias}
    return {name: values[name].reshape(like[name].shape) for name in values.keys() & like.keys()}


def _outputs(extractor: Extractor, tensors: dict[str, Tensor], index: Index, rows: Rows) -> Tensor:
    weights = extractor.weights.with_blank_head(index.classes)
    probe = replace(
        extractor,
        weights=replace(weights, tensors=weights.tensors | tensors),
        data=replace(extractor.data, workers=0),
    )
    with probe.running(index, rows) as results:
        return torch.cat([result.log_probabilities.cpu() for result in results])


def _compared(got: Tensor, expected: Tensor) -> tuple[float, float]:
    """The factor between two sets of logits, and the share of `got` that it leaves unexplained.

    A network that averages two classifiers has a factor of a half.
    """
    got, expected = (logits - logits.mean(1, keepdim=True) for logits in (got, expected))
    if torch.allclose(got, expected, atol=1e-3):
        return 1, 0
    gain = float((got * expected).sum() / expected.square().sum())
    return (gain, float((got - gain * expected).norm() / got.norm())) if gain > 0 else (1, np.inf)
