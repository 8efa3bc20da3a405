"""Whether a faster execution computes what PyTorch's own layers do, on this very device."""

import statistics
from dataclasses import replace

import torch
from torch import Tensor

from trainer.data.loading.feed import TrainingBatch
from trainer.data.sampler import PCA
from trainer.gpu.execution import PLAIN, Execution, Ladder
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import Runtime, seed_device, tuned
from trainer.system.processes import setting_flag
from trainer.training.learner import Blueprint, Learner
from trainer.training.step import StepInputs

# Rounding alone moves a gradient by up to 4% in fp32 on this many images, and by over 100% in
# bf16. So in bf16 only a very different norm means anything.
IMAGES, TOLERANCE, NORM_FACTOR = 8, 0.25, 3
# A gradient this far below the median one is zero but for rounding, as a bias before a BatchNorm's.
NEGLIGIBLE = 1e-4
REPLAYS, LR_FACTOR = 3, 0.1
# Two runs of an operation with no deterministic form give only a rough measure of its noise.
NOISE_FACTOR = 4


def execution_fault(
    blueprint: Blueprint, runtime: Runtime, images: int, execution: Execution
) -> str | None:
    """`images` is one rank's share of the batch."""
    with tuned(runtime), setting_flag(torch.backends.cudnn, "deterministic", True):
        fault = _kernel_fault(blueprint, runtime) if execution.kernels else None
        if execution.compiled:
            fault = _compiler_fault(blueprint, runtime, images)
        if execution.graph and not fault:
            fault = _replay_fault(_learner(blueprint, runtime, images), execution)
    return fault


def _learner(blueprint: Blueprint, runtime: Runtime, images: int) -> Learner:
    config = replace(blueprint.config, batch_size=images)
    return Learner(replace(blueprint, config=config), runtime, Mesh(), {})


def _in_fp32(blueprint: Blueprint, runtime: Runtime) -> Learner:
    model = replace(blueprint.config.model, dropout=0.0)
    config = replace(blueprint.config, model=model, accumulate=1)
    alone = replace(blueprint, config=config, teachers=())
    return _learner(alone, replace(runtime, precision="fp32"), IMAGES)


def _drawn_inputs(learner: Learner, step: int) -> StepInputs:
    images, crop = learner.config.batch, learner.config.data.crop
    assert crop
    random = torch.Generator().manual_seed(step)
    pixels = torch.randint(256, (images, crop, crop, 3), dtype=torch.uint8, generator=random)
    labels = torch.arange(images) % 2
    draws = torch.rand(images, PCA.stop, generator=random)
    on_device = (tensor.to(learner.runtime.device) for tensor in (pixels, labels, draws))
    return learner.inputs(TrainingBatch(*on_device, {}, 0.0), step)  # type: ignore[call-arg, arg-type]


def _gradients(learner: Learner, execution: Execution) -> dict[str, Tensor]:
    inputs = _drawn_inputs(learner, 0)
    seed_device(learner.runtime.device, 0)
    with learner.unchanged():
        learner.build_step(execution, inputs).backward(inputs)
        return {
            name: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for name, parameter in learner.updater.trained.items()
        }


def _significant(gradients: dict[str, Tensor]) -> list[str]:
    norms = {name: float(gradient.norm()) for name, gradient in gradients.items()}
    floor = NEGLIGIBLE * statistics.median([norm for norm in norms.values() if norm] or [0])
    return [name for name, norm in norms.items() if norm > floor]


def _kernel_fault(blueprint: Blueprint, runtime: Runtime) -> str | None:
    learner = _in_fp32(blueprint, runtime)
    expected = _gradients(learner, PLAIN)
    got = _gradients(learner, Execution(kernels=True))
    for name in _significant(expected):
        error = float((got[name] - expected[name]).norm() / expected[name].norm())
        if not error <= TOLERANCE:
            return f"the gradient of {name} is off by {error:.0%}"
    return None


def _compiler_fault(blueprint: Blueprint, runtime: Runtime, images: int) -> str | None:
    """At the run's own shapes, so that the run finds the compiled code in Inductor's cache."""
    names = _significant(_gradients(_in_fp32(blueprint, runtime), PLAIN))
    learner = _learner(blueprint, runtime, images)
    expected = _gradients(learner, PLAIN)
    got = _gradients(learner, Execution(compiled=True))
    for name in names:
        # In fp16 the first steps may overflow, which the loss scale then corrects.
        if 0 < (norm := float(expected[name].norm())) < torch.inf:
            ratio = float(got[name].norm()) / norm
            if not 1 / NORM_FACTOR <= ratio <= NORM_FACTOR:
                return f"the gradient of {name} has {ratio:.2g} times its right norm"
    return None


def _replay_fault(learner: Learner, execution: Execution) -> str | None:
    start = [tensor.to("cpu", copy=True) for tensor in learner.tensors()]

    def changes_under(chosen: Execution) -> Tensor:
        for tensor, value in zip(learner.tensors(), start, strict=True):
            tensor.copy_(value)
        learner.follow(Ladder([chosen], Mesh()))
        for step in range(REPLAYS):
            learner.step(_drawn_inputs(learner, step), step, LR_FACTOR)
        pairs = zip(learner.tensors(), start, strict=True)
        changes = [now.cpu().float() - before.float() for now, before in pairs]
        return torch.cat([change.flatten() for change in changes]).nan_to_num()

    one_stream = replace(execution, graph=False)
    expected = changes_under(one_stream)
    error = float((changes_under(execution) - expected).norm())
    if error == 0 or error <= NOISE_FACTOR * float((changes_under(one_stream) - expected).norm()):
        return None
    return f"{REPLAYS} replays differ from plain steps by {error / float(expected.norm()):.1e}"
