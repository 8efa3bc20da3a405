"""The check of one execution on one device: whether it is right, and in how many passes it fits."""

import bisect
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from trainer.config.setting import as_dict
from trainer.data.transforms.colour import ViewInput
from trainer.evaluation.classifier import Classifier, Inference
from trainer.gpu import comparisons, memory
from trainer.gpu.check import Verdict
from trainer.gpu.comparisons import IMAGES, REPLAYS, Gradients
from trainer.gpu.execution import PLAIN, Execution
from trainer.gpu.python_state import python_change
from trainer.parallel.mesh import Mesh
from trainer.system.generators import own_random_state, seed_generators
from trainer.system.hardware import Runtime, tuned
from trainer.system.processes import setting_flag
from trainer.system.registry import local_parts
from trainer.training.learner import Learner
from trainer.training.plan import Plan
from trainer.training.stepper import Stepper, build_step

LR_FACTOR = 0.1
# The batches that the loader has on the card, and the decoder's scratch space, counted in batches.
LOADER_BATCHES = 12
# Besides the sizes, these decide which operations a step has and what memory it takes.
_STEP_SETTINGS = ("model", "augment", "loss", "freeze", "freeze_batchnorm", "balance")


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial:
    plan: Plan
    runtime: Runtime
    execution: Execution
    # One rank's share of the batch.
    images: int
    crops: list[int]
    validation_images: int
    # The numbers of passes to try, fewest first, and the share of the card that they may fill.
    passes: range
    share: float
    has_replicas: bool

    def subject(self) -> list[Any] | None:
        """All that the verdict depends on, or None if only this process has the code to run."""
        config, teachers = self.plan.config, self.plan.teachers
        if local_parts([*config.parts, *(("model", each.model.name) for each in teachers)]):
            return None
        settings = as_dict(config)
        return [
            [self.execution, self.runtime.precision, self.share, self.has_replicas],
            [self.images, self.crops, self.passes.start, self.passes.stop, self.validation_images],
            [self.plan.preprocessing.crop, len(self.plan.classes)],
            [settings[key] for key in _STEP_SETTINGS],
            [config.optimizer.name, config.optimizer.options, bool(config.optimizer.momentum)],
            [bool(config.average), bool(config.clip_norm), config.optimizer.layer_decay < 1],
            self.plan.soft_labels is not None,
            [[as_dict(each.model), each.preprocessing.crop] for each in teachers],
        ]

    def __call__(self) -> Verdict:
        """Without a fault, "passes" is the fewest that fit, or None if none do."""
        with (
            tuned(self.runtime),
            own_random_state(self.runtime.device),
            setting_flag(torch.backends.cudnn, "deterministic", True),
        ):
            if fault := self._python_fault() or self._kernel_fault():
                return {"fault": fault}
            verdict = self._fit()
            if passes := verdict["passes"]:
                execution = self.execution._replace(side_streams=verdict["side_streams"])
                fault = self._compiler_fault(passes) or self._replay_fault(execution, passes)
        memory.release_memory()
        return verdict | {"fault": fault}

    def _learner(self, images: int, passes: int) -> Learner:
        config = replace(self.plan.config, batch_size=images, accumulate=passes)
        return Learner(replace(self.plan, config=config), self.runtime, Mesh(), {})

    def _fit(self) -> Verdict:
        device = self.runtime.device
        if device.type != "cuda":
            return {"passes": self.passes[0], "side_streams": False, "views": None}
        # A graph cannot reuse memory that has crossed streams, so several passes would add up.
        ways = [(1, True)] if self.execution.side_streams and self.passes[0] == 1 else []
        ways += [(passes, False) for passes in self.passes]
        taken = memory.held_by_others(device)

        @cache
        def views_that_fit(way: tuple[int, bool]) -> int:
            with memory.limited_to(self.share, device):
                return memory.if_it_fits(lambda: self._rehearse(*way)) or 0

        if views_that_fit(ways[0]):
            found = 0
        else:
            found = bisect.bisect_left(ways, True, 1, key=lambda way: views_that_fit(way) > 0)
        passes, side_streams = ways[found] if found < len(ways) else (None, False)
        return {
            "passes": passes,
            "side_streams": side_streams,
            "views": passes and views_that_fit(ways[found]),
            "taken": taken,
            "may_change": bool(taken and found),
        }

    def _rehearse(self, passes: int, side_streams: bool) -> int:
        """Does what takes memory in a run. Returns the views that a validation pass can have."""
        learner, device = self._learner(self.images, passes), self.runtime.device
        crop, preprocessing = max(self.crops), self.plan.preprocessing
        held = LOADER_BATCHES * self.images * crop * crop * 3
        if self.has_replicas:  # DDP's buckets
            held += sum(parameter.nbytes for parameter in learner.updater.trained.values())
        _ballast = torch.empty(held, dtype=torch.uint8, device=device)
        # Compiled layers take no more memory, and each number of passes would be compiled anew.
        execution = self.execution._replace(compiled=False, side_streams=side_streams)
        stepper = Stepper(learner, execution, self.crops)
        for step in range(2):  # an optimizer may make its state in the first
            stepper(learner.drawn_inputs(step, crop), step, LR_FACTOR)
        classifier = Classifier(learner.model_for_validation(), preprocessing)
        inference = Inference([classifier], Runtime(device, "fp32"))
        views = min(inference.views_per_pass, self.validation_images)
        to_input = ViewInput(preprocessing, 1, device)
        pixels = torch.zeros(views, *to_input.views.shape, dtype=torch.uint8, device=device)
        with torch.no_grad():
            inference.logits(classifier.model, to_input(pixels))
        return inference.fitting_views or inference.views_per_pass

    def _python_fault(self) -> str | None:
        if not self.execution.graph:
            return None
        learner = self._learner(min(IMAGES, self.images // self.passes[0]), 1)
        step, inputs = build_step(learner, PLAIN), learner.drawn_inputs(0, min(self.crops))
        return python_change(lambda: step(inputs))

    def _in_fp32(self) -> Learner:
        """A few images without dropout, on which rounding moves a gradient little."""
        config = self.plan.config
        config = replace(config, model=replace(config.model, dropout=0.0))
        plan = replace(self.plan, config=config, teachers=())
        exact = replace(self, plan=plan, runtime=replace(self.runtime, precision="fp32"))
        return exact._learner(IMAGES, 1)

    def _gradients(self, learner: Learner, execution: Execution) -> Gradients:
        inputs = learner.drawn_inputs(0, max(self.crops))
        seed_generators(learner.runtime.device, 0)
        with learner.unchanged():
            build_step(learner, execution).backward(inputs)
            return {
                name: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                for name, parameter in learner.updater.trained.items()
            }

    def _kernel_fault(self) -> str | None:
        if not self.execution.kernels:
            return None
        learner = self._in_fp32()
        expected = self._gradients(learner, PLAIN)
        got = self._gradients(learner, Execution(kernels=True))
        return comparisons.gradient_fault(got, expected)

    def _compiler_fault(self, passes: int) -> str | None:
        """At the run's own shapes, so that the run finds the compiled code in Inductor's cache."""
        if not self.execution.compiled:
            return None
        names = comparisons.significant(self._gradients(self._in_fp32(), PLAIN))
        learner = self._learner(self.images, passes)
        expected = self._gradients(learner, PLAIN)
        got = self._gradients(learner, Execution(compiled=True))
        return comparisons.norm_fault(got, expected, names)

    def _replay_fault(self, execution: Execution, passes: int) -> str | None:
        if not execution.graph:
            return None

        def changes_under(chosen: Execution) -> Tensor:
            memory.release_memory()
            learner = self._learner(self.images, passes)
            start = _flattened(learner)
            with learner.unchanged():
                stepper = Stepper(learner, chosen, self.crops)
            for step in range(REPLAYS):
                crop = self.crops[-1 - step % len(self.crops)]
                stepper(learner.drawn_inputs(step, crop), step, LR_FACTOR)
            return (_flattened(learner) - start).nan_to_num()

        one_stream = execution._replace(graph=False, side_streams=False)
        return comparisons.replay_fault(changes_under(execution), lambda: changes_under(one_stream))


def _flattened(learner: Learner) -> Tensor:
    return torch.cat([tensor.cpu().float().flatten() for tensor in learner.tensors()])
