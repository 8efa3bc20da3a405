"""Whole runs on one card."""

from pathlib import Path

import pytest

from tests.gpu.cards import GRAPH, KERNELS, ON_A_CARD, PLAIN, assert_ran
from tests.photos import tinted, write, write_classes
from tests.runs import SMALL, assert_same_run, load, metrics, stopped_at_pause

DEMO = "data=demo", "data.crop=64", "batch_size=32", "device=cuda", "devices=1"
SMALL_MODEL = " ".join(SMALL[-2:])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "execution"), [("auto", KERNELS), ("fp16", PLAIN)])
def test_the_demo_trains_and_scores_the_same_on_a_cpu(
    ampere, trainer, capsys, precision, execution
):
    words = "model=tiny", "data.crop=32", "epochs=8", "optimizer.lr=0.1", f"precision={precision}"
    result = trainer(*ON_A_CARD, *DEMO, *words, "output=run")
    assert_ran(capsys.readouterr().err, execution)
    assert result["top1"] >= 90
    on_cpu = trainer("eval", ON_A_CARD[0], "checkpoint=run", "data=demo", "device=cpu")
    assert on_cpu["top1"] == pytest.approx(result["top1"], abs=0.5)


@pytest.mark.parametrize(
    ("words", "execution"),
    [
        ("model=tiny", KERNELS),
        slow("model=googlenet data.crop=32", KERNELS),
        slow(
            "model=alexnet model.towers=one data.crop=64 accumulate=2 clip_norm=1 average=0.99",
            KERNELS,
        ),
        slow(
            "model=tiny recipe=fast data.crop=96 augment.mixup=0.2 augment.policy=trivial", KERNELS
        ),
        slow("model=tiny fused=false optimizer=adamw", GRAPH),
        slow("model=torchvision model.arch=squeezenet1_1 data.crop=48 optimizer=rmsprop", GRAPH),
        slow(f"{SMALL_MODEL} compile=true", "PyTorch's layers, compiled in one CUDA graph"),
        slow("model=tiny cuda_graph=false", PLAIN),
    ],
)
def test_a_deterministic_run_resumes_exactly(ampere, trainer, photos, capsys, words, execution):
    command = *ON_A_CARD, f"data.root={photos}", "devices=1", "deterministic=true", *words.split()
    trainer(*command, "output=unbroken")
    with stopped_at_pause(2):
        trainer(*command, "output=run")
    trainer(*command, "output=run")
    assert_same_run("run", "unbroken")
    errors = capsys.readouterr().err
    assert_ran(errors, execution, runs=3)
    assert errors.count("checking") <= 1


@pytest.mark.slow
def test_a_frozen_backbone_trains_in_a_graph_from_a_pack_with_a_teacher(
    ampere, trainer, photos, capsys
):
    command = *ON_A_CARD, "devices=1", "epochs=6", "optimizer.lr=0.05"
    trainer(*command, "model=tiny", f"data.root={photos}", "output=first")
    trainer("pack", f"data.root={photos}", "output=pack")
    capsys.readouterr()
    words = "data.root=pack", "init=first", "teacher=first", "freeze=true"
    assert trainer(*command, *words, "output=second")["top1"] >= 80
    errors = capsys.readouterr().err
    assert_ran(errors, GRAPH)
    assert "decoded on the GPU" in errors
    before, after = load("first", "best.pt")["model"], load("second")["model"]
    changed = {name for name in after if not after[name].equal(before[name])}
    assert changed == {"fc.weight", "fc.bias"}


@pytest.mark.slow
def test_fp16_gets_no_kernels(ampere, trainer, photos, capsys):
    trainer(
        *ON_A_CARD,
        "model=tiny",
        f"data.root={photos}",
        "devices=1",
        "epochs=1",
        "precision=fp16",
        "fused=true",
    )
    assert_ran(capsys.readouterr().err, PLAIN)


def test_a_head_unlabelled_photos_and_an_audit_on_a_card(ampere, trainer, photos, capsys):
    command = *ON_A_CARD, "devices=1", "deterministic=true"
    trainer(*command, "model=tiny", f"data.root={photos}", "device=cpu", "output=first")
    write_classes(Path("set/train"), "wxyz", 8, seed=2)
    write_classes(Path("set/val"), "wxyz", 4, seed=3)
    write_classes(Path("more"), "wxyz", 2, seed=4)
    write(Path("set/train/w/wrong.jpg"), tinted(2, 0))
    words = *command, "data.root=set", "init=first", "teacher=first", "data.unlabelled=more"
    capsys.readouterr()
    trainer(*words, "augment.mixup=0.2", "output=unbroken")
    assert_ran(capsys.readouterr().err, GRAPH)
    assert [line["val_top1"] >= 90 for line in metrics("unbroken")] == [True] * 3
    with stopped_at_pause(4):
        trainer(*words, "augment.mixup=0.2", "output=run")
    trainer(*words, "augment.mixup=0.2", "output=run")
    assert_same_run("run", "unbroken")
    found = trainer("audit", *ON_A_CARD[:2], "checkpoint=first", "data.root=set", "data.workers=0")
    assert found["suspects"][0]["path"] == "set/train/w/wrong.jpg"
