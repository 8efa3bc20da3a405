"""Everything a run needs, worked out and checked once, before any rank starts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import Request, as_dict, from_dict
from trainer.data.dataset import data_folders
from trainer.data.loading.unreadable import scan_for_unreadable
from trainer.data.record import DataRecord
from trainer.data.sampler import Sampler
from trainer.data.splits import Splits, open_splits
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.evaluation.provenance import record_of
from trainer.gpu.execution import PLAIN
from trainer.migrate.data import SavedData, resumable_record
from trainer.models.build import check_tensors, meta_model
from trainer.parallel.launch import Launcher, host_mesh
from trainer.parallel.mesh import Mesh
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import exclusive, refuse_inside
from trainer.system.hardware import common_precision
from trainer.training import finetune, frozen, placement, resume, run_folder
from trainer.training.computation import Computation, choose_computation
from trainer.training.loggers import check_loggers
from trainer.training.plan import Plan, make_plan, with_sizes
from trainer.training.state import Progress
from trainer.weights import checkpoint
from trainer.weights.bundle import Weights
from trainer.weights.checkpoint import LAST, Checkpoint, Tensors


@dataclass(eq=False)
class PreparedRun:
    plan: Plan
    splits: Splits
    hardware: str
    # None for a run that has finished.
    computation: Computation | None
    # A new run has the tensors that it inherits, and a resumed one its checkpoint.
    initial: Tensors = field(default_factory=dict)
    saved: Checkpoint | None = None
    start: Progress = field(default_factory=Progress)

    @property
    def config(self) -> TrainConfig:
        return self.plan.config

    @property
    def folder(self) -> Path:
        return Path(self.config.output or "")

    @property
    def sampler(self) -> Sampler:
        return self.plan.sampler(self.splits.train)

    def progress(self) -> Progress:
        training = self.saved.training if self.saved else None
        return Progress.from_state_dict(training.progress) if training else self.start


@contextmanager
def prepared(asked: TrainConfig) -> Iterator[tuple[PreparedRun, Launcher]]:
    """The run, for as long as its folder is held. Only the leader's host needs that folder."""
    mesh = host_mesh()
    check_loggers(asked.log)
    asked = _with_folder(asked)
    with ExitStack() as stack:
        saved = None
        if mesh.is_leader and _has_checkpoint(asked):
            stack.enter_context(exclusive(Path(asked.output or "")))
            saved = checkpoint.load(Path(asked.output or "", LAST))
        contents = mesh.broadcast(saved.contents() if saved else None, "the leader's checkpoint")
        if contents:
            yield _resumed_run(asked, Checkpoint.from_contents(contents))
            return
        _refuse_inside_data(asked)
        run, launcher = new_run(asked)
        output = asked.output
        if mesh.is_leader:
            output = output or str(run_folder.new_folder(run.config.model.name))
            stack.enter_context(exclusive(Path(output)))
            if Path(output, LAST).exists():
                raise UserError(f"another process has just begun a run in {output}")
        output = mesh.broadcast(output, "the leader's preparation")
        run.plan = replace(run.plan, config=replace(run.config, output=output))
        yield run, launcher


def whole_request(asked: TrainConfig) -> TrainConfig:
    """The request with what `init=` or `resume=` adds to it."""
    asked = _with_folder(asked)
    if not (asked.resume and _has_checkpoint(asked)):
        return finetune.with_source(asked)[0]
    saved = checkpoint.load(Path(asked.output or "", LAST))
    return resume.merged(asked, resume.stored_settings(saved, asked.output))


def new_run(asked: TrainConfig, fits_head: bool = True) -> tuple[PreparedRun, Launcher]:
    """The leader makes the plan, so only its host needs the files of `init=`."""
    mesh = host_mesh()
    config, source = finetune.with_source(asked) if mesh.is_leader else (asked, None)
    launcher = placement.launcher_for(config)
    splits = _checked_splits(config, mesh)
    own = _start(config, source, splits, launcher) if mesh.is_leader else None
    start = mesh.broadcast(own, "the leader's preparation")
    planned = from_dict(TrainConfig, start["config"])
    request = Request(**start["request"], job=asked.request.job)
    # Each host may keep the data in a place of its own.
    config = replace(planned, request=request, data=replace(asked.data, crop=planned.crop))
    splits = replace(splits, data_record=DataRecord.from_json(start["data_record"]))
    preprocessing = Preprocessing.from_dict(start["preprocessing"])
    plan = Plan.for_images(config, splits.train, preprocessing, start["colour_axes"])
    run = _ready(plan, splits, launcher)
    initial, progress = start["model"], Progress()
    if fits_head:
        initial, progress = frozen.with_head(plan, splits.train, initial, mesh)
    return replace(run, initial=initial, start=progress), launcher


def _start(
    config: TrainConfig,
    source: Weights | None,
    splits: Splits,
    launcher: Launcher,
) -> dict[str, Any]:
    """What a new run begins with, as plain values under the keys of a checkpoint."""
    initial = {}
    if source:
        model, classes = with_sizes(config, source).model, splits.train.classes
        initial = finetune.inherited(source, str(config.init), model, classes, config.has_aux_heads)
        splits = splits.inheriting(record_of(source))
    plan = make_plan(config, splits.train, source, placement.hardware_of(launcher))
    return {
        "config": as_dict(plan.config),
        "request": plan.config.request.state_dict(),
        "preprocessing": plan.preprocessing.as_dict(),
        "colour_axes": plan.colour_axes,
        "model": initial,
        "data_record": splits.record(),
    }


