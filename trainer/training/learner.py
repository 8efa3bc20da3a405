"""A network with its optimizer on one rank: one update at a time, and the state to resume."""

import copy
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trainer.config.commands.train import TrainConfig
from trainer.models.alexnet import alexnet
from trainer.models.build import build_model, last_layer, skip_init
from trainer.models.output import as_output
from trainer.ops.products import fast_products
from trainer.parallel.ddp import broadcast_buffers, wrap_in_ddp
from trainer.parallel.mesh import Mesh
from trainer.parallel.towers import OneTower, gradient_norm, own_part, reassembled
from trainer.system.hardware import Runtime, place
from trainer.training.ema import EMA
from trainer.training.loss import summed_losses
from trainer.training.optimizers import Updater


def has_aux_heads(config: TrainConfig) -> bool:
    return config.loss.aux_weight > 0 and not config.freeze


class Learner:
    def __init__(
        self,
        config: TrainConfig,
        classes: int,
        runtime: Runtime,
        mesh: Mesh,
        initial: Mapping[str, Tensor],
    ) -> None:
        """Tensors that `initial` lacks are drawn from the seed, alike under any placement."""
        self.config, self.runtime, self.mesh = config, runtime, mesh
        torch.manual_seed(config.seed)
        self.model = build_model(config.model, classes, has_aux_heads(config))
        self.model.load_state_dict(initial, strict=False)
        if mesh.towers > 1:
            half = own_part(self.model.state_dict(), mesh)
            with skip_init():
                self.model = alexnet(config.model, classes, OneTower(mesh))
            self.model.load_state_dict(half)
        place(self.model, runtime.device)
        # A copy shares the mesh: its process groups cannot be copied.
        twin = copy.deepcopy(self.model, {id(mesh): mesh}) if config.average else None
        if config.sync_batchnorm and mesh.data_size > 1:
            self.model = nn.SyncBatchNorm.convert_sync_batchnorm(self.model, mesh.data_group)
        if config.freeze:
            self.model.requires_grad_(False)
            self.model.get_submodule(last_layer(self.model)).requires_grad_(True)
        self.average = EMA(self.model, twin, config.average or 0) if twin else None
        self.updater = Updater(self.model, config.optimizer)
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.wrapped = wrap_in_ddp(self.model, mesh, config.gradient_exchange)
        self._forward = (
            torch.compile(self.wrapped, dynamic=False) if config.compile else self.wrapped
        )
        # DDP regroups its buckets after one step, and past two ranks that reorders the sums.
        self._needs_rehearsal = mesh.data_size > 2
        self.resume_training()

    def resume_training(self) -> None:
        self.model.train()
        if self.config.freeze:
            for layer in self.model.modules():
                if getattr(layer, "running_mean", None) is not None:
                    layer.eval()

    def model_for_validation(self) -> nn.Module:
        """Call `resume_training` afterwards."""
        model = self.average.model if self.average else self.model
        broadcast_buffers(model, self.mesh)
        return model.eval()

    def step(self, images: Tensor, labels: Tensor, step: int, lr: float) -> Tensor:
        """Returns this rank's share of the batch's mean losses, without waiting for the device."""
        if self._needs_rehearsal:
            self._needs_rehearsal = False
            self.rehearse(images, labels)
        self._seed_dropout(step)
        losses = self._backward(images, labels)
        self._clip()
        self.updater.set_lr(lr)
        self.scaler.step(self.updater.optimizer)
        self.scaler.update()
        self.model.zero_grad()
        if self.average:
            self.average.update(step)
        return losses

    def rehearse(self, images: Tensor, labels: Tensor) -> None:
        """A forward and backward pass that changes nothing."""
        statistics = [buffer.clone() for buffer in self.model.buffers()]
        self._backward(images, labels)
        self.model.zero_grad()
        for buffer, before in zip(self.model.buffers(), statistics, strict=True):
            buffer.copy_(before)

    def _backward(self, images: Tensor, labels: Tensor) -> Tensor:
        count, shares = self.config.accumulate, []
        pieces = zip(images.tensor_split(count), labels.tensor_split(count), strict=True)
        for number, (piece, piece_labels) in enumerate(pieces, 1):
            with self._exchanging(number == count), fast_products(self.runtime.device):
                with self.runtime.autocast():
                    output = as_output(self._forward(piece))
                share = (
                    summed_losses(output, piece_labels, self.config.loss) / self.config.batch_size
                )
                # DDP averages over ranks, and these shares need adding up.
                self.scaler.scale(share[0] * self.mesh.data_size).backward()
            shares.append(share.detach())
        return torch.stack(shares).sum(0)

    def _exchanging(self, wanted: bool) -> AbstractContextManager[None]:
        is_ddp = isinstance(self.wrapped, DistributedDataParallel)
        return self.wrapped.no_sync() if is_ddp and not wanted else nullcontext()  # type: ignore[operator]

    def _clip(self) -> None:
        # Under fp16 this also makes both towers skip a step when either overflows.
        if self.config.clip_norm or (self.scaler.is_enabled() and self.mesh.towers > 1):
            norm = gradient_norm(self.model, self.mesh)
            limit = self.scaler.scale(torch.full_like(norm, self.config.clip_norm or math.inf))
            factor = torch.where(norm.isfinite(), (limit / norm).clamp(max=1), math.nan)
            gradients = [each.grad for each in self.model.parameters() if each.grad is not None]
            torch._foreach_mul_(gradients, factor)

    def _seed_dropout(self, step: int) -> None:
        seed = int(
            np.random.SeedSequence([self.mesh.rank, step, self.config.seed]).generate_state(1)[0]
        )
        device = self.runtime.device
        module = (
            torch.default_generator if device.type == "cpu" else torch.get_device_module(device)
        )
        module.manual_seed(seed)

    def state_dict(self) -> dict[str, Any]:
        """The whole network's, on the CPU. Under the split, both towers must call it."""
        mesh, live = self.mesh, reassembled(self.model.state_dict(), self.mesh)
        return {
            "model": reassembled(self.average.model.state_dict(), mesh) if self.average else live,
            "live_model": live if self.average else None,
            "optimizer": {
                kind: reassembled(each, mesh) for kind, each in self.updater.buffers.items()
            },
            "rate": self.updater.lr,
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(own_part(state["live_model"] or state["model"], self.mesh))
        if self.average:
            self.average.model.load_state_dict(own_part(state["model"], self.mesh))
        buffers = {kind: own_part(each, self.mesh) for kind, each in state["optimizer"].items()}
        self.updater.restore(state["rate"], buffers)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
