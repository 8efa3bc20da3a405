"""Everything a run needs, resolved and checked once, before any rank starts."""

import importlib.util
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainer.config.commands.train import TrainConfig
from trainer.config.model import smallest_crop
from trainer.data.dataset import find_root
from trainer.data.index import Index
from trainer.data.loading.loader import Loader
from trainer.data.loading.unreadable import scan_for_unreadable
from trainer.data.sampler import Sampler
from trainer.data.splits import Splits, open_splits
from trainer.data.transforms import statistics
from trainer.data.transforms.crops import square_side
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.build import check_crop
from trainer.parallel.launch import Launcher
from trainer.system.errors import UserError
from trainer.system.files import exclusive, refuse_inside
from trainer.system.hardware import choose_runtime
from trainer.training import run_folder
from trainer.training.finetune import inherited
from trainer.training.learner import has_aux_heads
from trainer.training.resume import check_same_run
from trainer.weights import checkpoint
from trainer.weights.sources import read_weights

# Trained weights need smaller steps than random ones.
FINE_TUNING_LR_SCALE = 0.5
# Compiling takes minutes, which a GPU repays after about this many images.
COMPILE_FROM_IMAGES = 5_000_000


@dataclass
class Job:
    config: TrainConfig
    splits: Splits
    # A checkpoint to resume; or, for a new run, the few entries of one that are known already.
    start: dict[str, Any]
    folder: Path = Path()
    fingerprint: str = ""
    hardware: str = ""

    @property
    def sampler(self) -> Sampler:
        config, crop = self.config, self.config.data.crop
        assert crop
        return Sampler(
            len(self.splits.train),
            config.batch_size,
            config.epochs,
            config.seed,
            config.augment,
            crop,
            smallest_crop(config.model),
        )


def checked_splits(config: TrainConfig, launcher: Launcher) -> Splits:
    runtime = choose_runtime(config.device, config.precision)
    if config.sync_batchnorm and runtime.device.type != "cuda":
        raise UserError("sync_batchnorm=true needs GPUs; remove it")
    pieces = launcher.ranks // launcher.towers * config.accumulate
    if config.batch_size < 2 * pieces:
        raise UserError(
            f"batch_size={config.batch_size} leaves fewer than 2 images for a forward pass; "
            f"use {2 * pieces} or more, or lower devices or accumulate"
        )
    splits = open_splits(config.data, config.folds, config.fold, config.seed)
    train = splits.train
    if train.storage == "parquet":
        raise UserError(
            "parquet files are too slow to shuffle; run `trainer pack` on them, and train on that"
        )
    if len(train.classes) < 2:
        raise UserError(f"{train.root} has one class, '{train.classes[0]}'; training needs two")
    if len(train) < config.batch_size:
        raise UserError(
            f"batch_size={config.batch_size} exceeds the {len(train)} training images; lower it"
        )
    if not len(splits.val):
        raise UserError(f"{train.root} has too few images to hold any out; add a val/ folder")
    return splits


def resolved(config: TrainConfig, crop: int, images: int, launcher: Launcher) -> TrainConfig:
    """With a value for each setting that was left to be worked out."""
    lr = config.optimizer.lr
    if lr is None:
        lr = config.recipe.lr * config.batch_size / config.recipe.batch_size
        lr *= FINE_TUNING_LR_SCALE if config.init else 1
    compiling = config.compile
    if compiling is None:
        able = launcher.kind == "cuda" and launcher.towers == 1
        able = able and bool(importlib.util.find_spec("triton") and shutil.which("cc"))
        compiling = able and images * config.epochs / launcher.ranks >= COMPILE_FROM_IMAGES
    return replace(
        config,
        data=replace(config.data, crop=crop),
        optimizer=replace(config.optimizer, lr=lr),
        compile=compiling,
    )


def fresh_start(config: TrainConfig, train: Index) -> dict[str, Any]:
    augment, crop, with_aux = config.augment, config.data.crop, has_aux_heads(config)
    if config.init:
        source = read_weights(config.init, config.model)
        weights = inherited(source, config.init, config.model, train.classes, with_aux)
        preprocessing = source.preprocessing.at_crop(crop)
        if preprocessing.mean_image is not None and (
            augment.crop != "square" or augment.start_scale < 1
        ):
            raise UserError(f"init={config.init} subtracts a mean image; add augment=alexnet")
    else:
        weights = {}
        preprocessing = Preprocessing.standard(
            crop or config.model.size, augment.normalize, augment.interpolation
        )
    check_crop(config.model, preprocessing.crop, with_aux)
    colour_axes, needs_mean = None, augment.normalize == "mean_image" and not config.init
    if needs_mean or augment.pca_noise:
        with Loader(config.data.workers) as loader:
            measured = statistics.measure(train, square_side(preprocessing.crop), loader)
        preprocessing = (
            replace(preprocessing, mean_image=measured.mean_image) if needs_mean else preprocessing
        )
        colour_axes = measured.colour_axes if augment.pca_noise else None
    return {"model": weights, "preprocessing": preprocessing.as_dict(), "colour_axes": colour_axes}


@contextmanager
def prepared(config: TrainConfig, launcher: Launcher) -> Iterator[Job]:
    """The job, for as long as its run folder is held."""
    mesh, splits = launcher.mesh, checked_splits(config, launcher)
    refuse_inside(Path(config.output or "runs"), find_root(config.data))
    fingerprint = splits.train.fingerprint() + splits.val.fingerprint()
    if len(set(mesh.gather(fingerprint))) > 1:
        raise UserError("the hosts see different data at data.root; give each the same copy")
    hardware = f"{launcher.ranks} x {choose_runtime(config.device, config.precision).describe()}"
    hardware += ", split" * (launcher.towers > 1)

    def job(folder: Path, start: dict[str, Any]) -> Job:
        settings = resolved(config, start["preprocessing"]["crop"], len(splits.train), launcher)
        settings.output = str(folder)
        return Job(settings, splits, start, folder, fingerprint, hardware)

    if not mesh.is_leader:  # only the leader's host needs the run folder
        folder, start = mesh.broadcast(None)
        yield job(Path(folder), start)
        return
    if config.output:
        run_folder.refuse_foreign(Path(config.output))
    is_new = not config.output or not Path(config.output, checkpoint.LAST).exists()
    start = fresh_start(config, splits.train) if is_new else None
    if config.data.scan:
        for index in (splits.train, splits.val):
            scan_for_unreadable(index, config.data)
    folder = Path(config.output) if config.output else run_folder.new_folder(config.model.name)
    with exclusive(folder):
        if start is None or (folder / checkpoint.LAST).exists():
            start = checkpoint.load(folder / checkpoint.LAST)
            inherited_crop = start["preprocessing"]["crop"] if config.init else config.model.size
            asked = resolved(
                config, config.data.crop or inherited_crop, len(splits.train), launcher
            )
            check_same_run(folder, start, asked, fingerprint, hardware)
            run_folder.publish(folder, start)
        mesh.broadcast((str(folder), start))
        yield job(folder, start)
