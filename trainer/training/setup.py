"""Everything a run needs, worked out and checked once, before any rank starts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import as_dict, from_dict
from trainer.data.dataset import data_folders
from trainer.data.fitting.preprocessing import fit_preprocessing
from trainer.data.loading.unreadable import scan_for_unreadable
from trainer.data.record import DataRecord
from trainer.data.sampler import Sampler
from trainer.data.splits import Splits, open_splits
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.evaluation.provenance import record_of
from trainer.migrate.data import SavedData, resumable_record
from trainer.models.build import check_tensors, meta_model
from trainer.models.registry import smallest_crop, tower_count
from trainer.parallel.launch import Launcher
from trainer.system.errors import UserError
from trainer.system.files import exclusive, refuse_inside
from trainer.system.hardware import Runtime, choose_runtime, total_memory
from trainer.training import finetune, resume, run_folder
from trainer.training.crop_sizes import with_possible_crops
from trainer.training.defaults import resolved
from trainer.training.learner import Blueprint
from trainer.training.loggers import check_loggers
from trainer.training.state import Progress
from trainer.training.teacher import class_numbers, read_teacher
from trainer.weights import checkpoint
from trainer.weights.bundle import Weights
from trainer.weights.checkpoint import LAST, Checkpoint, Tensors


@dataclass(eq=False)
class Job:
    blueprint: Blueprint
    splits: Splits
    hardware: str
    # A new run has the tensors that it inherits, and a resumed one its checkpoint.
    initial: Tensors = field(default_factory=dict)
    saved: Checkpoint | None = None

    @property
    def config(self) -> TrainConfig:
        return self.blueprint.config

    @property
    def folder(self) -> Path:
        return Path(self.config.output or "")

    @property
    def sampler(self) -> Sampler:
        config, preprocessing = self.config, self.blueprint.preprocessing
        assert config.data.crop
        return Sampler(
            len(self.splits.train),
            config.batch,
            config.epochs,
            config.seed,
            config.augment,
            config.data.crop,
            smallest_crop(config.model),
            preprocessing.decoding,
            self.splits.train.labels if config.balance else None,
        )

    def progress(self) -> Progress:
        training = self.saved.training if self.saved else None
        return Progress.from_dict(training.progress) if training else Progress()


@dataclass(frozen=True, eq=False)
class _Start:
    """What the leader works out for a new run. Only its host needs the files of init=."""

    config: TrainConfig
    initial: Tensors
    preprocessing: Preprocessing
    colour_axes: Tensor | None
    data_record: dict[str, Any]

    def message(self) -> tuple[Any, ...]:
        settings = as_dict(self.config)
        return (
            settings,
            self.initial,
            self.preprocessing.as_dict(),
            self.colour_axes,
            self.data_record,
        )

    @classmethod
    def from_message(cls, message: tuple[Any, ...], own: TrainConfig) -> "_Start":
        settings, initial, preprocessing, colour_axes, data_record = message
        config = from_dict(TrainConfig, settings)
        # Each host may keep the data in a place of its own.
        config = replace(config, data=replace(own.data, crop=config.data.crop), given=own.given)
        preprocessing = Preprocessing.from_dict(preprocessing)
        return cls(config, initial, preprocessing, colour_axes, data_record)


@contextmanager
def prepared(config: TrainConfig, launcher: Launcher) -> Iterator[Job]:
    """The job, for as long as its run folder is held. Only the leader's host needs that folder."""
    mesh = launcher.mesh
    check_loggers(config.log)
    with ExitStack() as stack:
        saved = None
        if mesh.is_leader and config.output:
            run_folder.refuse_foreign(Path(config.output))
            if Path(config.output, LAST).exists():
                stack.enter_context(exclusive(Path(config.output)))
                saved = checkpoint.load(Path(config.output, LAST))
        contents = mesh.broadcast(saved.contents() if saved else None, "the leader's checkpoint")
        if contents:
            job = _resumed_job(config, Checkpoint.from_contents(contents), launcher)
        else:
            _refuse_inside_data(config)
            job = new_job(config, launcher)
        if config.data.scan and mesh.is_leader:
            for index in (job.splits.train, job.splits.val):
                scan_for_unreadable(index, job.config.data)
        if not contents and mesh.is_leader:
            job.config.output = config.output or str(run_folder.new_folder(job.config.model.name))
            stack.enter_context(exclusive(job.folder))
            if (job.folder / LAST).exists():
                raise UserError(f"another process has just begun a run in {job.folder}")
        job.config.output = mesh.broadcast(job.config.output, "the leader's preparation")
        yield job


def new_job(config: TrainConfig, launcher: Launcher) -> Job:
    mesh, runtime = launcher.mesh, _checked_runtime(config)
    splits = _checked_splits(config, launcher)
    teachers = _teachers(config, splits)
    start = _fresh_start(config, splits, teachers, launcher, runtime) if mesh.is_leader else None
    message = mesh.broadcast(start.message() if start else None, "the leader's preparation")
    start = start or _Start.from_message(message, config)
    _check_placement(start.config, splits, launcher)
    splits = replace(splits, data_record=DataRecord.from_json(start.data_record))
    blueprint = _blueprint(start.config, splits, start.preprocessing, start.colour_axes, teachers)
    return Job(blueprint, splits, _hardware(launcher, runtime), initial=start.initial)


