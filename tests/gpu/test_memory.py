"""A run fits the card that it has, or says so before its first step."""

import json
from pathlib import Path

import pytest
import torch

import trainer as package
from tests.gpu.cards import ON_A_CARD, PLUGINS, cards, run_on, run_on_two_ranks
from tests.photos import write, write_classes
from tests.runs import load, metrics
from trainer.gpu.memory import limited_to, release_memory

MB = 1 << 20
SMALL_CARD = 400


def hungry(training=0, scoring=0):
    """A network that holds so many megabytes for each image of 16 pixels."""
    sizes = {"training": training, "scoring": scoring}
    return ["model=hungry", *(f"model.{key}={int(mb * MB) // 16**2}" for key, mb in sizes.items())]


@pytest.fixture
def command(photos):
    return [*ON_A_CARD, f"data.root={photos}", "output=run"]


@pytest.fixture(scope="module")
def large_set(tmp_path_factory):
    """Enough for a batch of 256, and for a whole batch of validation views."""
    root = tmp_path_factory.mktemp("large")
    for seed, split in enumerate(("train", "val")):
        write_classes(root / split, ["a", "b"], 128, seed)
    return root


def peak_megabytes():
    processes = map(json.loads, Path("log").read_text().splitlines())
    return max(peak for process in processes for peak in process["peak_mb"].values())


def test_scoring_sizes_its_own_passes_and_gives_the_same_answers(trainer, command, photos):
    trainer(*command, *hungry(scoring=64), "device=cpu", "epochs=1")
    words = "eval", PLUGINS, "checkpoint=run", f"data.root={photos}", "devices=1", "data.workers=0"
    model = package.load("run", device="cuda")
    expected = trainer(*words), model.features(photos / "val")
    release_memory()
    card = torch.device("cuda", 0)
    total = torch.cuda.get_device_properties(card).total_memory
    with limited_to((torch.cuda.memory_reserved() + 200 * MB) / total, card):
        scores, features = trainer(*words), model.features(photos / "val")
    assert scores == expected[0] | {"loss": pytest.approx(expected[0]["loss"])}
    torch.testing.assert_close(features, expected[1])


@pytest.mark.slow
def test_validation_fits_beside_the_graph(simulator, command):
    run_on(cards(memory_mb=SMALL_CARD), *command, *hungry(training=30, scoring=30))
    assert [line["val_images"] for line in metrics("run")] == [9, 9]


@pytest.mark.slow
def test_a_crop_that_will_grow_too_large_stops_the_run_before_its_first_step(simulator, command):
    # Crops of 48 pixels take 144 MB, and those of 96 take 576.
    command += [*hungry(training=2), "data.crop=96", "augment.start_scale=0.5"]
    errors = run_on(cards(memory_mb=SMALL_CARD), *command, "accumulate=1", status=1)
    assert "accumulate=2" in errors and "epoch 1" not in errors
    run_on(cards(memory_mb=SMALL_CARD), *command, "accumulate=2")


# Another program takes the card during the first epoch.
CROWDED = """
import os, torch
from trainer.evaluation.classifier import Inference

logits = Inference.logits


def without_room(inference, model, images):
    if os.path.exists("run/config.yaml") and os.environ.get("RANK", "1") == "1":
        raise torch.OutOfMemoryError("CUDA out of memory")
    return logits(inference, model, images)


Inference.logits = without_room
"""


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_running_out_of_memory_in_validation_keeps_the_epoch(command, large_set, ranks):
    def run(*words, status=0):
        if ranks == 2:
            return run_on_two_ranks(*words, status=status)
        return run_on(None, *words, "devices=1", status=status)

    # Two batches of validation views, so that each rank has one.
    command += [*hungry(), f"data.root={large_set}", "batch_size=64", "data.crop=256", "epochs=1"]
    plugins = f"plugins=[{PLUGINS.removeprefix('plugins=')},{write(Path('crowded.py'), CROWDED)}]"
    assert "resume=run" in run(*command, plugins, status=1)
    assert (load("run")["step"], load("run")["epoch"]) == (4, 0)
    run(*command)
    assert [line["step"] for line in metrics("run")] == [4]


@pytest.mark.slow
def test_the_passes_are_the_fewest_that_fit_and_grow_on_a_smaller_card(
    simulator, command, large_set
):
    command += [
        *hungry(training=3),
        "model.batchnorm=true",
        f"data.root={large_set}",
        "batch_size=256",
    ]
    assert "BatchNorm sees 128 images" in run_on(cards(memory_mb=600), *command)
    run_on(cards(memory_mb=8000), "resume=run", PLUGINS, "epochs=3")
    assert load("run")["config"]["accumulate"] == 2
    run_on(cards(memory_mb=SMALL_CARD), "resume=run", PLUGINS, "epochs=4")
    last_change = json.loads(Path("run/changes.jsonl").read_text().splitlines()[-1])
    assert last_change["changed"]["accumulate"] == [2, 3]
    errors = run_on(cards(memory_mb=100), *command, "output=other", status=1)
    assert "passes of 32 images" in errors
    assert not Path("other").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "megabytes"),
    [("model=googlenet", 7600), ("model=timm model.arch=resnet50", 11700)],
)
def test_a_full_size_run_validates_and_saves_on_a_small_card(
    simulator, large_set, words, megabytes
):
    command = "batch_size=256", "epochs=1", f"data.root={large_set}", "data.workers=0", "output=run"
    run_on(cards(memory_mb=megabytes, dry=1, log="log"), *command, *words.split())
    assert metrics("run")[0]["val_images"] == 256
    assert peak_megabytes() <= 0.9 * megabytes
