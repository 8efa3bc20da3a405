"""A run's opening lines."""

from trainer.data.loading.source import BatchSource
from trainer.system.console import say
from trainer.training.defaults import SMALL_SET
from trainer.training.setup import PreparedRun
from trainer.training.stepper import Stepper

# A set is lopsided when its largest class has this many times the images of its smallest.
LOPSIDED = 5
_FROM_THE_WEIGHTS = ("model", "data.crop", "epochs")


def announce(run: PreparedRun, step: int, stepper: Stepper, source: BatchSource) -> None:
    config, train, sampler = run.config, run.splits.train, run.sampler
    model, optimizer = config.model.arch or config.model.name, config.optimizer
    passes = f" in {config.accumulate} passes" if config.accumulate > 1 else ""
    size = f"{sampler.crop} px"
    if (scoring_crop := run.plan.preprocessing.crop) != sampler.crop:
        size += f" (scored at {scoring_crop})"
    say(f"model: {model} at {size} on {run.hardware}, with {stepper.execution.describe()}")
    say(
        f"data: {len(train):,} + {len(run.splits.val):,} images in {len(train.classes):,} classes, "
        f"{source.description}"
    )
    rate = f"{optimizer.lr:.4g}"
    if optimizer.name == "muon":
        rate = f"{optimizer.muon_lr:.4g} for kernels and {rate} for the rest"
    if config.epochs:
        say(
            f"plan: {config.epochs} epochs of {sampler.steps_per_epoch:,} steps, batch "
            f"{config.batch}{passes}, {optimizer.name} at rate {rate} ({config.schedule.name})"
        )
    if (seen := stepper.learner.batchnorm_images) and seen < config.batch:
        say(f"BatchNorm sees {seen} images at a time")
    if not step:
        _give_hints(run)
    say(f"run folder: {run.folder}" + (f", resuming at step {step:,}" if step else ""))


def _give_hints(run: PreparedRun) -> None:
    config, counts = run.config, run.plan.images_per_class
    keys, job = config.request.keys, config.request.job
    # Someone who sweeps, follows a paper or changes a network's parts wants that very network.
    is_a_study = (job and job.in_sweep) or config.request.choices.get("recipe") == "paper"
    is_a_study = is_a_study or any(key.startswith("model.") for key in keys)
    if (
        sum(counts) < SMALL_SET
        and not (config.init or config.teacher or is_a_study)
        and config.data.name == "root"
    ):
        replaced = [f"{key}=" for key in keys if key in _FROM_THE_WEIGHTS]
        change = f"in place of {' and '.join(replaced)}" if replaced else "to the command"
        say(
            "hint: a set this small scores far higher from published weights; "
            f"add init=pretrained:dinov2 epochs=0 {change}"
        )
    if max(counts) >= LOPSIDED * min(counts) and not config.balance and config.best_by == "top1":
        say(
            f"hint: the classes have from {min(counts):,} to {max(counts):,} images; balance=true "
            "makes the rare ones count, and best_by=balanced chooses best.pt by their mean score"
        )
