"""The training loop's loader, for a loop of the caller's own. `trainer.loader` returns one."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from trainer.config.commands.train import TrainConfig
from trainer.config.compose import with_implied
from trainer.data.index import SPLITS, Index, Rows
from trainer.data.loading.feed import IGNORED, TrainingBatch, training_batches
from trainer.data.loading.loader import BatchRequest
from trainer.data.loading.stream import Stream
from trainer.data.loading.unreadable import UnreadableFiles, failed_rows
from trainer.data.splits import open_splits, open_test
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.colour import ViewInput
from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.decoding.comparison import gpu_decoding_fault
from trainer.gpu.decoding.source import open_source, wants_gpu_decoding
from trainer.system.console import say
from trainer.system.environment import launched_ranks
from trainer.system.errors import UserError
from trainer.system.hardware import Uploader, facts_of, own_device
from trainer.training.defaults import Hardware
from trainer.training.finetune import with_source
from trainer.training.host_floats import HostNormalizer
from trainer.training.plan import make_plan

# The next epoch starts to load when this many batches of the current one are left.
OVERLAP = 2


class EpochLoader:
    """Yields normalised float32 images [N, 3, H, W] and their int64 labels, on `device`.

    Each pass over the training split is a new epoch, in a new order and with new crops. With mixup
    or CutMix, the labels are class probabilities [N, classes]. An unreadable image is named once
    and left out of its batch. Under torch.distributed each rank gets its share of every batch.
    """

    def __init__(self, config: TrainConfig, split: str = "train") -> None:
        if split not in SPLITS:
            raise UserError(f"split={split} is not one of {', '.join(SPLITS)}")
        if config.data.unlabelled:
            raise UserError("a loader runs no teacher", "remove data.unlabelled")
        self.split = split
        self.device = _callers_device(config.device)
        self.epoch = 0
        is_distributed = dist.is_available() and dist.is_initialized()
        self._rank = dist.get_rank() if is_distributed else 0
        self._ranks = dist.get_world_size() if is_distributed else 1

        # A recipe's sizes follow its own epochs, and the caller's network may take only one.
        config = with_implied(config, {"augment": {"start_scale": 1.0, "test_scale": 1.0}})
        config, source = with_source(config)
        splits = open_splits(config.data, config.folds, config.fold, config.seed)
        self.classes = list(splits.train.classes)
        if split == "test":
            self._index = open_test(config.data, self.classes)
        else:
            self._index = splits.train if split == "train" else splits.val
        hardware = Hardware(self._ranks, facts_of(self.device).memory)
        plan = make_plan(config, splits.train, source, hardware)
        self.batch_size = plan.config.batch
        self._check_sizes()

        self._preprocessing = plan.preprocessing
        augment = plan.config.augment
        self._augmenter = Augmenter(plan.preprocessing, augment, plan.colour_axes, self.device)
        self._sampler = plan.sampler(splits.train)
        self._unreadable = UnreadableFiles(self._index, config.data.max_unreadable)
        self._upload = Uploader(self.device)
        self._normalize = HostNormalizer() if self.device.type == "cpu" else RawImages.normalized
        self._upcoming: dict[int, Stream[TrainingBatch]] = {}

        data = replace(config.data, decode=self._choose_decoding(config))
        stack = ExitStack()
        self._close = weakref.finalize(self, stack.close)
        self._source = stack.enter_context(open_source(self._index, data, self.device))

    def __len__(self) -> int:
        if self.split == "train":
            return self._sampler.steps_per_epoch
        return len(self._own_batches())

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        if not self._close.alive:
            raise UserError("this loader has been closed", "make another")
        epoch = self.epoch
        self.epoch += 1
        return self._training_pass(epoch) if self.split == "train" else self._scoring_pass()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch, counted from 0. A resumed loop needs this."""
        if epoch < 0:
            raise UserError(f"the epoch must be 0 or more, not {epoch}")
        self.epoch = epoch

    def close(self) -> None:
        """Ends the workers. Garbage collection does so too."""
        self._upcoming.clear()
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_sizes(self) -> None:
        index = self._index
        if not len(index):
            raise UserError(f"{index.root} has no images for split={self.split}")
        if self.split != "train":
            return
        if index.storage == "parquet":
            raise UserError("parquet files are too slow to shuffle", "run `trainer pack` on them")
        if self.batch_size > len(index):
            raise UserError(
                f"batch_size={self.batch_size} exceeds the {len(index)} training images", "lower it"
            )
        if self.batch_size < self._ranks:
            raise UserError(
                f"batch_size={self.batch_size} is shared by {self._ranks} ranks", "raise it"
            )

    def _choose_decoding(self, config: TrainConfig) -> str:
        if self.split != "train" or not wants_gpu_decoding(self._index, config.data, self.device):
            return "cpu"
        fault = gpu_decoding_fault(self._index, self._sampler, self.device)
        if fault and config.data.decode == "gpu":
            raise UserError(fault, "use data.decode=cpu")
        if fault:
            say(f"decoding on the CPU, because {fault}")
        return "cpu" if fault else "gpu"

    def _open_epoch(self, epoch: int) -> Stream[TrainingBatch]:
        first_step = epoch * len(self)
        return training_batches(
            self._source, self._index, self._sampler, first_step, self._rank, self._ranks
        )

    def _training_pass(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        batches = self._upcoming.pop(epoch, None)
        self._upcoming.clear()
        with batches or self._open_epoch(epoch) as batches:
            for number, batch in enumerate(batches):
                if number == max(0, len(self) - OVERLAP):
                    self._upcoming[epoch + 1] = self._open_epoch(epoch + 1)
                self._unreadable.add(batch.failures)
                images, labels = self._augmented(batch, epoch * len(self) + number)
                if len(batch.failures) < len(images):
                    yield _without_gaps(images, labels, batch)
                elif self._ranks > 1:  # the other ranks would wait for this one's step
                    yield images, labels

    def _augmented(self, batch: TrainingBatch, step: int) -> tuple[Tensor, Tensor]:
        values = self._augmenter.random_values(
            self._sampler.seed, step, self.batch_size, self._rank, self._ranks
        )
        images, targets = self._augmenter(
            batch.pixels, batch.labels, batch.draws, self._upload(torch.from_numpy(values))
        )
        if self._augmenter.mixes:
            return self._normalize(images), targets.probabilities(len(self.classes))
        return self._normalize(images), targets.labels

    def _own_batches(self) -> list[Rows]:
        """Every image goes to exactly one rank."""
        rows = np.arange(self._rank, len(self._index), self._ranks)
        size = max(1, self.batch_size // self._ranks)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _scoring_pass(self) -> Iterator[tuple[Tensor, Tensor]]:
        to_input = ViewInput(self._preprocessing, 1, self.device)
        requests = [BatchRequest(rows, to_input.views) for rows in self._own_batches()]
        with self._source.batches(self._index, requests) as batches:
            for batch in batches:
                self._unreadable.add(failed_rows(batch))
                rows = batch.request.rows
                readable = np.delete(np.arange(len(rows)), list(batch.failures))
                if len(readable):
                    pixels = batch.pixels[readable.tolist()] if batch.failures else batch.pixels
                    yield to_input(pixels), self._upload(_labels(self._index, rows[readable]))


def _labels(index: Index, rows: Rows) -> Tensor:
    return torch.from_numpy(index.labels[rows].astype(np.int64))


def _without_gaps(images: Tensor, labels: Tensor, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
    if not batch.failures:
        return images, labels
    readable = batch.labels != IGNORED
    return images[readable], labels[readable]


def _callers_device(device: str) -> torch.device:
    chosen = own_device(device)
    if chosen.type == "cuda" and launched_ranks() is None:
        # Without a launcher's LOCAL_RANK, the caller picks a card with torch.cuda.set_device.
        return torch.device("cuda", torch.cuda.current_device())
    return chosen
