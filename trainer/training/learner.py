"""A network with its optimizer on one rank: one update at a time, and the state to resume."""

import copy
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trainer.config.commands.train import TrainConfig
from trainer.data.loading.feed import TrainingBatch
from trainer.data.transforms.augmenter import Augmenter
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.execution import PLAIN, Execution, Ladder
from trainer.gpu.fused.streams import weights_stream
from trainer.gpu.graph import DDP_WARM_UP_STEPS, WARM_UP_STEPS, GraphedStep
from trainer.models.anatomy import head_parameters
from trainer.models.build import build_model, load_tensors
from trainer.models.network import Network
from trainer.models.output import as_output
from trainer.models.randomness import skip_init
from trainer.models.registry import MODELS, tower_count
from trainer.parallel.ddp import broadcast_buffers, wrap_in_ddp
from trainer.parallel.mesh import Mesh
from trainer.parallel.towers import OneTower, own_part, reassembled
from trainer.system.errors import UserError
from trainer.system.hardware import DTYPES, Runtime, Uploader, place, seed_device
from trainer.training.ema import EMA
from trainer.training.loss import Objective
from trainer.training.optimizers import Updater
from trainer.training.step import StepInputs, TrainStep
from trainer.training.teacher import Teacher
from trainer.weights.bundle import Weights
from trainer.weights.checkpoint import Checkpoint, Tensors

WARM_UP_TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True, eq=False)
class Blueprint:
    """All that a step is built from. The settings have been worked out."""

    config: TrainConfig
    classes: list[str]
    images_per_class: Sequence[int]
    preprocessing: Preprocessing
    colour_axes: Tensor | None = None
    teachers: Sequence[Weights] = ()


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A copy of the whole network's state on the CPU, which later steps leave alone."""

    model: Tensors
    live_model: Tensors | None
    optimizer: dict[str, dict[str, Any]]
    lr: float
    scaler: dict[str, Any]


