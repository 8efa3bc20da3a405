"""The step in a CUDA graph, against the same step outside one."""

import pytest
import torch

from tests.gpu.cards import PLUGINS
from tests.learners import EVERYTHING, OPTIMIZERS, inputs_for, learner_for
from tests.runs import SMALL, settings
from trainer.gpu.execution import PLAIN, Execution
from trainer.gpu.memory import release_memory
from trainer.system.hardware import choose_runtime, tuned
from trainer.training.stepper import ready_stepper

GRAPH = Execution(graph=True)


def after_steps(config, execution, crops, prepare=lambda learner: None):
    """The execution that ran, the losses, and all that the steps changed."""
    runtime = choose_runtime("cuda", "fp32")
    with tuned(runtime, deterministic=True):
        learner = learner_for(config, runtime=runtime)
        prepare(learner)
        stepper = ready_stepper(learner, execution, sorted(set(crops)))
        losses = [
            stepper(inputs_for(learner, step, crop), step, 1 / (1 + step))
            for step, crop in enumerate(crops)
        ]
    return stepper.execution, [losses, learner.tensors()]


@pytest.mark.parametrize(
    "optimizer",
    [pytest.param(name, marks=[] if name == "muon" else pytest.mark.slow) for name in OPTIMIZERS],
)
def test_replays_of_each_size_equal_plain_steps_and_warming_up_leaves_no_trace(optimizer):
    config = settings(*SMALL, *EVERYTHING, f"optimizer={optimizer}")
    crops = [32, 32, 48, 32, 48]
    ran, replayed = after_steps(config, GRAPH, crops)
    assert ran == GRAPH
    torch.testing.assert_close(replayed, after_steps(config, PLAIN, crops)[1], rtol=0, atol=0)


def test_a_capture_that_fails_falls_back_without_a_trace_and_frees_its_memory(capsys):
    wasted = 256 << 20

    def read_back(layer, inputs, logits):
        torch.empty(wasted, dtype=torch.uint8, device=logits.device)
        return logits + 0 * logits.sum().item()

    def prepare(learner):
        learner.model.head.register_forward_hook(read_back)

    # Its dropout needs the generator that the capture had taken over.
    config = settings(*SMALL, "average=0.9")
    expected = after_steps(config, PLAIN, [32] * 3, prepare)
    release_memory()
    before = torch.cuda.memory_reserved()
    ran, state = after_steps(config, GRAPH, [32] * 3, prepare)
    assert ran == PLAIN
    torch.testing.assert_close(state, expected[1], rtol=0, atol=0)
    (line,) = capsys.readouterr().err.splitlines()
    assert "capturing" in line
    release_memory()
    assert torch.cuda.memory_reserved() - before < wasted


def test_the_graphs_of_growing_crops_share_their_memory():
    config = settings(PLUGINS, "model=hungry", "model.training=16384", "batch_size=8")
    learner = learner_for(config, runtime=choose_runtime("cuda", "fp32"))
    release_memory()
    before = torch.cuda.memory_reserved()
    stepper = ready_stepper(learner, GRAPH, [48, 56, 64])
    release_memory()
    largest = 8 * 64 * 64 * 16384
    assert largest <= torch.cuda.memory_reserved() - before < 1.4 * largest
    assert stepper.execution == GRAPH
