"""A learner's step under one execution, built and warmed up before the first batch."""

import gc
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.execution import PLAIN, Execution
from trainer.gpu.fused.streams import capture_stream, weights_stream
from trainer.gpu.graph import GraphedStep
from trainer.models.network import Network
from trainer.models.output import as_output
from trainer.parallel.ddp import wrap_in_ddp
from trainer.system.console import say
from trainer.system.errors import UserError, is_out_of_memory, summary_of
from trainer.system.generators import seed_generators
from trainer.system.hardware import DTYPES
from trainer.training.learner import Learner
from trainer.training.step import StepInputs, TrainStep

WARM_UP_TIMEOUT = timedelta(minutes=30)


class Stepper:
    def __init__(
        self, learner: Learner, execution: Execution = PLAIN, crops: Sequence[int] = ()
    ) -> None:
        """`crops` are the sizes to be ready for. The caller undoes what warming up changes."""
        self.learner = learner
        self.execution = execution
        sizes = sorted(crops, reverse=True) or [learner.config.crop]
        step = build_step(learner, execution)
        self._run: Callable[[StepInputs], Tensor] = step
        if not warms_up(learner, execution):
            return
        examples = [learner.drawn_inputs(0, crop) for crop in sizes]
        if execution.graph:
            stream = capture_stream(learner.runtime.device)
            self._run = GraphedStep(step, examples, stream, learner.mesh.data_size > 1)
        else:
            for example in examples if execution.compiled else examples[-1:]:
                step.backward(example)

    def __call__(self, inputs: StepInputs, step: int, lr_factor: float) -> Tensor:
        """Makes one update. Returns what `TrainStep` does, without waiting for the device."""
        learner = self.learner
        learner.updater.set_lr_factor(lr_factor)
        if learner.ema:
            learner.ema.set_step(step)
        seeds = np.random.SeedSequence([learner.mesh.rank, step, learner.config.seed])
        seed_generators(learner.runtime.device, int(seeds.generate_state(1)[0]))  # for dropout
        return self._run(inputs)

    def close(self) -> None:
        """Frees the graphs, which have to go before the process group whose exchanges they hold."""
        del self._run


def warms_up(learner: Learner, execution: Execution) -> bool:
    # DDP regroups its buckets after one step, and past two ranks that reorders the sums.
    return execution.graph or execution.compiled or learner.mesh.data_size > 2


def ready_stepper(learner: Learner, execution: Execution, crops: Sequence[int]) -> Stepper:
    """The stepper for `execution`, or on every rank the plain one if any rank cannot build that.

    The check has tried one rank's step alone, so this is where a capture under DDP can fail.
    """
    stepper, fault = None, None
    with learner.unchanged() if warms_up(learner, execution) else nullcontext():
        try:
            stepper = Stepper(learner, execution, crops)
        except Exception as error:  # Triton, Inductor and a capture each raise their own
            if execution == PLAIN or isinstance(error, UserError) or is_out_of_memory(error):
                raise
            fault = summary_of(error)
        # If one rank alone has failed, the others wait for it inside NCCL and never come.
        if not learner.mesh.all_arrive(WARM_UP_TIMEOUT):
            raise UserError(
                "not every rank finished warming up", f"this one had {fault or 'no fault'}"
            )
    fault = learner.mesh.first_fault(fault)
    if stepper and not fault:
        return stepper
    say_falling_back(execution, str(fault), PLAIN)
    del stepper
    # A failed graph that was freed later could take cuBLAS's workspace along.
    gc.collect()
    return ready_stepper(learner, PLAIN, crops)


def say_falling_back(failed: Execution, fault: str, taken: Execution) -> None:
    say(f"warning: not using {failed.describe()}: {fault}; using {taken.describe()}")


def build_step(learner: Learner, execution: Execution) -> TrainStep:
    config, runtime, mesh = learner.config, learner.runtime, learner.mesh
    has_unused = mesh.data_size > 1 and _has_unused_parameters(learner)
    if has_unused and execution.graph:
        raise RuntimeError("DDP has to read back which parameters went unused")
    stream = capture_stream(runtime.device) if execution.graph else None
    network, augmenter = learner.model, learner.augmenter
    if execution.kernels:
        from trainer.gpu.fused.network import FusedNetwork  # Triton may not be installed
        from trainer.gpu.kernels.regions import apply_edits

        assert isinstance(network, Network)
        network = FusedNetwork(network, DTYPES[runtime.precision], execution.side_streams)
        augmenter = augmenter.editing_with(apply_edits)
    if execution.side_streams:
        # Gradients accumulate, and their exchange starts, on the stream that DDP is built on. The
        # branches hand theirs over on purpose.
        stream = weights_stream(runtime.device)
        torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
    replica = wrap_in_ddp(network, mesh, config.gradient_exchange, has_unused, stream)
    run = torch.compile(replica, dynamic=False) if execution.compiled else replica

    def forward(images: RawImages) -> Any:
        return run(images if execution.kernels else images.normalized())

    is_ddp = isinstance(replica, DistributedDataParallel)
    return TrainStep(
        config=config,
        runtime=runtime,
        mesh=mesh,
        augmenter=augmenter,
        model=learner.model,
        forward=forward,
        no_sync=replica.no_sync if is_ddp else nullcontext,  # type: ignore[arg-type]
        teacher=learner.teacher,
        objective=learner.objective,
        scaler=learner.scaler,
        optimizer=learner.updater.optimizer,
        ema=learner.ema,
    )


def _has_unused_parameters(learner: Learner) -> bool:
    if isinstance(learner.model, Network):
        return False
    example = learner.drawn_inputs(0, learner.config.crop)
    images, _ = learner.augmenter(*(tensor[:2] for tensor in example))
    with learner.unchanged():
        logits, aux = as_output(learner.model(images.normalized()))
        total = torch.stack([head.sum() for head in (logits, *aux)]).sum()
        trained = list(learner.updater.trained.values())
        gradients = torch.autograd.grad(total, trained, allow_unused=True)
    return any(gradient is None for gradient in gradients)
