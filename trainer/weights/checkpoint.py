"""The checkpoint file: tensors and plain values, saved atomically, read without running code."""

import argparse
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from trainer.system.errors import UserError
from trainer.system.files import atomic_write

FORMAT = 1
BEST, LAST = "best.pt", "last.pt"
_REQUIRED = {"format", "model", "classes", "config", "preprocessing"}

Checkpoint = dict[str, Any]


def save(path: Path, checkpoint: Checkpoint) -> None:
    with atomic_write(path) as file:
        try:
            torch.save({"format": FORMAT} | checkpoint, file)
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
        raise UserError(f"{path} {problem}; save its state_dict alone") from None
    except Exception:  # damage shows up as many types
        raise UserError(f"{path} is truncated, damaged or not a checkpoint") from None


def is_ours(contents: Any) -> bool:
    return isinstance(contents, dict) and isinstance(contents.get("format"), int)


def checked(contents: Any, path: Path) -> Checkpoint:
    if is_ours(contents) and contents["format"] > FORMAT:
        raise UserError(
            f"{path} has format {contents['format']}, and this version reads up to {FORMAT}; "
            "upgrade trainer"
        )
    if not is_ours(contents) or not contents.keys() >= _REQUIRED or not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a checkpoint of this trainer")
    with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
        if archive.testzip():
            raise UserError(f"{path} is damaged: a checksum does not match")
    return contents


def load(path: Path) -> Checkpoint:
    return checked(read_file(path), path)
