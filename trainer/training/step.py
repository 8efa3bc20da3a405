"""One training step as a function of tensors, from uint8 pixels to updated weights and average.

Every call runs the same operations with the same scalars, reads nothing back from the device, and
changes its state in place. That is what lets one CUDA graph hold it.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainer.config.commands.train import TrainConfig
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.raw_images import RawImages
from trainer.models.output import as_output
from trainer.ops.pooling import safe_pooling
from trainer.ops.products import fast_products
from trainer.parallel.mesh import Mesh
from trainer.parallel.towers import gradient_norm
from trainer.system.hardware import Runtime
from trainer.training.ema import EMA
from trainer.training.loss import Objective
from trainer.training.teacher import Teacher


class StepInputs(NamedTuple):
    pixels: Tensor  # uint8 [N, H, W, 3]
    labels: Tensor
    draws: Tensor  # the random values behind each crop and its colours
    random_values: Tensor  # those of the other augmentations
    soft_labels: Tensor  # without columns, unless a teacher has labelled the images


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainStep:
    config: TrainConfig
    runtime: Runtime
    mesh: Mesh
    augmenter: Augmenter
    model: nn.Module
    # The model as it is run: perhaps replicated, compiled or through the kernels.
    forward: Callable[[RawImages], Any]
    # Inside this, a backward pass keeps its gradients on this rank.
    no_sync: Callable[[], AbstractContextManager[None]]
    teacher: Teacher | None
    objective: Objective
    scaler: torch.amp.GradScaler
    optimizer: torch.optim.Optimizer
    ema: EMA | None

    def __call__(self, inputs: StepInputs) -> Tensor:
        """Returns this rank's share of the batch's means, in the order of `Objective`."""
        measures = self.backward(inputs)
        self._clip()
        with fast_products(self.runtime.device):
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.model.zero_grad()
        if self.ema:
            self.ema.update()
        return measures

    def backward(self, inputs: StepInputs) -> Tensor:
        """Leaves the whole batch's gradients in the model."""
        device, passes = self.runtime.device, self.config.accumulate
        images, targets = self.augmenter(*inputs)
        pieces = zip(images.pixels.tensor_split(passes), targets.split(passes), strict=True)
        shares = []
        for number, (pixels, own_targets) in enumerate(pieces, 1):
            piece = images._replace(pixels=pixels)
            with nullcontext() if number == passes else self.no_sync(), fast_products(device):
                with self.runtime.autocast(), safe_pooling(device):
                    taught = self.teacher(pixels) if self.teacher else None
                    output = as_output(self.forward(piece))
                share = self.objective(output, own_targets, taught) / self.config.batch
                # DDP averages over ranks, and these shares need adding up.
                self.scaler.scale(share[1] * self.mesh.data_size).backward()
            shares.append(share.detach())
        return torch.stack(shares).sum(0)

    def _clip(self) -> None:
        # Under fp16 this also makes both towers skip a step when either overflows.
        if self.config.clip_norm or (self.scaler.is_enabled() and self.mesh.towers > 1):
            norm = gradient_norm(self.model, self.mesh)
            limit = self.scaler.scale(torch.full_like(norm, self.config.clip_norm or math.inf))
            factor = torch.where(norm.isfinite(), (limit / norm).clamp(max=1), math.nan)
            gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
            torch._foreach_mul_(gradients, factor)
