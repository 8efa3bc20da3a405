"""Runs on several cards."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest
import torch

from tests.gpu.cards import (
    GRAPH,
    KERNELS,
    ON_A_CARD,
    PLAIN,
    PLUGINS,
    assert_ran,
    cards,
    run_on,
    run_on_two_ranks,
    two_ranks,
)
from tests.photos import write
from tests.runs import SMALL, assert_same_run, metrics, settings, started, still_running, wait_until
from trainer.training.computation import graph_obstacle

# Each rank writes down its weights, and the setting that NCCL's group was made under.
WITNESS = """
import json, os, pathlib
import torch.distributed as dist
from trainer.training.loop import Loop

run, new_groups, found = Loop.train, dist.new_subgroups_by_enumeration, {}


def noting_groups(*arguments, **options):
    found["error_handling"] = os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING")
    return new_groups(*arguments, **options)


def noting_weights(loop):
    run(loop)
    found["weights"] = [each.tolist() for each in loop.learner.model.parameters()]
    pathlib.Path(f"rank-{loop.mesh.rank}.json").write_text(json.dumps(found))


Loop.train, dist.new_subgroups_by_enumeration = noting_weights, noting_groups
"""


@pytest.fixture
def command(photos):
    return [*ON_A_CARD, "model=tiny", f"data.root={photos}", "output=run"]


@pytest.fixture
def witness():
    return f"plugins=[{PLUGINS.removeprefix('plugins=')},{write(Path('witness.py'), WITNESS)}]"


def witnessed():
    first, second = (json.loads(Path(f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    return first


def is_training():
    return Path("run/last.pt").exists()


def test_two_ranks_train_alike_on_the_kernels_in_a_graph(ampere, command, witness):
    errors = run_on_two_ranks(*command, witness, "epochs=6", "optimizer.lr=0.05")
    assert_ran(errors, KERNELS)
    assert witnessed()["error_handling"] == "0"
    assert max(line["val_top1"] for line in metrics("run")) >= 80


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "execution"),
    [
        ("accumulate=2 recipe=fast data.crop=96", KERNELS),
        ("sync_batchnorm=true gradient_exchange=bf16", GRAPH),
        ("model=alexnet model.norm=batch data.crop=64 parallel=split optimizer.lr=0.001", PLAIN),
    ],
)
def test_two_ranks_learn_and_shut_down(ampere, command, words, execution):
    errors = run_on_two_ranks(*command, "epochs=4", "optimizer.lr=0.05", *words.split())
    assert_ran(errors, execution)
    assert max(line["val_top1"] for line in metrics("run")) >= 60


@pytest.mark.slow
def test_a_stopped_run_on_two_cards_resumes_exactly(ampere, command):
    command += ["epochs=8", "deterministic=true", "average=0.9", "save_minutes=0"]
    run_on_two_ranks(*command, "output=unbroken")
    with two_ranks(*command) as ranks:
        wait_until(is_training, ranks[0], seconds=600)
        ranks[1].terminate()
        assert [rank.wait(120) for rank in ranks] == [128 + signal.SIGTERM] * 2
    errors = run_on_two_ranks(*command)
    assert_ran(errors, KERNELS)
    assert "resuming at step" in errors
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_a_capture_that_fails_under_ddp_falls_back_on_both_ranks(ampere, command):
    errors = run_on_two_ranks(*command, *SMALL[-2:], "model.spare=true")
    assert errors.count("not using") == 1
    assert f", with {PLAIN}\n" in errors


@pytest.mark.slow
@pytest.mark.parametrize("start", [run_on, lambda env, *words: run_on_two_ranks(*words, env=env)])
def test_mixed_cards_take_what_both_can_do(simulator, command, witness, start):
    errors = start(cards(count=2, capability="86,75"), *command, witness, "optimizer=muon")
    assert_ran(errors, PLAIN)
    assert "sm_86 and simulated sm_75, fp16" in errors
    # Without a graph, NCCL watches for a lost rank itself.
    assert witnessed()["error_handling"] is None


@pytest.mark.slow
def test_a_precision_that_one_card_lacks_is_refused_at_once(simulator, command):
    errors = run_on(cards(count=2, capability="86,75"), *command, "precision=bf16", status=1)
    assert "sm_75 has no hardware" in errors


@pytest.mark.slow
def test_eight_cards_finish_a_dry_run(simulator, command):
    errors = run_on(cards(count=8, dry=1), *command, "batch_size=16")
    assert_ran(errors, KERNELS)
    assert errors.count("checking") == 1
    assert "8 x simulated" in errors
    assert len(metrics("run")) == 2


@pytest.mark.slow
def test_a_killed_rank_ends_the_others_with_its_cause(simulator, command):
    with started(*command, "epochs=10000", env=cards(count=2)) as process:
        wait_until(is_training, process, seconds=600)
        ranks = psutil.Process(process.pid).children()
        os.kill(ranks[1].pid, signal.SIGKILL)
        errors = process.communicate(timeout=60)[1]
        assert still_running(ranks) == []
    assert errors.endswith("rank 1 was killed by SIGKILL, as happens when memory runs out\n")


@pytest.mark.slow
def test_a_rank_whose_card_waits_for_a_lost_one_still_ends(ampere, command):
    """No launcher is there to kill it, and its next exchange never finishes."""
    dying = """
import os
from trainer.training.stepper import Stepper

step = Stepper.__call__


def die_at_step_4(stepper, inputs, number, factor):
    if os.environ["RANK"] == "1" and number == 4:
        os._exit(9)
    return step(stepper, inputs, number, factor)


Stepper.__call__ = die_at_step_4
"""
    plugins = f"plugins=[{PLUGINS.removeprefix('plugins=')},{write(Path('dying.py'), dying)}]"
    with two_ranks(*command, plugins) as ranks:
        assert ranks[1].wait(600) == 9
        errors = ranks[0].communicate(timeout=60)[1]
    assert ranks[0].returncode == 1
    assert "error: lost contact with another rank" in errors


def test_rocm_gets_no_graph_under_ddp(simulator, monkeypatch):
    card = torch.device("cuda", 0)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert graph_obstacle(settings(), "bf16", 1, card) is None
    assert "ROCm" in graph_obstacle(settings(), "bf16", 2, card)
