"""The checkpoint file: tensors and plain values, saved atomically, read without running code."""

import argparse
import pickle
import warnings
import zipfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import as_dict, from_dict
from trainer.migrate.checkpoints import upgraded_checkpoint
from trainer.system.errors import UserError
from trainer.system.files import atomic_write

# It is also the format of the run's folder.
FORMAT = 3
BEST, LAST = "best.pt", "last.pt"
_REQUIRED = {"format", "model", "classes", "config", "preprocessing"}

Tensors = dict[str, Tensor]


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingState:
    """The keys that only last.pt has."""

    live_model: Tensors | None  # the weights that are trained, when `model` is their average
    optimizer: dict[str, dict[str, Any]]  # kind of buffer -> parameter name -> value
    rate: float  # the last step's learning rate
    scaler: dict[str, Any]
    progress: dict[str, Any]
    colour_axes: Tensor | None
    fingerprint: str
    hardware: str
    request: dict[str, Any]
    # A digest of the plugin behind each of the run's parts, by the part's kind.
    code: dict[str, str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Checkpoint:
    """Each field is a key of the file, and so is each field of `training`."""

    model: Tensors
    classes: list[str]
    config: dict[str, Any]
    preprocessing: dict[str, Any]
    held_out: list[str]
    data_record: dict[str, Any]
    epoch: int
    step: int
    training: TrainingState | None = None

    def for_inference(self) -> Self:
        return replace(self, training=None)

    def contents(self) -> dict[str, Any]:
        values = {"format": FORMAT, **vars(self)}
        training = values.pop("training")
        return values | vars(training) if training else values

    @classmethod
    def from_contents(cls, contents: dict[str, Any]) -> Self:
        def values_for(kind: Any) -> dict[str, Any]:
            names = (member.name for member in fields(kind) if member.name != "training")
            return {name: contents[name] for name in names}

        training = TrainingState(**values_for(TrainingState)) if "progress" in contents else None
        return cls(**values_for(cls), training=training)


def save(path: Path, checkpoint: Checkpoint) -> None:
    with atomic_write(path) as file:
        try:
            torch.save(checkpoint.contents(), file)
        except RuntimeError as error:
            # torch's writer hides a full disk behind an error of its own.
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def read_file(path: Path) -> Any:
    """Any file that `torch.save` wrote, if it holds only data. timm's keep their arguments too."""
    path.open("rb").close()  # a missing or forbidden file says so itself
    try:
        with (
            torch.serialization.safe_globals([argparse.Namespace]),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        if zipfile.is_zipfile(path):
            problem = "holds Python objects, which are never loaded"
        else:
            problem = "is not a checkpoint, or is in PyTorch's old format and cannot be read safely"
        raise UserError(f"{path} {problem}", "save its state_dict alone") from None
    except Exception:  # damage shows up as many types
        raise UserError(f"{path} is truncated, damaged or not a checkpoint") from None


def is_ours(contents: Any) -> bool:
    return isinstance(contents, dict) and isinstance(contents.get("format"), int)


def parse(contents: Any, path: Path) -> Checkpoint:
    """What `read_file` returned for `path`, checked and brought up to today's format."""
    if is_ours(contents) and contents["format"] > FORMAT:
        raise UserError(
            f"{path} has format {contents['format']}, and this version reads up to {FORMAT}",
            "upgrade trainer",
        )
    if not is_ours(contents) or not contents.keys() >= _REQUIRED or not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a checkpoint of this trainer")
    with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
        if archive.testzip():
            raise UserError(f"{path} is damaged: a checksum does not match")
    try:
        # A setting that is newer than the file takes its default, and a removed one is dropped.
        contents = upgraded_checkpoint(contents)
        settings = as_dict(from_dict(TrainConfig, contents["config"]))
        return Checkpoint.from_contents(contents | {"config": settings})
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not a whole checkpoint of this trainer ({error})") from None


def load(path: Path) -> Checkpoint:
    return parse(read_file(path), path)
