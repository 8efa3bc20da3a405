"""Networks ready to run, and the one path from photos to their outputs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from trainer.config.model import ModelConfig
from trainer.data.codecs.decode import Unreadable, photo_from
from trainer.data.index import Index, Rows
from trainer.data.loading.loader import BatchRequest
from trainer.data.loading.source import BatchSource, DeviceBatch
from trainer.data.loading.unreadable import failed_rows
from trainer.data.transforms.colour import ViewInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.views import Views
from trainer.models.build import check_crop, restored
from trainer.models.output import as_output
from trainer.ops.products import fast_products
from trainer.system.console import say
from trainer.system.errors import UserError, is_out_of_memory
from trainer.system.hardware import Runtime, place
from trainer.weights.bundle import Weights
from trainer.weights.onnx_files import OnnxNetwork, read_onnx
from trainer.weights.sources import is_onnx, read_weights, weights_file

InMemory = Image.Image | np.ndarray


@dataclass(frozen=True, eq=False)
class Classifier:
    model: nn.Module
    preprocessing: Preprocessing

    @classmethod
    def of(cls, weights: Weights, device: torch.device, crop: int | None = None) -> "Classifier":
        if weights.onnx:
            return cls(OnnxNetwork(weights.onnx), weights.preprocessing)
        model = restored(weights.model, len(weights.classes), weights.tensors)
        return cls(place(model, device), weights.preprocessing.at_crop(crop))


def read_ensemble(
    references: Sequence[str],
    model: ModelConfig | None = None,
    which: str = "averaged",
    crop: int | None = None,
) -> list[Weights]:
    """Weights that can classify at `crop`. `model` and `which` are those of `read_weights`."""
    if not references:
        raise UserError("no checkpoint was given")
    members: list[Weights] = []
    for reference in references:
        if is_onnx(reference):
            members.append(read_onnx(weights_file(reference)))
            if crop not in (None, own := members[-1].preprocessing.crop):
                raise UserError(f"{reference} takes only {own} pixels", "remove data.crop")
        else:
            members.append(read_one([reference], model, which))
            if crop:
                check_crop(members[-1].model, crop)
        if members[-1].classes != members[0].classes:
            raise UserError(f"{references[0]} and {reference} have different classes")
    return members


def read_one(
    references: Sequence[str], model: ModelConfig | None, which: str = "averaged"
) -> Weights:
    weights = read_backbone(references, model, which)
    weights.check(references[0])
    return weights


def read_backbone(
    references: Sequence[str], model: ModelConfig | None, which: str = "averaged"
) -> Weights:
    """It may lack a classifier."""
    if len(references) != 1:
        raise UserError("this command takes one checkpoint, not an ensemble")
    return read_weights(references[0], model, which)


class Results(NamedTuple):
    rows: Rows
    log_probabilities: Tensor  # the rows of unreadable images mean nothing
    failures: dict[int, str]


@dataclass
class Inference:
    """Averages the softmax over each photo's views, and then over the members.

    A forward pass that does not fit the device is halved, and so are those that follow it.
    """

    members: Sequence[Classifier]
    runtime: Runtime
    crops: int = 1
    batch_size: int | None = None
    # The labels that may be predicted. The other classes' logits are left out of the softmax.
    only_classes: Sequence[int] | None = None
    # The most views that are known to fit in one pass. It never changes the batches.
    fitting_views: int | None = None

    @cached_property
    def inputs(self) -> list[ViewInput]:
        device = self.runtime.device
        return [ViewInput(member.preprocessing, self.crops, device) for member in self.members]

    @property
    def views_per_pass(self) -> int:
        views = 256 if self.runtime.device.type == "cuda" else 128
        # Crops above 224 px get fewer views, so that memory does not grow with them.
        crop = max(224, *(member.preprocessing.crop for member in self.members))
        return self.batch_size or max(1, views * 224**2 // crop**2)

    def batches(self, images: int) -> list[Rows]:
        views = max(to_input.count for to_input in self.inputs)
        size = max(1, self.views_per_pass // views)
        return [np.arange(start, min(start + size, images)) for start in range(0, images, size)]

    def run(self, index: Index, batches: Sequence[Rows], source: BatchSource) -> Iterator[Results]:
        requests = (
            BatchRequest(rows, to_input.views) for rows in batches for to_input in self.inputs
        )
        return self._results(batches, source.batches(index, requests))

    def run_in_memory(self, images: Sequence[InMemory]) -> Iterator[Results]:
        batches = self.batches(len(images))
        loaded = (
            DeviceBatch(
                BatchRequest(rows, to_input.views),
                cut_views([images[row] for row in rows], to_input.views).to(self.runtime.device),
                failures={},
            )
            for rows in batches
            for to_input in self.inputs
        )
        return self._results(batches, loaded)

    @torch.no_grad()
    def _results(self, batches: Sequence[Rows], loaded: Iterator[DeviceBatch]) -> Iterator[Results]:
        """`loaded` gives each batch once for every member."""
        for rows in batches:
            outputs = []
            failures: dict[int, str] = {}
            for member, to_input in zip(self.members, self.inputs, strict=True):
                batch = next(loaded)
                failures |= failed_rows(batch)
                logits = self.logits(member.model, to_input(batch.pixels))
                by_view = logits.log_softmax(1).view(len(rows), to_input.count, -1)
                outputs.append(_log_mean(by_view))
            yield Results(rows, _log_mean(torch.stack(outputs, 1)), failures)

    def logits(self, model: nn.Module, images: Tensor) -> Tensor:
        parts = []
        while len(images):
            views = min(len(images), self.fitting_views or self.views_per_pass)
            try:
                with self.runtime.autocast(), fast_products(self.runtime.device):
                    parts.append(as_output(model(images[:views])).logits)
                images = images[views:]
            except RuntimeError as error:
                if views == 1 or not is_out_of_memory(error):
                    raise
                self.fitting_views = views // 2
        logits = torch.cat(parts).float()
        if self.only_classes is None:
            return logits
        allowed = list(self.only_classes)
        restricted = torch.full_like(logits, -math.inf)
        restricted[:, allowed] = logits[:, allowed]
        return restricted


def _log_mean(log_probabilities: Tensor) -> Tensor:
    """The logarithm of the mean probability along the second axis."""
    return log_probabilities.logsumexp(1) - math.log(log_probabilities.shape[1])


def cut_views(images: Sequence[InMemory], views: Views) -> Tensor:
    """The pixels that the loader would give for the same images as files."""
    pixels = np.empty((len(images), *views.shape), np.uint8)
    for image, out in zip(images, pixels, strict=True):
        try:
            views(photo_from(image, views.decoding), (), out)
        except Unreadable as error:
            raise UserError(f"cannot use the image: {error}") from None
    return torch.from_numpy(pixels)


def announce_views(members: Iterable[Preprocessing], crops: int) -> None:
    """Say so when a network gets fewer views than `crops` names."""
    lines = []
    for preprocessing in members:
        count = preprocessing.views(crops).count
        if count != crops:
            trained = "on whole images" if preprocessing.whole else "without flips, so no mirrors"
            lines.append(
                f"crops={crops}: {count} of the views apply to a network trained {trained}"
            )
    for line in dict.fromkeys(lines):
        say(line)
