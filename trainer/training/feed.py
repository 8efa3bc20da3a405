"""The training steps' batches, on the device and ready for the network."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainer.data.colour import TrainingInput
from trainer.data.loader import Loader
from trainer.data.preprocessing import Preprocessing
from trainer.data.unreadable import failed_rows
from trainer.hardware import Uploader
from trainer.parallel.mesh import Mesh
from trainer.training.job import Job
from trainer.training.loss import IGNORED


class Step(NamedTuple):
    images: Tensor
    labels: Tensor
    failures: dict[int, str]
    waited: float  # seconds


class Feed:
    def __init__(self, job: Job, loader: Loader, device: torch.device, mesh: Mesh) -> None:
        self.index, self.plan, self.loader, self.mesh = job.splits.train, job.plan, loader, mesh
        self.upload = Uploader(device)
        steps, axes = Preprocessing(**job.start["preprocessing"]), job.start["colour_axes"]
        self.to_input = TrainingInput(steps, job.config.augment, axes, device)

    def rest_of_epoch(self, first_step: int) -> Iterator[Step]:
        orders = self.plan.orders(first_step, self.mesh.data_rank, self.mesh.data_size)
        asked = time.perf_counter()
        for batch in self.loader.batches(self.index, orders):
            waited = time.perf_counter() - asked
            labels = self.index.labels[batch.order.rows].astype(np.int64)
            if failed := list(batch.failures):
                # The batch keeps its shape. A gap adds no loss, and shows BatchNorm a real photo.
                labels[failed] = IGNORED
                batch.pixels[failed] = batch.pixels[np.argmax(labels != IGNORED)]
            pixels, draws = torch.from_numpy(batch.pixels), torch.tensor(batch.order.draws).float()
            images = self.to_input(self.upload(pixels), self.upload(draws))
            yield Step(images, self.upload(torch.from_numpy(labels)), failed_rows(batch), waited)
            asked = time.perf_counter()
