"""The training steps' batches, on the device and ready for the network."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.loading.loader import Loader
from trainer.data.loading.unreadable import failed_rows
from trainer.data.transforms.colour import TrainingInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import Uploader
from trainer.training.loss import IGNORED
from trainer.training.setup import Job


class Step(NamedTuple):
    images: Tensor
    labels: Tensor
    failures: dict[int, str]
    waited: float  # seconds


class Feed:
    def __init__(self, job: Job, loader: Loader, device: torch.device, mesh: Mesh) -> None:
        self.index, self.sampler, self.loader, self.mesh = (
            job.splits.train,
            job.sampler,
            loader,
            mesh,
        )
        self.upload = Uploader(device)
        preprocessing, axes = Preprocessing(**job.start["preprocessing"]), job.start["colour_axes"]
        self.to_input = TrainingInput(preprocessing, job.config.augment, axes, device)

    def rest_of_epoch(self, first_step: int) -> Iterator[Step]:
        requests = self.sampler.requests(first_step, self.mesh.data_rank, self.mesh.data_size)
        asked = time.perf_counter()
        for batch in self.loader.batches(self.index, requests):
            waited = time.perf_counter() - asked
            labels = self.index.labels[batch.request.rows].astype(np.int64)
            if failed := list(batch.failures):
                # The batch keeps its shape. A gap adds no loss, and shows BatchNorm a real photo.
                labels[failed] = IGNORED
                batch.pixels[failed] = batch.pixels[np.argmax(labels != IGNORED)]
            pixels, draws = (
                torch.from_numpy(batch.pixels),
                torch.tensor(batch.request.draws).float(),
            )
            images = self.to_input(self.upload(pixels), self.upload(draws))
            yield Step(images, self.upload(torch.from_numpy(labels)), failed_rows(batch), waited)
            asked = time.perf_counter()
