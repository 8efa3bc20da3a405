"""What frozen networks give a run before its first step: a head, teachers and soft labels.

The leader runs them on its own device, and sends the results to the other ranks.
"""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from trainer.data.index import Index
from trainer.data.splits import Splits
from trainer.data.unlabelled import open_folder
from trainer.evaluation.features import Extractor
from trainer.evaluation.heads import NoLinearHead, fit_head
from trainer.evaluation.provenance import record_of
from trainer.evaluation.ridge import Head
from trainer.models.anatomy import class_axes
from trainer.parallel.mesh import Mesh
from trainer.system.console import say
from trainer.system.hardware import choose_runtime
from trainer.training import unlabelled
from trainer.training.plan import Plan
from trainer.training.state import EpochTotals, Progress
from trainer.training.teacher import class_numbers, missing_classes, read_teacher
from trainer.weights.bundle import Weights
from trainer.weights.checkpoint import Tensors


def with_head(plan: Plan, train: Index, initial: Tensors, mesh: Mesh) -> tuple[Tensors, Progress]:
    """The tensors of `init=`, with a fitted head if they lack one. That is scored as epoch 0."""
    config, began = plan.config, time.monotonic()
    head: Tensors = {}
    if config.init and mesh.is_leader and class_axes(config.model).keys() - initial.keys():
        extractor = _extractor(plan, Weights(config.model, initial, [], plan.preprocessing))
        try:
            head = fit_head(extractor, train, config.balance, config.has_aux_heads).tensors
        except NoLinearHead as error:
            if not config.epochs:
                raise
            say(f"{error}; it starts from random weights")
    head = mesh.broadcast(head, "the leader's head")
    torch.cuda.empty_cache()
    if config.epochs and not head:
        return initial, Progress()
    totals = EpochTotals(wall_seconds=time.monotonic() - began)
    return head | initial, Progress(first_epoch=0, epoch=totals)


def with_teachers(plan: Plan, splits: Splits, mesh: Mesh) -> tuple[Plan, Splits]:
    """Teachers run in every step; or, beside unlabelled photos, they label each image once."""
    config, train = plan.config, splits.train
    teachers = [read_teacher(reference) for reference in config.teacher or ()]
    for teacher in teachers:
        splits = splits.inheriting(record_of(teacher))
    photos = None
    if config.data.unlabelled:
        photos = open_folder(config.data.unlabelled)
        photos = unlabelled.new_photos(photos, splits, plan.preprocessing.decoding)
    ready = [_with_classes(teacher, plan, train, mesh) for teacher in teachers]
    if photos is None:
        return replace(plan, teachers=[weights for weights, _ in ready]), splits
    probabilities = None
    if mesh.is_leader:
        labellers = [partial(_logits, plan, *each) for each in ready]
        label = partial(unlabelled.soft_labels, labellers, temperature=config.loss.temperature)
        probabilities = torch.cat([label(train), label(photos)])
    probabilities = mesh.broadcast(probabilities, "the teacher's labels")
    splits, table = unlabelled.joined(splits, photos, probabilities)
    plan = Plan.for_images(config, splits.train, plan.preprocessing, plan.colour_axes)
    return replace(plan, soft_labels=table), splits


def _with_classes(
    teacher: Weights, plan: Plan, train: Index, mesh: Mesh
) -> tuple[Weights, Head | None]:
    """A teacher that lacks any of the student's classes gets a head for them all."""
    student = plan.preprocessing
    view = replace(teacher.preprocessing, **student.decoding._asdict())
    if not (missing := missing_classes(teacher, plan.classes)):
        return replace(teacher, preprocessing=view), None
    if teacher.classes:
        say(f"the teacher has no class '{missing[0]}', so it gets a new head")
    teacher = replace(teacher, preprocessing=replace(view, whole=student.whole))
    head, tensors = None, None
    if mesh.is_leader:
        head, tensors = fit_head(_extractor(plan, teacher), train, plan.config.balance)
    teacher = teacher.with_blank_head(plan.classes)
    tensors = mesh.broadcast(tensors, "the teacher's head")
    return replace(teacher, tensors=teacher.tensors | tensors), head


def _logits(plan: Plan, teacher: Weights, head: Head | None, index: Index) -> Tensor:
    extractor = _extractor(plan, teacher)
    vectors = extractor.features(index) if head else extractor.log_probabilities(index)
    numbers = class_numbers(teacher, plan.classes)
    return torch.cat([(head or torch.from_numpy)(part)[:, numbers] for part in vectors.chunks()])


def _extractor(plan: Plan, weights: Weights) -> Extractor:
    """In fp32, as validation is."""
    return Extractor(weights, choose_runtime(plan.config.device, "fp32"), plan.config.data)
