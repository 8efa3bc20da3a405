"""Photos without labels join the training set under a teacher's soft labels."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from tests.photos import tinted, write, write_classes
from tests.runs import SMALL, assert_same_run, counted_images, load, metrics, stopped_at_pause
from trainer.config.optimization import LossConfig
from trainer.data.transforms.regions import plan_mixing
from trainer.data.transforms.targets import Targets
from trainer.models.output import Output
from trainer.system.errors import UserError
from trainer.training.loss import Objective

PLUGINS = SMALL[-2]


@pytest.fixture
def words(backbone):
    """24 labelled photos of classes that the teacher lacks, and 24 unlabelled ones."""
    write_classes(Path("set/train"), "xyz", 8, seed=2)
    write_classes(Path("set/val"), "xyz", 4, seed=3)
    for number in range(24):
        write(Path(f"more/{number % 2}/{number}.jpg"), tinted(number % 3, [9, number]))
    return [*SMALL, "data.root=set", f"teacher={backbone}", "data.unlabelled=more", "log=[]"]


def test_a_student_learns_what_only_the_unlabelled_photos_show(trainer, photos):
    # To the teacher, yellow is a kind of blue. The student's labelled photos never show it.
    shutil.copytree(photos, "set")
    shutil.copytree(photos, "wider")
    for number in range(8):
        write(Path(f"wider/train/blue/yellow{number}.jpg"), tinted(3, [1, number]))
        write(Path(f"more/{number}.jpg"), tinted(3, [2, number]))
        write(Path(f"set/val/blue/{number}.jpg"), tinted(3, [3, number]))
    common = *SMALL, "epochs=15", "optimizer.lr=0.05", "augment.min_area=0.8", "log=[]"
    trainer(*common, "data.root=wider", "output=teacher")
    trainer(*common, "data.root=set", "output=alone")
    trainer(*common, "data.root=set", "teacher=teacher", "data.unlabelled=more", "output=taught")
    assert metrics("alone")[-1]["val_top1"] < 60
    assert metrics("taught")[-1]["val_top1"] == 100


def test_duplicates_and_damaged_photos_are_left_out_and_none_is_scored(trainer, words):
    shutil.copy("set/val/x/0.jpg", "more/copy.jpg")
    Image.open("set/val/y/0.jpg").resize((84, 72)).save("more/resized.png")
    shutil.copy("set/train/x/0.jpg", "more/labelled.jpg")
    shutil.copy("more/0/0.jpg", "more/again.jpg")
    write(Path("more/bad.jpg"), b"not a photo")
    result = trainer(*words, "batch_size=2", "epochs=1", "output=run")
    assert (load("run")["step"], result["images"], result["copies"]) == (24, 12, 0)
    # The run knows that it has seen them.
    for number, name in enumerate("xyz"):
        shutil.copy(f"more/{number % 2}/{number}.jpg", f"set/val/{name}/seen.jpg")
    assert trainer("eval", "checkpoint=run", "data.root=set", "split=val", PLUGINS)["copies"] == 3


@pytest.mark.parametrize("more", [[], ["augment.mixup=1", "accumulate=2", "balance=true"]])
def test_it_resumes_exactly_even_without_its_cache(trainer, words, more, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    trainer(*words, *more, "output=straight")
    with stopped_at_pause(4), counted_images() as seen:
        trainer(*words, *more, "output=stopped")
    assert sum(seen) < 24  # the teacher does not label them again
    shutil.rmtree("cache")
    shutil.move("more", "moved")
    trainer("resume=stopped", "data.unlabelled=moved", PLUGINS)
    assert_same_run("straight", "stopped")
    Path("moved/0/0.jpg").unlink()
    with pytest.raises(UserError, match=r"data\.unlabelled"):
        trainer("resume=stopped", "epochs=3", PLUGINS)


@pytest.mark.parametrize("storage", ["pack", "zip"])
def test_photos_join_any_storage_on_two_ranks(trainer, words, storage):
    if storage == "pack":
        trainer("pack", "data.root=set", "output=packed", "data.workers=0")
    root = "packed" if storage == "pack" else shutil.make_archive("set", "zip", "set")
    trainer(*words, f"data.root={root}", f"devices={1 + (storage == 'pack')}", "output=run")
    assert (load("run")["step"], metrics("run")[-1]["train_unreadable"]) == (12, 0)


def test_mistakes_are_named(trainer, words):
    shutil.copytree("more", "set/train/more")
    for mistake, named in (
        ("teacher=null", "teacher"),
        ("data.unlabelled=nowhere", "nowhere"),
        ("output=more/run", "inside"),
        ("data.unlabelled=set/train/more", r"data\.exclude"),
    ):
        with pytest.raises(UserError, match=named):
            trainer(*words, mistake)


def test_the_loss_is_hintons_and_an_unlabelled_photo_has_only_the_teachers_part():
    random = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(4, 3, generator=random), torch.tensor([0, 1, 2, 0])
    taught = torch.randn(4, 3, generator=random).softmax(1)
    soft = torch.cat([taught, torch.tensor([[0.0], [0], [1], [1]])], 1)
    objective = Objective(LossConfig(aux_weight=0, label_smoothing=0))
    got = objective(Output(logits, ()), Targets(labels, soft_labels=soft))[1]
    divergence = 4 * (taught * (taught.log() - (logits / 2).log_softmax(1))).sum(1)
    hard = F.cross_entropy(logits[:2], labels[:2], reduction="sum")
    assert got == pytest.approx(0.3 * hard + 0.7 * divergence[:2].sum() + divergence[2:].sum())


def test_soft_labels_are_mixed_as_the_labels_are():
    labels = torch.arange(4)
    targets = Targets(labels, soft_labels=torch.eye(4))
    _, mixed = plan_mixing(targets, 8, torch.tensor([[0.1], [0.2], [0.3], [0.4]]), None)
    torch.testing.assert_close(mixed.soft_labels, mixed.probabilities(4))