def _resumed_run(asked: TrainConfig, saved: Checkpoint) -> tuple[PreparedRun, Launcher]:
    stored = resume.stored_settings(saved, asked.output)
    assert saved.training
    config = resume.merged(asked, stored)
    launcher, folder = placement.launcher_for(config), Path(asked.output or "")
    hardware = placement.describe_hardware(config, launcher)
    resume.refuse_another_experiment(config, asked, saved)
    _refuse_inside_data(config)
    network = meta_model(config.model, len(saved.classes), config.has_aux_heads)
    where = f"{LAST} does not fit today's {config.model.name}"
    check_tensors(network.state_dict(), saved.model, where)
    data = SavedData(
        saved.classes,
        saved.held_out,
        saved.training.fingerprint,
        saved.data_record,
        config.folds,
        config.fold,
        config.seed,
    )
    record = resumable_record(data, config.data, folder)
    splits = _checked_splits(config, launcher.mesh, record)
    config = resume.with_new_rates(config, stored, len(splits.train), saved.model)
    changes = resume.allowed_changes(config, asked, saved, hardware)
    preprocessing = Preprocessing.from_dict(saved.preprocessing)
    plan = Plan.for_images(config, splits.train, preprocessing, saved.training.colour_axes)
    going_on = resume.with_changes(saved, config, changes) if changes else saved
    run = PreparedRun(plan, splits, hardware, None, saved=going_on)
    if not run.progress().is_finished(config):
        run = _ready(plan, splits, launcher)
        if run.splits.data_record.unlabelled != record.unlabelled:
            raise UserError(
                "the photos of data.unlabelled are not those that the run began with",
                "restore them to resume, or change output=",
            )
        if run.config.accumulate != config.accumulate:
            say(f"continuing with accumulate={run.config.accumulate}, which suits this hardware")
            changes |= {"accumulate": [stored.accumulate, run.config.accumulate]}
            going_on = resume.with_changes(saved, run.config, changes)
    if launcher.mesh.is_leader:
        run_folder.publish(folder, saved, after_a_stop=True)
        going_on = run_folder.with_weights_at_hand(folder, going_on)
        if going_on is not saved:  # at once, so that the run goes on under them after a kill
            run_folder.save(folder, going_on)
            run_folder.write_config(folder, run.config)
    return replace(run, saved=going_on), launcher


def _ready(plan: Plan, splits: Splits, launcher: Launcher) -> PreparedRun:
    """Adds the teachers, and decides how the plan is computed, which settles its passes."""
    plan, splits = frozen.with_teachers(plan, splits, launcher.mesh)
    config = plan.config
    hardware = placement.describe_hardware(config, launcher)
    placement.check_placement(config, len(splits.train), launcher)
    if config.data.scan and launcher.mesh.is_leader:
        for index in (splits.train, splits.val):
            scan_for_unreadable(index, config.data)
    if config.epochs:
        computation = choose_computation(plan, splits, launcher)
    else:  # with no step to make, there is none to check
        precision = common_precision(launcher.devices, config.precision)
        computation = Computation(precision, PLAIN, config.accumulate, None, "cpu", False)
    plan = replace(plan, config=replace(config, accumulate=computation.passes))
    return PreparedRun(plan, splits, hardware, computation)


def _with_folder(config: TrainConfig) -> TrainConfig:
    """resume= names the run's folder, as output= does for the same command."""
    if not config.resume:
        return config
    folder = Path(config.resume)
    folder = folder.parent if folder.name == LAST else folder
    if config.output and Path(config.output).resolve() != folder.resolve():
        raise UserError("resume= continues a run in its own folder", "remove output=")
    return replace(config, output=str(folder))


def _has_checkpoint(config: TrainConfig) -> bool:
    """Refuses a folder that can be neither continued nor started in."""
    if not config.output:
        return False
    has_one = Path(config.output, LAST).exists()
    if config.resume and not has_one:
        raise UserError(f"resume={config.resume} has no {LAST}", "give a run's folder")
    run_folder.refuse_foreign(Path(config.output))
    return has_one


def _refuse_inside_data(config: TrainConfig) -> None:
    photos = [Path(config.data.unlabelled)] if config.data.unlabelled else []
    refuse_inside(Path(config.output or "runs"), [*data_folders(config.data), *photos])


def _checked_splits(config: TrainConfig, mesh: Mesh, saved: DataRecord | None = None) -> Splits:
    splits = open_splits(config.data, config.folds, config.fold, config.seed, saved)
    train = splits.train
    if train.storage == "parquet":
        raise UserError(
            "parquet files are too slow to shuffle", "run `trainer pack` on them, and train on that"
        )
    if len(train.classes) < 2:
        raise UserError(f"{train.root} has one class, '{train.classes[0]}'", "training needs two")
    if not len(splits.val):
        raise UserError(
            f"{train.root} has too few unrelated images to hold any out",
            "add a val/ folder, or see data.group",
        )
    if len(set(mesh.all_gather(splits.fingerprint, "the other hosts' data"))) > 1:
        raise UserError("the hosts see different data at data.root", "give each the same copy")
    return splits
