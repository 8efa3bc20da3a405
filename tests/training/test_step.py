"""What a CUDA graph needs of the step, checked without a card."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from tests.learners import EVERYTHING, OPTIMIZERS, inputs_for, learner_for
from tests.runs import SMALL, settings
from trainer.gpu.execution import PLAIN
from trainer.training.stepper import build_step

# These bring a value to the host, or send one from it.
TRANSFERS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "lift_fresh")


class Operations(TorchDispatchMode):
    """Notes each operation with its scalars, and the shapes of its tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        def describe(value):
            return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else repr(value)

        if operation.namespace != "profiler":
            self.calls.append((operation, tree_map(describe, (args, kwargs or {}))))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "words",
    [
        *([*SMALL, f"optimizer={name}"] for name in OPTIMIZERS),
        ["model=googlenet", "batch_size=4", "optimizer=muon"],
        ["model=alexnet", "batch_size=4"],
    ],
    ids=lambda words: f"{words[0]} {words[-1]}",
)
def test_two_steps_have_the_same_operations_and_change_state_only_in_place(words):
    learner = learner_for(settings(*words, *EVERYTHING))
    step = build_step(learner, PLAIN)
    places = [tensor.data_ptr() for tensor in learner.tensors()]
    traces = []
    for number, factor in ((0, 0.3), (7, 0.9)):
        before = [parameter.detach().clone() for parameter in learner.model.parameters()]
        inputs = inputs_for(learner, number, crop=64)
        learner.updater.set_lr_factor(factor)
        learner.ema.set_step(number)
        with Operations() as operations:
            step(inputs)
        traces.append(operations.calls)
        kernels = [
            pair
            for pair in zip(before, learner.model.parameters(), strict=True)
            if pair[0].ndim > 1
        ]
        assert not any(torch.equal(*pair) for pair in kernels)
    assert traces[0] == traces[1]
    assert [name for name, _ in traces[0] if name._opname in TRANSFERS] == []
    assert [tensor.data_ptr() for tensor in learner.tensors()] == places
