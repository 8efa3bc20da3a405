"""Distillation's teacher: what other networks make of the student's own crops."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.data.builtin.imagenet import display_name
from trainer.data.classes import spelt_as
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.raw_images import RawImages
from trainer.evaluation.classifier import Classifier
from trainer.models.output import as_output
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights
from trainer.weights.foreign import UnnamedNetwork
from trainer.weights.sources import read_weights


def read_teacher(reference: str) -> Weights:
    try:
        teacher = read_weights(reference).at_crop()
    except UnnamedNetwork:  # its own advice, model=, would name the student
        raise UserError(
            f"teacher={reference} does not say which network it holds",
            "give it as the checkpoint= of `trainer export` with model=, and use that export",
        ) from None
    if teacher.classes:
        teacher.check(reference)
    return teacher


def missing_classes(teacher: Weights, classes: Sequence[str]) -> list[str]:
    # Mere numbers may be in another order than the student's classes of the same names.
    known = set(() if teacher.is_unnamed else teacher.classes)
    return [
        display_name(name) for name in spelt_as(list(classes), teacher.classes) if name not in known
    ]


def class_numbers(teacher: Weights, classes: Sequence[str]) -> list[int]:
    """Where each of the student's classes is among the teacher's."""
    numbers = {name: number for number, name in enumerate(teacher.classes)}
    return [numbers[name] for name in spelt_as(list(classes), teacher.classes)]


class _Member:
    def __init__(
        self, weights: Weights, classes: Sequence[str], student: Preprocessing, device: torch.device
    ) -> None:
        preprocessing = weights.preprocessing
        self.model = Classifier.of(weights, device).model
        self.crop = preprocessing.crop
        mean = torch.tensor(preprocessing.mean) + preprocessing.mean_image_colour()
        # The student's mean image has already been taken from its crops.
        self.mean = (mean - student.mean_image_colour()).to(device)
        self.std = torch.tensor(preprocessing.std, device=device)
        self.numbers = torch.tensor(class_numbers(weights, classes), device=device)

    def logits(self, pixels: Tensor) -> Tensor:
        images = RawImages(pixels, self.mean, self.std).normalized()
        if (side := images.shape[2]) != self.crop:
            images = F.interpolate(images, self.crop, mode="bilinear", antialias=side > self.crop)
        return as_output(self.model(images)).logits.index_select(1, self.numbers).float()


class Teacher:
    def __init__(
        self,
        members: Sequence[Weights],
        classes: Sequence[str],
        student: Preprocessing,
        temperature: float,
        device: torch.device,
    ) -> None:
        self.members = [_Member(weights, classes, student, device) for weights in members]
        self.temperature = temperature

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """[N, H, W, 3] on the 0-255 scale -> probabilities of the student's classes."""
        logits = torch.stack([member.logits(pixels) for member in self.members])
        return (logits / self.temperature).softmax(2).mean(0)
