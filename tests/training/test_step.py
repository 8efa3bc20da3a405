"""What a CUDA graph needs of the step, checked without a card."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tests.learners import CPU, blueprint_for, inputs_for, learner_for
from tests.runs import SMALL, settings
from trainer.gpu.execution import PLAIN, Execution, Ladder
from trainer.parallel.mesh import Mesh
from trainer.training import graph
from trainer.training.comparisons import execution_fault

EVERYTHING = (
    *("accumulate=2", "clip_norm=1", "average=0.9", "balance=true", "loss.label_smoothing=0.1"),
    *("augment.photometric=0.3", "augment.pca_noise=0.1", "augment.flip=any", "augment.erase=0.5"),
    *("augment.mixup=0.2", "augment.cutmix=1", "augment.policy=trivial"),
)
OPTIMIZERS = ["sgd", "sgd_alexnet", "nesterov", "rmsprop", "adamw", "muon"]
# These bring a value to the host, or send one from it.
TRANSFERS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "lift_fresh")


class Tape(TorchDispatchMode):
    """Records operations with their tensors, and can run them again as a graph does."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation.namespace != "profiler":
            # Aliases keep their shapes and their memory, whatever later happens to the tensors.
            self.calls.append((operation, *tree_map(aliased, (args, kwargs or {}, result))))
        return result

    def described(self):
        def describe(value):
            return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else repr(value)

        return [(call[0], tree_map(describe, call[1:3])) for call in self.calls]

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.calls:
            if operation.is_view or torch.Tag.inplace_view in operation.tags:
                continue
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if (
                    isinstance(old, torch.Tensor)
                    and old.numel()
                    and old.data_ptr() != new.data_ptr()
                ):
                    old.copy_(new)


def aliased(value):
    return value.detach() if isinstance(value, torch.Tensor) else value


@pytest.fixture
def taped_graphs(monkeypatch):
    @contextmanager
    def capture(tape, *_, **__):
        with tape:
            yield

    stream = SimpleNamespace(wait_stream=lambda _: None, device=torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(graph, "_abandon_capture", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Tape)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr("trainer.training.learner.Learner._capture_stream", stream)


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
    step = learner.build_step(PLAIN, inputs_for(learner, crop=64))
    places = [tensor.data_ptr() for tensor in learner.tensors()]
    tapes = []
    for number, factor in ((0, 0.3), (7, 0.9)):
        before = [parameter.detach().clone() for parameter in learner.model.parameters()]
        inputs = inputs_for(learner, number, crop=64)
        learner.updater.set_lr_factor(factor)
        learner.ema.set_step(number)
        with Tape() as tape:
            step(inputs)
        tapes.append(tape.described())
        kernels = [
            pair
            for pair in zip(before, learner.model.parameters(), strict=True)
            if pair[0].ndim > 1
        ]
        assert not any(torch.equal(*pair) for pair in kernels)
    assert tapes[0] == tapes[1]
    assert [name for name, _ in tapes[0] if name._opname in TRANSFERS] == []
    assert [tensor.data_ptr() for tensor in learner.tensors()] == places


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replays_equal_plain_steps_and_warming_up_leaves_no_trace(taped_graphs, optimizer):
    states = []
    for execution in (PLAIN, Execution(graph=True)):
        learner = learner_for(settings(*SMALL, *EVERYTHING, f"optimizer={optimizer}"))
        learner.follow(Ladder([execution], Mesh()))
        losses = [
            learner.step(inputs_for(learner, step, crop), step, 1 / (1 + step))
            for step, crop in enumerate([32, 32, 32, 48, 48])
        ]
        states.append([losses, learner.tensors()])
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_capture_that_fails_gives_way_without_a_trace(taped_graphs, monkeypatch, capsys):
    def refusing(*_, **__):
        raise RuntimeError("operation not permitted when stream is capturing\nadvice")

    monkeypatch.setattr(torch.cuda, "graph", refusing)
    states = []
    for executions in ([PLAIN], [Execution(graph=True), PLAIN]):
        learner = learner_for(settings(*SMALL, "average=0.9"))
        learner.follow(Ladder(executions, Mesh()))
        learner.step(inputs_for(learner), 0, 1)
        states.append(learner.tensors())
    torch.testing.assert_close(*states, rtol=0, atol=0)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("stream is capturing; using PyTorch's layers")


def test_the_check_notices_a_replay_that_differs(taped_graphs, monkeypatch):
    arguments = blueprint_for(settings(*SMALL)), CPU, 8, Execution(graph=True)
    assert execution_fault(*arguments) is None
    replay = Tape.replay

    def without_the_update(tape):
        tape.calls = [call for call in tape.calls if "sgd" not in str(call[0])]
        replay(tape)

    monkeypatch.setattr(Tape, "replay", without_the_update)
    assert "replays differ" in execution_fault(*arguments)