class Learner:
    def __init__(
        self, blueprint: Blueprint, runtime: Runtime, mesh: Mesh, initial: Mapping[str, Tensor]
    ) -> None:
        """Tensors that `initial` lacks are drawn from the seed, alike under any placement."""
        self.config = config = blueprint.config
        self.runtime = runtime
        self.mesh = mesh
        device = runtime.device
        self.model = place(_drawn_model(config, len(blueprint.classes), mesh, initial), device)
        # A copy shares the mesh: its process groups cannot be copied.
        twin = copy.deepcopy(self.model, {id(mesh): mesh}) if config.average else None
        if config.sync_batchnorm and mesh.data_size > 1:
            self.model = nn.SyncBatchNorm.convert_sync_batchnorm(self.model, mesh.data_group)
        if config.freeze:
            self.model.requires_grad_(False)
            for parameter in head_parameters(config.model, self.model):
                parameter.requires_grad_(True)
        self.ema = None if twin is None else EMA(self.model, twin, config.average or 0)
        self.updater = Updater(
            self.model, config.optimizer, tower_count(config.model) // mesh.towers
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=runtime.precision == "fp16")
        self.augmenter = Augmenter(
            blueprint.preprocessing, config.augment, blueprint.colour_axes, device
        )
        counts = torch.tensor(blueprint.images_per_class, device=device)
        self.objective = Objective(config.loss, counts if config.balance else None)
        self.teacher = None
        if blueprint.teachers:
            self.teacher = Teacher(
                blueprint.teachers,
                blueprint.classes,
                blueprint.preprocessing,
                config.loss.temperature,
                device,
            )
        self._upload = Uploader(device)
        self.follow(Ladder([PLAIN], mesh))
        self.resume_training()

    def follow(self, ladder: Ladder) -> None:
        """From the next step on, compute as `ladder` says."""
        self.ladder = ladder
        self.close()

    def close(self) -> None:
        """Frees the graph, which has to go before the process group whose exchanges it holds."""
        self._step: TrainStep | None = None
        self._run: Callable[[StepInputs], Tensor] | None = None
        self._shape = torch.Size()

    def resume_training(self) -> None:
        self.model.train()
        if self.config.freeze:
            for layer in self.model.modules():
                if getattr(layer, "running_mean", None) is not None:
                    layer.eval()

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
        return StepInputs(batch.pixels, batch.labels, batch.draws, on_device)

    def step(self, inputs: StepInputs, step: int, lr_factor: float) -> Tensor:
        """Returns what `TrainStep` does, without waiting for the device."""
        self.updater.set_lr_factor(lr_factor)
        if self.ema:
            self.ema.set_step(step)
        if inputs.pixels.shape != self._shape:
            self._prepare(inputs)
        assert self._run
        seeds = np.random.SeedSequence([self.mesh.rank, step, self.config.seed])
        seed_device(self.runtime.device, int(seeds.generate_state(1)[0]))  # for dropout
        return self._run(inputs)

    def _prepare(self, inputs: StepInputs) -> None:
        """Gets ready for inputs of this shape, under the first execution that can be built."""
        while True:
            fault = None
            try:
                with self.unchanged():
                    self._warm_up(self.ladder.current, inputs)
            except (UserError, torch.OutOfMemoryError):
                raise
            except Exception as error:  # Triton, Inductor and a capture each raise their own
                if not self.ladder.can_give_way:
                    raise
                fault = summary_of(error)
            # If one rank alone has failed, the others wait for it inside NCCL and never come.
            if self.ladder.can_give_way and not self.mesh.all_arrive(WARM_UP_TIMEOUT):
                raise UserError(
                    f"not every rank finished warming up; this one had {fault or 'no fault'}"
                )
            if not (self.ladder.can_give_way and self.ladder.gave_way(fault)):
                self._shape = inputs.pixels.shape
                return
            self.close()
            # A failed graph that was freed later could take the next one's cuBLAS workspace along.
            gc.collect()

    def _warm_up(self, execution: Execution, inputs: StepInputs) -> None:
        is_new = self._step is None
        self._run = None  # an earlier crop's graph frees its memory first
        self._step = self._run = self._step or self.build_step(execution, inputs)
        if execution.graph:
            steps = DDP_WARM_UP_STEPS if is_new and self.mesh.data_size > 1 else WARM_UP_STEPS
            self._run = GraphedStep(self._step, inputs, self._capture_stream, steps)
        elif execution.compiled or (is_new and self.mesh.data_size > 2):
            # DDP regroups its buckets after one step, and past two ranks that reorders the sums.
            self._step.backward(inputs)

    def build_step(self, execution: Execution, example: StepInputs) -> TrainStep:
        has_unused = self.mesh.data_size > 1 and self._has_unused_parameters(example)
        if has_unused and execution.graph:
            raise RuntimeError("DDP has to read back which parameters went unused")
        stream = self._capture_stream if execution.graph else None
        network, augmenter = self.model, self.augmenter
        if execution.kernels:
            from trainer.gpu.fused.network import FusedNetwork  # Triton may not be installed
            from trainer.gpu.kernels.regions import apply_edits

            assert isinstance(network, Network)
            augmenter = augmenter.editing_with(apply_edits)
            # A capture reuses no memory that has crossed streams, so passes would add up.
            side_streams = execution.graph and self.config.accumulate == 1
            network = FusedNetwork(network, DTYPES[self.runtime.precision], side_streams)
            if side_streams:
                # Gradients accumulate, and their exchange starts, on the stream that DDP is built
                # on. The branches hand theirs over on purpose.
                stream = weights_stream(self.runtime.device)
                torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
        replica = wrap_in_ddp(network, self.mesh, self.config.gradient_exchange, has_unused, stream)
        run = torch.compile(replica, dynamic=False) if execution.compiled else replica

        def forward(images: RawImages) -> Any:
            return run(images if execution.kernels else images.normalized())

        is_ddp = isinstance(replica, DistributedDataParallel)
        return TrainStep(
            config=self.config,
            runtime=self.runtime,
            mesh=self.mesh,
            augmenter=augmenter,
            model=self.model,
            forward=forward,
            no_sync=replica.no_sync if is_ddp else nullcontext,  # type: ignore[arg-type]
            teacher=self.teacher,
            objective=self.objective,
            scaler=self.scaler,
            optimizer=self.updater.optimizer,
            ema=self.ema,
        )

    @cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.runtime.device, priority=-1)

    def _has_unused_parameters(self, example: StepInputs) -> bool:
        if isinstance(self.model, Network):
            return False
        images, _ = self.augmenter(*(tensor[:2] for tensor in example))
        logits, aux = as_output(self.model(images.normalized()))
        total = torch.stack([head.sum() for head in (logits, *aux)]).sum()
        gradients = torch.autograd.grad(
            total, list(self.updater.trained.values()), allow_unused=True
        )
        return any(gradient is None for gradient in gradients)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Whatever runs inside leaves no trace in the weights, statistics, optimizer or average."""
        tensors = list(self.model.buffers())
        if self.ladder.current.graph:  # only a graph's warm-up makes updates
            tensors = self.tensors()
        before = [tensor.to("cpu", copy=True) for tensor in tensors]
        try:
            yield
        finally:
            self.model.zero_grad()
            for tensor, value in zip(tensors, before, strict=True):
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

    def snapshot(self) -> Snapshot:
        """Under the split, both towers must call it."""
        live = reassembled(self.model.state_dict(), self.mesh)
        optimizer = self.updater.state_dict()
        return Snapshot(
            model=reassembled(self.ema.model.state_dict(), self.mesh) if self.ema else live,
            live_model=live if self.ema else None,
            optimizer={kind: reassembled(values, self.mesh) for kind, values in optimizer.items()},
            lr=self.updater.lr,
            scaler=self.scaler.state_dict(),
        )

    def restore(self, saved: Checkpoint) -> None:
        state, mesh = saved.training, self.mesh
        assert state
        load_tensors(self.model, own_part(state.live_model or saved.model, mesh))
        if self.ema:
            load_tensors(self.ema.model, own_part(saved.model, mesh))
        optimizer = {kind: own_part(values, mesh) for kind, values in state.optimizer.items()}
        self.updater.load_state_dict(optimizer, state.rate)
        if state.scaler:
            self.scaler.load_state_dict(state.scaler)


def summary_of(error: Exception) -> str:
    first_line = next(filter(None, str(error).splitlines()), "")
    return f"{type(error).__name__}: {first_line[:200]}"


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
