"""A run folder, a checkpoint, an export, another trainer's file or `pretrained:NAME` -> weights."""

import json
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.config.setting import from_dict
from trainer.data.builtin.imagenet import WNIDS
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.adapters import torchvision_models
from trainer.models.build import last_layer, meta_model
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights import checkpoint
from trainer.weights.bundle import Weights
from trainer.weights.pretrained import INCEPTION_V3, pretrained, usual_preprocessing

EXPORT_FORMAT = 1
MEAN_IMAGE = "preprocessing.mean_image"
_WRAPPERS = {"module", "_orig_mod"}


def read_weights(reference: str, model: ModelConfig | None = None) -> Weights:
    """`model` is used only for a file that does not say which network it holds."""
    if reference.startswith("pretrained:"):
        return pretrained(reference.removeprefix("pretrained:"))
    path = weights_file(reference)
    if path.suffix == ".safetensors":
        return _from_safetensors(path, model)
    contents = checkpoint.read_file(path)
    if not checkpoint.is_ours(contents):
        return _from_elsewhere(path, contents, model)
    ours = checkpoint.checked(contents, path)
    return Weights(
        from_dict(ModelConfig, ours["config"]["model"]),
        _unwrapped(ours["model"]),
        ours["classes"],
        Preprocessing(**ours["preprocessing"]),
        ours.get("held_out", []),
        ours.get("data_record", {}),
    )


def weights_file(reference: str) -> Path:
    path = Path(reference).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist; give a run folder, a file or pretrained:NAME")
    if not path.is_dir():
        return path
    if (path / checkpoint.BEST).exists():
        return path / checkpoint.BEST
    if (path / checkpoint.LAST).exists():
        raise UserError(
            f"{path} has not finished an epoch; resume it, or name its {checkpoint.LAST}"
        )
    raise UserError(f"{path} is not a run folder: it has no {checkpoint.BEST}")


def _from_safetensors(path: Path, model: ModelConfig | None) -> Weights:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError:
        raise UserError(f"{path} is truncated, damaged or not a safetensors file") from None
    if "trainer_format" not in metadata:
        return _from_elsewhere(path, tensors, model)
    if int(metadata["trainer_format"]) > EXPORT_FORMAT:
        raise UserError(f"{path} was exported by a newer version; upgrade trainer")
    preprocessing = json.loads(metadata["preprocessing"]) | {
        "mean_image": tensors.pop(MEAN_IMAGE, None)
    }
    config = from_dict(ModelConfig, json.loads(metadata["model"]))
    return Weights(config, tensors, json.loads(metadata["classes"]), Preprocessing(**preprocessing))


def _from_elsewhere(path: Path, contents: Any, model: ModelConfig | None) -> Weights:
    """A bare state dict, or a checkpoint of pytorch/examples, torchvision's scripts or timm."""
    contents = contents if isinstance(contents, dict) else {}
    inner = (contents.get(key) for key in ("state_dict", "model", "model_state_dict"))
    tensors = next((each for each in inner if isinstance(each, dict)), contents)
    if not tensors or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise UserError(f"{path} holds no state dict")
    tensors, arguments = _unwrapped(tensors), contents.get("args")
    model = model or _recognised(
        path, tensors, contents.get("arch", getattr(arguments, "model", None))
    )
    head = tensors.get(last_layer(meta_model(model, 2, with_aux=False)) + ".weight")
    count = 1000 if head is None else len(head)  # `Weights.check` reports a missing head
    classes = WNIDS if count == 1000 else [str(number) for number in range(count)]
    preprocessing = usual_preprocessing(model)
    say(
        f"{path} names no classes or preprocessing; assuming "
        f"{'ImageNet' if count == 1000 else 'numbered'} classes, crop {preprocessing.crop} "
        f"and mean {preprocessing.mean}"
    )
    return Weights(model, tensors, classes, preprocessing)


def _recognised(path: Path, tensors: dict[str, Tensor], arch: object) -> ModelConfig:
    if "Mixed_7c.branch_pool.conv.weight" in tensors:
        return INCEPTION_V3
    if isinstance(arch, str) and arch.split(".")[0] in torchvision_models.architectures():
        return ModelConfig("torchvision", arch=arch.split(".")[0])
    raise UserError(
        f"{path} does not say which network it holds; add model=torchvision model.arch=NAME"
    )


def _unwrapped(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without what DataParallel, DDP and torch.compile put into the names."""
    return {
        ".".join(part for part in str(name).split(".") if part not in _WRAPPERS): value
        for name, value in tensors.items()
    }
