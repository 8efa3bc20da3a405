"""Learners and drawn batches, for the tests of one step."""

from dataclasses import replace

import numpy as np
import torch

from trainer.data.loading.feed import TrainingBatch
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.parallel.mesh import Mesh
from trainer.system.hardware import Runtime
from trainer.training import learner as learner_module
from trainer.training.defaults import with_rates
from trainer.training.learner import Learner
from trainer.training.plan import Plan
from trainer.training.trial import Trial

CPU = Runtime(torch.device("cpu"), "fp32")
# Every optional part of a step.
EVERYTHING = (
    *("accumulate=2", "clip_norm=1", "average=0.9", "balance=true", "loss.label_smoothing=0.1"),
    *("augment.photometric=0.3", "augment.pca_noise=0.1", "augment.flip=any", "augment.erase=0.5"),
    *("augment.mixup=0.2", "augment.cutmix=1", "augment.policy=trivial"),
)
OPTIMIZERS = ["sgd", "sgd_alexnet", "nesterov", "rmsprop", "adamw", "muon"]


def plan_for(config, classes=5):
    config = replace(config, data=replace(config.data, crop=config.data.crop or 64))
    config = with_rates(replace(config, batch_size=config.batch_size or 16), 1000, {})
    preprocessing = Preprocessing.standard(config.data.crop, "imagenet")
    colour_axes = torch.eye(3) if config.augment.pca_noise else None
    return Plan(
        config, list(map(str, range(classes))), range(1, classes + 1), preprocessing, colour_axes
    )


def learner_for(config, classes=5, mesh=None, dtype=torch.float32, runtime=CPU):
    place = learner_module.place
    learner_module.place = lambda model, device: place(model.to(dtype), device)
    try:
        learner = Learner(plan_for(config, classes), runtime, mesh or Mesh(), {})
    finally:
        learner_module.place = place
    colours = learner.augmenter.colours
    colours.mean, colours.std = colours.mean.to(dtype), colours.std.to(dtype)
    return learner


def inputs_for(learner, step=0, crop=32, images=None):
    images = images or learner.config.batch
    random = torch.Generator().manual_seed(step)
    pixels = torch.randint(256, (images, crop, crop, 3), dtype=torch.uint8, generator=random)
    tensors = pixels, (torch.arange(images) + step) % 4, torch.rand(images, 30, generator=random)
    on_device = (tensor.to(learner.runtime.device) for tensor in tensors)
    return learner.inputs(TrainingBatch(*on_device, {}, 0.0, np.arange(images)), step)


def trial_of(config, runtime, execution):
    plan = plan_for(config)
    passes = plan.config.accumulate
    return Trial(
        plan=plan,
        runtime=runtime,
        execution=execution,
        images=plan.config.batch,
        crops=[plan.config.data.crop],
        validation_images=4,
        passes=range(passes, passes + 1),
        share=1.0,
        has_replicas=False,
    )
