"""A bare state dict, or a checkpoint of pytorch/examples, torchvision's scripts or timm."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.data.transforms.preprocessing import NORMALIZATIONS, Preprocessing
from trainer.models.adapters import timm_models, torchvision_models
from trainer.models.anatomy import class_axes
from trainer.models.build import meta_model
from trainer.models.registry import MODELS
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights
from trainer.weights.origin import Origin, origin_of
from trainer.weights.pretrained import INCEPTION_V3, usual_classes

# Averaged weights come first unless live ones are asked for: timm scores and loads them.
_AVERAGED_KEYS = ("state_dict_ema", "model_ema")
_LIVE_KEYS = ("state_dict", "model", "model_state_dict")
# What DataParallel, DDP and torch.compile put into the names.
_WRAPPERS = ("module", "_orig_mod")


class UnnamedNetwork(UserError):
    """The file does not say which network it holds."""


def foreign_weights(
    path: Path, contents: Any, model: ModelConfig | None, which: str = "averaged"
) -> Weights:
    contents = contents if isinstance(contents, dict) else {}
    tensors = _state_dict(path, contents, which)
    origin = origin_of(path, contents)
    if model is None:
        model = _recognised(path, tensors, origin)
    elif origin.arch and not _is_same_network(model, origin.arch):
        origin = Origin(classes=origin.classes)
    model = _as_trained(model, origin)
    tensors = _unwrapped(MODELS[model.name].renamed(model, tensors), model)
    count = _class_count(model, tensors)
    preprocessing = _preprocessing(path, model, origin)
    is_named = count > 0 and len(origin.classes) == count
    # ImageNet's classes go by their wnids everywhere, as two share their English name.
    is_imagenet = is_named and count == 1000 and origin.classes[0].startswith("tench")
    classes = origin.classes if is_named and not is_imagenet else usual_classes(count, model)
    is_unnamed = not is_named and classes[:1] == ["0"]
    if classes and not is_named:
        assumed = "data.names=FILE names them" if is_unnamed else "assuming ImageNet classes"
        say(f"{path} names no classes; {assumed}")
    if not origin.preprocessing and not model.mean:
        mean, std = (_on_unit_scale(values) for values in (preprocessing.mean, preprocessing.std))
        say(
            f"{path} names no preprocessing; assuming data.crop={preprocessing.crop} "
            f"model.mean={mean} model.std={std}"
        )
    return Weights(model, tensors, classes, preprocessing, is_unnamed=is_unnamed)


def _state_dict(path: Path, contents: Mapping[str, Any], which: str) -> dict[str, Tensor]:
    keys = _LIVE_KEYS + _AVERAGED_KEYS if which == "live" else _AVERAGED_KEYS + _LIVE_KEYS
    key = next((key for key in keys if isinstance(contents.get(key), dict)), None)
    found = contents[key] if key else contents
    if not found or not all(isinstance(value, Tensor) for value in found.values()):
        raise UserError(f"{path} holds no state dict")
    if key in _AVERAGED_KEYS:
        say(f"{path}: using the averaged weights, {key}; weights=live takes any others")
    # torch's AveragedModel keeps its counter among the weights.
    return {str(name): value for name, value in found.items() if name != "n_averaged"}


def _recognised(path: Path, tensors: Mapping[str, Tensor], origin: Origin) -> ModelConfig:
    if any(name.endswith("Mixed_7c.branch_pool.conv.weight") for name in tensors):
        return INCEPTION_V3
    if origin.arch:
        name = origin.arch.partition(".")[0]
        in_torchvision = name in torchvision_models.architectures()
        # Several of torchvision's networks have timm's layer names, and can stand in for it.
        if in_torchvision and not (origin.is_timm and timm_models.has_network(name)):
            return _at_own_size(ModelConfig("torchvision", arch=name))
        if origin.is_timm or timm_models.has_network(name):
            return _at_own_size(ModelConfig("timm", arch=origin.arch))
    raise UnnamedNetwork(
        f"{path} does not say which network it holds",
        "add model=torchvision or model=timm with model.arch=NAME, or model=NAME",
    )


def _at_own_size(model: ModelConfig) -> ModelConfig:
    return MODELS[model.name].completed(model, crop=None, size_is_given=False)


def _is_same_network(model: ModelConfig, arch: str) -> bool:
    ours, theirs = (
        name.partition(".")[0].replace("_", "") for name in (model.arch or model.name, arch)
    )
    return ours == theirs


def _as_trained(model: ModelConfig, origin: Origin) -> ModelConfig:
    if size := origin.preprocessing.get("input_size"):
        model = replace(model, size=size[-1])
    if model.name == "timm":
        # The size and the classes are passed on their own.
        kept = {k: v for k, v in origin.options.items() if k not in ("img_size", "num_classes")}
        model = replace(model, options=kept | model.options)
    return model


def _without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _unwrapped(tensors: Mapping[str, Tensor], model: ModelConfig) -> dict[str, Tensor]:
    """Under the network's own names, in which `module` may be an ordinary layer."""
    expected = meta_model(model, 2, with_aux=True).state_dict()
    own_names = {_without_wrappers(name): name for name in expected}

    def without_prefix(parts: int) -> dict[str, Tensor]:
        names = (name.split(".", parts)[-1] for name in tensors)
        bare = ((name, _without_wrappers(name)) for name in names)
        own = (name if name in expected else own_names.get(key, key) for name, key in bare)
        return dict(zip(own, tensors.values(), strict=True))

    # A network inside another module, as Lightning has it, has one prefix on all its names.
    levels = zip(*(name.split(".")[:-1] for name in tensors), strict=False)
    shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))
    readings = map(without_prefix, range(shared + 1))
    return max(readings, key=lambda reading: len(reading.keys() & expected.keys()))


def _class_count(model: ModelConfig, tensors: Mapping[str, Tensor]) -> int:
    """0 for a backbone without its head."""
    lengths = [
        tensors[name].shape[axis]
        for name, axis in class_axes(model).items()
        if name in tensors and axis < tensors[name].ndim
    ]
    return min(lengths, default=0)


def _preprocessing(path: Path, model: ModelConfig, origin: Origin) -> Preprocessing:
    usual = MODELS[model.name].preprocessing(model)
    if origin.is_timm and origin.arch and timm_models.has_network(origin.arch.partition(".")[0]):
        usual = MODELS["timm"].preprocessing(ModelConfig("timm", model.size, arch=origin.arch))
    elif model.name != "timm" and _is_trained_from_scratch(path, model, origin):
        mean, std = NORMALIZATIONS["imagenet"]
        usual = replace(usual, mean=mean, std=std)
    return timm_models.as_described(usual, origin.preprocessing)


def _is_trained_from_scratch(path: Path, model: ModelConfig, origin: Origin) -> bool:
    """torchvision's GoogLeNet and Inception-v3 take -1 to 1 only with their published weights."""
    if origin.began_pretrained is not None:
        return not origin.began_pretrained
    if model.arch != "googlenet":
        return False  # a bare file of Inception-v3 nearly always stems from Google's weights
    published = torchvision_models.published_weights("googlenet").url.rpartition("/")[2]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # The published file's name holds the start of its hash, by which a renamed copy is known.
    return published not in (path.name, f"googlenet-{digest[:8]}.pth")


def _on_unit_scale(values: list[float]) -> str:
    return "[" + ",".join(f"{value / 255:.4g}" for value in values) + "]"
