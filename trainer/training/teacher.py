"""Distillation's teacher: what other networks make of the student's own crops."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.data.builtin.imagenet import display_name
from trainer.data.classes import spelt_as
from trainer.data.transforms.raw_images import RawImages
from trainer.evaluation.classifier import Classifier
from trainer.models.output import as_output
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights


def class_numbers(teacher: Weights, classes: Sequence[str]) -> list[int]:
    """Where each of the student's classes is among the teacher's."""
    numbers = {name: number for number, name in enumerate(teacher.classes)}
    names = spelt_as(list(classes), teacher.classes)
    for name in names:
        if name not in numbers:
            raise UserError(
                f"the teacher has no class '{display_name(name)}'; "
                "fine-tune it on these classes first, or remove teacher="
            )
    return [numbers[name] for name in names]


class _Member:
    def __init__(self, weights: Weights, classes: Sequence[str], device: torch.device) -> None:
        preprocessing = weights.preprocessing
        self.model = Classifier.of(weights, device).model
        self.crop = preprocessing.crop
        self.mean = torch.tensor(preprocessing.mean, device=device)
        if preprocessing.mean_image is not None:  # a free crop has no place in a mean image
            self.mean += preprocessing.mean_image.mean((0, 1)).to(device)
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
        temperature: float,
        device: torch.device,
    ) -> None:
        self.members = [_Member(weights, classes, device) for weights in members]
        self.temperature = temperature

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """[N, H, W, 3] on the 0-255 scale -> probabilities of the student's classes."""
        logits = torch.stack([member.logits(pixels) for member in self.members])
        return (logits / self.temperature).softmax(2).mean(0)