def _resumed_job(asked: TrainConfig, saved: Checkpoint, launcher: Launcher) -> Job:
    hardware = _hardware(launcher, _checked_runtime(asked))
    config, changed = resume.continued(asked, saved, hardware)
    assert saved.training
    _refuse_inside_data(config)
    network = meta_model(config.model, len(saved.classes), config.has_aux_heads)
    check_tensors(
        network.state_dict(), saved.model, f"{LAST} does not fit today's {config.model.name}"
    )
    data = SavedData(
        saved.classes,
        saved.held_out,
        saved.training.fingerprint,
        saved.data_record,
        config.folds,
        config.fold,
        config.seed,
    )
    record = resumable_record(data, config.data, Path(config.output or ""))
    splits = _checked_splits(config, launcher, record)
    _check_placement(config, splits, launcher)
    config, changed = resume.with_decay_for_length(config, changed, len(splits.train))
    is_finished = Progress.from_dict(saved.training.progress).is_finished(config)
    teachers = [] if is_finished and not changed else _teachers(config, splits)
    for teacher in teachers:
        splits = splits.inheriting(record_of(teacher))
    folder = Path(config.output or "")
    if launcher.mesh.is_leader:
        run_folder.publish(folder, saved, after_a_stop=True)
    if changed:
        saved = resume.with_changes(saved, config, changed)
        if launcher.mesh.is_leader:  # at once, so that the run goes on under them after a kill
            run_folder.save(folder, saved)
            run_folder.write_config(folder, config)
    assert saved.training
    preprocessing = Preprocessing.from_dict(saved.preprocessing)
    blueprint = _blueprint(config, splits, preprocessing, saved.training.colour_axes, teachers)
    return Job(blueprint, splits, hardware, saved=saved)


def _fresh_start(
    config: TrainConfig,
    splits: Splits,
    teachers: list[Weights],
    launcher: Launcher,
    runtime: Runtime,
) -> _Start:
    asked, train, initial = config, splits.train, {}
    source = finetune.read_init(config) if config.init else None
    if source:
        config = finetune.for_fine_tuning(config, source)
        initial = finetune.inherited(
            source, str(config.init), config.model, train.classes, config.has_aux_heads
        )
        splits = splits.inheriting(record_of(source))
    for teacher in teachers:
        splits = splits.inheriting(record_of(teacher))
    crop = config.data.crop or (source.preprocessing.crop if source else config.model.size)
    config = with_possible_crops(config, crop)
    replicas = launcher.ranks // launcher.towers
    memory = total_memory(runtime.device)
    if runtime.device.type != "cuda" and not launcher.launched:  # the ranks to come will share it
        memory //= launcher.ranks
    config = resolved(config, crop, len(train), replicas, memory)
    _check_placement(config, splits, launcher)
    preprocessing, colour_axes = fit_preprocessing(
        config.augment,
        crop,
        train,
        config.data.workers,
        source.preprocessing if source else None,
        config.data.alpha,
    )
    if source:
        preprocessing = finetune.with_chosen_interpolation(config, preprocessing)
    else:
        preprocessing = finetune.starting_preprocessing(config, preprocessing)
    # Fine-tuning composes the command again, which knows nothing of a sweep's or a fold's folder.
    config = replace(config, output=asked.output, fold=asked.fold, given=asked.given)
    return _Start(config, initial, preprocessing, colour_axes, splits.record())


def _blueprint(
    config: TrainConfig,
    splits: Splits,
    preprocessing: Preprocessing,
    colour_axes: Tensor | None,
    teachers: list[Weights],
) -> Blueprint:
    classes = splits.train.classes
    counts = np.bincount(splits.train.labels, minlength=len(classes)).tolist()
    return Blueprint(config, classes, counts, preprocessing, colour_axes, teachers)


def _teachers(config: TrainConfig, splits: Splits) -> list[Weights]:
    teachers = [read_teacher(reference) for reference in config.teacher or ()]
    for reference, teacher in zip(config.teacher or (), teachers, strict=True):
        teacher.check(reference)
        class_numbers(teacher, splits.train.classes)
    return teachers


def _refuse_inside_data(config: TrainConfig) -> None:
    refuse_inside(Path(config.output or "runs"), data_folders(config.data))


def _hardware(launcher: Launcher, runtime: Runtime) -> str:
    hardware = f"{launcher.ranks} x {runtime.describe()}"
    return f"{hardware}, split" if launcher.towers > 1 else hardware


def _checked_runtime(config: TrainConfig) -> Runtime:
    runtime = choose_runtime(config.device, config.precision)
    if config.sync_batchnorm and runtime.device.type != "cuda":
        raise UserError("sync_batchnorm=true needs GPUs; remove it")
    return runtime


def _checked_splits(
    config: TrainConfig, launcher: Launcher, saved: DataRecord | None = None
) -> Splits:
    splits = open_splits(config.data, config.folds, config.fold, config.seed, saved)
    train = splits.train
    if train.storage == "parquet":
        raise UserError(
            "parquet files are too slow to shuffle; run `trainer pack` on them, and train on that"
        )
    if len(train.classes) < 2:
        raise UserError(f"{train.root} has one class, '{train.classes[0]}'; training needs two")
    if not len(splits.val):
        raise UserError(
            f"{train.root} has too few unrelated images to hold any out; "
            "add a val/ folder, or see data.group"
        )
    if len(set(launcher.mesh.gather(splits.fingerprint, "the other hosts' data"))) > 1:
        raise UserError("the hosts see different data at data.root; give each the same copy")
    return splits


def _check_placement(config: TrainConfig, splits: Splits, launcher: Launcher) -> None:
    if launcher.towers > tower_count(config.model):
        raise UserError(f"parallel=split is for AlexNet's two towers, not for {config.model.name}")
    passes = launcher.ranks // launcher.towers * config.accumulate
    if config.batch < 2 * passes:
        raise UserError(
            f"batch_size={config.batch} leaves fewer than 2 images for a forward pass; "
            f"use {2 * passes} or more, or lower devices or accumulate"
        )
    if len(splits.train) < config.batch:
        raise UserError(
            f"batch_size={config.batch} exceeds the {len(splits.train)} training images; lower it"
        )
