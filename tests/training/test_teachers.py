"""What a student sees and learns of its teacher."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from tests.photos import write_classes
from tests.runs import (
    SMALL,
    metrics,
)
from trainer.training.teacher import Teacher
from trainer.weights.sources import read_weights


def test_a_student_learns_its_teachers_answers_by_class_name(trainer, photos):
    trainer(
        *SMALL,
        f"data.root={photos}",
        "epochs=10",
        "optimizer.lr=0.1",
        "data.crop=48",
        "output=teacher",
    )
    # Two of the teacher's classes, with every training label wrong.
    for name, other in (("green", "red"), ("red", "green")):
        shutil.copytree(photos / "train" / name, f"set/train/{other}")
        shutil.copytree(photos / "val" / name, f"set/val/{name}")
    command = *SMALL, "data.root=set", "epochs=10", "optimizer.lr=0.05", "teacher=[teacher,teacher]"
    trainer(*command, "loss.teacher_weight=1", "output=student")
    assert metrics("student")[-1]["val_top1"] == 100


def test_a_teacher_that_lacks_a_class_gets_a_head_for_all(trainer, backbone):
    write_classes(Path("set/train"), "xyz", 8, seed=2)
    write_classes(Path("set/val"), "xyz", 4, seed=3)
    words = "data.root=set", "epochs=10", "optimizer.lr=0.05", "loss.teacher_weight=1"
    trainer(*SMALL, *words, f"teacher={backbone}", "output=student")
    assert metrics("student")[-1]["val_top1"] == 100


def test_a_teacher_sees_the_same_colours_whatever_the_students_normalisation(trainer, command):
    trainer(*command)
    weights = read_weights("run")
    pixels = 255 * torch.rand(4, 32, 32, 3, generator=torch.Generator().manual_seed(0))
    mean_image = torch.tensor([120.0, 110, 90]).expand(37, 37, 3)

    def answers(student, seen):
        return Teacher([weights], weights.classes, student, 1, torch.device("cpu"))(seen)

    plain = weights.preprocessing
    with_mean_image = replace(plain, mean_image=mean_image)
    torch.testing.assert_close(
        answers(with_mean_image, pixels - mean_image[0, 0]), answers(plain, pixels)
    )
