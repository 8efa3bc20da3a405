"""A network with its optimizer on one rank: all that a step changes, and the state to resume."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trainer.config.commands.train import TrainConfig
from trainer.data.loading.feed import TrainingBatch
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.crops import PCA
from trainer.models.anatomy import head_parameters
from trainer.models.build import build_model, load_tensors
from trainer.models.randomness import skip_init
from trainer.models.registry import MODELS, tower_count
from trainer.parallel.ddp import broadcast_buffers
from trainer.parallel.mesh import Mesh
from trainer.parallel.towers import OneTower, own_part, reassembled
from trainer.system.hardware import Runtime, Uploader, place
from trainer.training.ema import EMA
from trainer.training.loss import Objective
from trainer.training.optimizers import Updater
from trainer.training.plan import Plan
from trainer.training.step import StepInputs
from trainer.training.teacher import Teacher


class Learner:
    def __init__(
        self, plan: Plan, runtime: Runtime, mesh: Mesh, initial: Mapping[str, Tensor]
    ) -> None:
        """Tensors that `initial` lacks are drawn from the seed, alike under any placement."""
        self.config = config = plan.config
        self.runtime = runtime
        self.mesh = mesh
        device = runtime.device
        self.model = place(_drawn_model(config, len(plan.classes), mesh, initial), device)
        # A copy shares the mesh: its process groups cannot be copied.
        twin = copy.deepcopy(self.model, {id(mesh): mesh}) if config.average else None
        self.model = set_for_training(self.model, config, mesh)
        self._has_batchnorm = has_training_batchnorm(self.model)
        self.ema = None if twin is None else EMA(self.model, twin, config.average or 0)
        self.updater = Updater(
            self.model, config.optimizer, tower_count(config.model) // mesh.towers, mesh
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=runtime.precision == "fp16")
        self.augmenter = Augmenter(plan.preprocessing, config.augment, plan.colour_axes, device)
        counts = torch.tensor(plan.images_per_class, device=device)
        self.objective = Objective(config.loss, counts if config.balance else None)
        self.teacher = None
        if plan.teachers:
            self.teacher = Teacher(
                plan.teachers,
                plan.classes,
                plan.preprocessing,
                config.loss.temperature,
                device,
            )
        self._soft_labels = plan.soft_labels
        self._upload = Uploader(device)

    def resume_training(self) -> None:
        _train_mode(self.model, self.config)

    @property
    def batchnorm_images(self) -> int | None:
        """How many images BatchNorm takes its statistics from, if the network trains any."""
        config = self.config
        replicas = 1 if config.sync_batchnorm else self.mesh.data_size
        return config.batch // (replicas * config.accumulate) if self._has_batchnorm else None

    def model_for_validation(self) -> nn.Module:
        """Call `resume_training` afterwards."""
        model = self.ema.model if self.ema else self.model
        broadcast_buffers(model, self.mesh)
        return model.eval()

    def inputs(self, batch: TrainingBatch, step: int) -> StepInputs:
        config, mesh = self.config, self.mesh
        values = self.augmenter.random_values(
            config.seed, step, config.batch, mesh.data_rank, mesh.data_size
        )
        on_host = torch.from_numpy(values)
        on_device = self._upload(on_host) if values.size else batch.draws[:, :0]
        table = self._soft_labels
        soft = batch.draws[:, :0] if table is None else self._upload(table[batch.rows].float())
        return StepInputs(batch.pixels, batch.labels, batch.draws, on_device, soft)

    def drawn_inputs(self, step: int, crop: int) -> StepInputs:
        """Noise in place of this rank's share of a batch."""
        batch, mesh, device = self.config.batch, self.mesh, self.runtime.device
        start, end = (batch * n // mesh.data_size for n in (mesh.data_rank, mesh.data_rank + 1))
        random = torch.Generator(device).manual_seed(step)
        shape = (end - start, crop, crop, 3)
        pixels = torch.randint(256, shape, dtype=torch.uint8, device=device, generator=random)
        labels = torch.arange(len(pixels), device=device) % 2
        draws = torch.rand(len(pixels), PCA.stop, device=device, generator=random)
        rows = np.zeros(len(pixels), np.int64)
        return self.inputs(TrainingBatch(pixels, labels, draws, {}, 0.0, rows), step)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Whatever runs inside leaves no trace in the weights, statistics, optimizer or average."""
        before = [(tensor, tensor.to("cpu", copy=True)) for tensor in self.tensors()]
        yield
        self.model.zero_grad()
        for tensor, value in before:
            tensor.copy_(value)

    def tensors(self) -> list[Tensor]:
        """All that a step changes."""
        models = [self.model, self.ema.model] if self.ema else [self.model]
        found: list[Any] = [t for model in models for t in (*model.parameters(), *model.buffers())]
        found += [value for kind in self.updater.state_dict().values() for value in kind.values()]
        return [value.detach() for value in found if isinstance(value, Tensor)]

    def weights_are_finite(self) -> bool:
        # Other buffers may hold infinities on purpose, as attention masks do.
        statistics = [value for name, value in self.model.named_buffers() if ".running_" in name]
        sums = [tensor.detach().sum() for tensor in (*self.model.parameters(), *statistics)]
        return bool(torch.stack(sums).isfinite().all())

    def state_dict(self) -> dict[str, Any]:
        """A copy on the CPU of the whole network's state. Under the split, both towers call it."""
        live = reassembled(self.model.state_dict(), self.mesh)
        optimizer = self.updater.state_dict()
        return {
            "model": reassembled(self.ema.model.state_dict(), self.mesh) if self.ema else live,
            "live_model": live if self.ema else None,
            "optimizer": {kind: reassembled(each, self.mesh) for kind, each in optimizer.items()},
            "rate": self.updater.lr,
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        mesh = self.mesh
        load_tensors(self.model, own_part(state["live_model"] or state["model"], mesh))
        if self.ema:
            load_tensors(self.ema.model, own_part(state["model"], mesh))
        optimizer = {kind: own_part(each, mesh) for kind, each in state["optimizer"].items()}
        self.updater.load_state_dict(optimizer, state["rate"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def set_for_training(model: nn.Module, config: TrainConfig, mesh: Mesh) -> nn.Module:
    """The network with its BatchNorm shared and its layers frozen, as the settings ask."""
    if config.sync_batchnorm and mesh.data_size > 1:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model, mesh.data_group)
    if config.freeze:
        model.requires_grad_(False)
        for parameter in head_parameters(config.model, model):
            parameter.requires_grad_(True)
    _train_mode(model, config)
    return model


def has_training_batchnorm(model: nn.Module) -> bool:
    return any(isinstance(layer, _BatchNorm) and layer.training for layer in model.modules())


def _train_mode(model: nn.Module, config: TrainConfig) -> None:
    model.train()
    if config.freeze or config.freeze_batchnorm:
        for layer in model.modules():
            if getattr(layer, "running_mean", None) is not None:
                layer.eval()


def _drawn_model(
    config: TrainConfig, classes: int, mesh: Mesh, initial: Mapping[str, Tensor]
) -> nn.Module:
    torch.default_generator.manual_seed(config.seed)
    model = build_model(config.model, classes, config.has_aux_heads)
    load_tensors(model, initial)
    if mesh.towers == 1:
        return model
    with skip_init():
        tower = MODELS[config.model.name].build_tower(config.model, classes, OneTower(mesh))
    load_tensors(tower, own_part(model.state_dict(), mesh))
    return tower
