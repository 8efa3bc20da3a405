"""What another trainer's file, or the config.json beside it, says about its weights."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainer.system.console import say
from trainer.system.errors import UserError

TIMM_CONFIG = "config.json"
_NAME_KEYS = ("class_to_idx", "idx_to_class", "classes", "class_names", "label_names", "labels")
_PREPROCESSING_KEYS = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")


@dataclass(frozen=True)
class Origin:
    """A part is empty where the file is silent."""

    arch: str | None = None
    is_timm: bool = False
    # Keyword arguments of `timm.create_model`.
    options: dict[str, Any] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    # Under the keys of timm's `pretrained_cfg`.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    # Whether a training script began with published weights.
    began_pretrained: bool | None = None


def origin_of(path: Path, contents: Mapping[str, Any]) -> Origin:
    """A checkpoint that names its network speaks for itself; a folder may hold several."""
    origin = _from_checkpoint(contents)
    beside = path.with_name(TIMM_CONFIG)
    config = _read_config(beside) if beside.is_file() else {}
    classes = _class_names(contents) or _class_names(config)
    if origin.arch is None and isinstance(config.get("architecture"), str):
        path, origin = beside, _from_timm_config(config)
        classes = classes or _class_names(config.get("pretrained_cfg", {}))
    origin = replace(origin, classes=classes)
    for key in ("input_size", "mean", "std"):
        values = origin.preprocessing.get(key, [1])
        if not _is_per_channel(values) or (key != "mean" and min(values) <= 0):
            raise UserError(f"{path} gives {key} as {values}, which no RGB image can have")
    return origin


def _is_per_channel(values: object) -> bool:
    if not isinstance(values, list | tuple) or len(values) not in (1, 3):
        return False
    return all(isinstance(value, int | float) for value in values)


def _from_checkpoint(contents: Mapping[str, Any]) -> Origin:
    """Those of pytorch/examples, of torchvision's reference script and of timm's."""
    saved = contents.get("args")
    saved = vars(saved) if isinstance(saved, argparse.Namespace) else saved
    # timm leaves at None, or empty, what it takes from the network's own metadata.
    args = {key: value for key, value in saved.items() if value} if isinstance(saved, dict) else {}
    names = (args.get("model"), contents.get("arch"))
    arch = next((name for name in names if isinstance(name, str)), None)
    if arch is None:
        return Origin()
    preprocessing = {key: args[key] for key in _PREPROCESSING_KEYS if key in args}
    if "img_size" in args:
        preprocessing.setdefault("input_size", [args["img_size"]])
    if "val_crop_size" in args and "val_resize_size" in args:
        preprocessing["input_size"] = [args["val_crop_size"]]
        preprocessing["resize"] = args["val_resize_size"]
    options = dict(args.get("model_kwargs", {}))
    if "gp" in args:
        options["global_pool"] = args["gp"]
    if "bn_eps" in args:
        options["bn_eps"] = args["bn_eps"]
    return Origin(
        arch=arch,
        is_timm="state_dict_ema" in contents or ("state_dict" in contents and "model" in args),
        options=options,
        preprocessing=preprocessing,
        began_pretrained=bool(args.get("weights") or args.get("pretrained")),
    )


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        say(f"ignoring {path}, which is not valid JSON: {error}")
        return {}
    return config if isinstance(config, dict) else {}


def _class_names(described: Mapping[str, Any]) -> list[str]:
    """In the order of the outputs, from a list or from a map in either direction."""
    for key in _NAME_KEYS:
        names = described.get(key)
        if isinstance(names, dict):
            if all(isinstance(number, int) for number in names.values()):
                names = {number: name for name, number in names.items()}
            by_number = {str(number): name for number, name in names.items()}
            in_order = (by_number.get(str(number)) for number in range(len(names)))
            names = [name for name in in_order if name is not None]
        if isinstance(names, list | tuple) and names:
            return [str(name) for name in names]
    return []


def _from_timm_config(config: Mapping[str, Any]) -> Origin:
    described = config.get("pretrained_cfg", config)  # older files are flat
    options = dict(config.get("model_args") or {})
    if "global_pool" in config:
        options["global_pool"] = config["global_pool"]
    return Origin(
        arch=config["architecture"],
        is_timm=True,
        options=options,
        preprocessing={key: described[key] for key in _PREPROCESSING_KEYS if described.get(key)},
    )
