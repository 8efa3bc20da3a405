"""Networks ready to run, and the one path from photos to their outputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config.model import ModelConfig
from trainer.data.index import Index, Rows
from trainer.data.loading.loader import BatchRequest
from trainer.data.loading.source import BatchSource
from trainer.data.loading.unreadable import failed_rows
from trainer.data.transforms.colour import ViewInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.build import check_crop, restored
from trainer.models.output import as_output
from trainer.ops.products import fast_products
from trainer.system.errors import UserError
from trainer.system.hardware import Runtime, place
from trainer.weights.bundle import Weights
from trainer.weights.sources import read_weights


@dataclass(frozen=True, eq=False)
class Classifier:
    model: nn.Module
    preprocessing: Preprocessing

    @classmethod
    def of(cls, weights: Weights, device: torch.device, crop: int | None = None) -> "Classifier":
        model = restored(weights.model, len(weights.classes), weights.tensors)
        return cls(place(model, device), weights.preprocessing.at_crop(crop))


def read_ensemble(
    references: Sequence[str], model: ModelConfig | None = None, crop: int | None = None
) -> list[Weights]:
    if not references:
        raise UserError("no checkpoint was given")
    members = [read_weights(reference, model) for reference in references]
    for reference, member in zip(references, members, strict=True):
        if member.classes != members[0].classes:
            raise UserError(f"{references[0]} and {reference} have different classes")
        member.check(reference)
        if crop:
            check_crop(member.model, crop)
    return members


def read_one(
    references: Sequence[str], model: ModelConfig | None, crop: int | None = None
) -> Weights:
    if len(references) != 1:
        raise UserError("this command takes one checkpoint, not an ensemble")
    return read_ensemble(references, model, crop)[0]


class Results(NamedTuple):
    rows: Rows
    log_probabilities: Tensor  # the rows of unreadable images mean nothing
    failures: dict[int, str]


@dataclass(frozen=True)
class Inference:
    """Averages the softmax over each photo's views and over the members."""

    members: Sequence[Classifier]
    runtime: Runtime
    crops: int = 1
    batch_size: int | None = None

    @property
    def views_per_pass(self) -> int:
        views = 256 if self.runtime.device.type == "cuda" else 128
        # Crops above 224 px get fewer views, so that memory does not grow with them.
        crop = max(224, *(member.preprocessing.crop for member in self.members))
        return self.batch_size or max(1, views * 224**2 // crop**2)

    def batches(self, images: int) -> list[Rows]:
        size = max(1, self.views_per_pass // self.crops)
        return [np.arange(start, min(start + size, images)) for start in range(0, images, size)]

    @torch.no_grad()
    def run(self, index: Index, batches: Sequence[Rows], source: BatchSource) -> Iterator[Results]:
        device = self.runtime.device
        inputs = [ViewInput(member.preprocessing, self.crops, device) for member in self.members]
        requests = (BatchRequest(rows, each.views) for rows in batches for each in inputs)
        loaded = source.batches(index, requests)
        for rows in batches:
            outputs, failures = [], dict[int, str]()
            for member, to_input in zip(self.members, inputs, strict=True):
                batch = next(loaded)
                failures |= failed_rows(batch)
                images = to_input(batch.pixels)
                with self.runtime.autocast(), fast_products(device):
                    logits = [
                        as_output(member.model(part)).logits
                        for part in images.split(self.views_per_pass)
                    ]
                outputs.append(
                    torch.cat(logits).float().log_softmax(1).view(len(rows), self.crops, -1)
                )
            stacked = torch.cat(outputs, 1)
            yield Results(rows, stacked.logsumexp(1) - math.log(stacked.shape[1]), failures)
