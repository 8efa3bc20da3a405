"""A run folder, a checkpoint, an export, another trainer's file or `pretrained:NAME` -> weights."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors

from trainer.config.model import ModelConfig
from trainer.config.setting import from_dict
from trainer.data.transforms.normalization import with_normalization
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.registry import MODELS
from trainer.system.errors import UserError
from trainer.weights import checkpoint
from trainer.weights.bundle import Weights
from trainer.weights.foreign import foreign_weights
from trainer.weights.metadata import FORMAT_KEY, exported_weights
from trainer.weights.pretrained import pretrained

# The weights in a folder that timm saved, or that came from huggingface.co.
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")


def read_weights(
    reference: str, model: ModelConfig | None = None, which: str = "averaged"
) -> Weights:
    """`model` describes weights from elsewhere, and `which` is the setting `weights`."""
    if is_onnx(reference):
        raise UserError(
            f"{reference} is an ONNX file, which can only be scored and predict",
            "give its run folder or a .safetensors export",
        )
    if reference.startswith("pretrained:"):
        weights = pretrained(reference.removeprefix("pretrained:"))
    elif (path := weights_file(reference)).suffix.lower() == ".safetensors":
        weights = _from_safetensors(path, model)
    else:
        weights = _from_torch(path, model, which)
    if weights.model.name not in MODELS.entries:
        raise UserError(
            f"{reference} needs the model '{weights.model.name}', which is not registered",
            "add plugins=FILE for the file that registers it, or import that file first",
        )
    if model is None or weights.own_file:
        return weights
    return replace(weights, preprocessing=with_normalization(weights.preprocessing, model))


def is_onnx(reference: str) -> bool:
    return Path(reference).suffix.lower() == ".onnx"


def weights_file(reference: str) -> Path:
    path = Path(reference).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist", "give a run folder, a file or pretrained:NAME")
    if not path.is_dir():
        return path
    for name in (checkpoint.BEST, *_HUB_FILES):
        if (path / name).exists():
            return path / name
    if (path / checkpoint.LAST).exists():
        raise UserError(
            f"{path} has no {checkpoint.BEST}, which the first validation writes",
            f"its latest weights are in {shlex.quote(str(path / checkpoint.LAST))}, so name that",
        )
    raise UserError(f"{path} is not a run folder: it has no {checkpoint.BEST}")


def _from_safetensors(path: Path, model: ModelConfig | None) -> Weights:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            metadata = file.metadata() or {}
    except safetensors.SafetensorError:
        raise UserError(f"{path} is truncated, damaged or not a safetensors file") from None
    if FORMAT_KEY in metadata:
        return exported_weights(path, tensors, metadata)
    return foreign_weights(path, tensors, model)


def _from_torch(path: Path, model: ModelConfig | None, which: str) -> Weights:
    contents: Any = checkpoint.read_file(path)
    if not checkpoint.is_ours(contents):
        return foreign_weights(path, contents, model, which)
    ours = checkpoint.parse(contents, path)
    tensors = ours.model
    if which == "live" and ours.config["average"]:
        if not (ours.training and ours.training.live_model):
            raise UserError(f"{path} has only the averaged weights", f"give {checkpoint.LAST}")
        tensors = ours.training.live_model
    return Weights(
        from_dict(ModelConfig, ours.config["model"]),
        tensors,
        ours.classes,
        Preprocessing.from_dict(ours.preprocessing),
        ours.held_out,
        ours.data_record,
        own_file=path,
    )
