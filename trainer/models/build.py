"""Settings -> a network."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config.checks import check_values
from trainer.config.groups import option_values
from trainer.config.model import ModelConfig
from trainer.models.network import layer_by_layer
from trainer.models.output import as_output
from trainer.models.randomness import skip_init
from trainer.models.registry import MODELS
from trainer.system.errors import UserError
from trainer.system.generators import own_random_state


def build_model(config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
    """The network with starting weights, which are drawn from torch's global generator."""
    return MODELS[config.name].build(config, classes, with_aux)


def create_model(
    name: str, classes: int = 1000, *, aux_heads: bool = False, **settings: Any
) -> nn.Module:
    """A new network as a plain module, in which every layer runs by itself.

    `settings` are the `model.*` settings, or the keyword arguments of a registered model or of
    timm's. With `aux_heads`, GoogLeNet and Inception-v3 also return those logits in training.
    """
    if classes < 1:
        raise UserError(f"classes={classes} must be 1 or more")
    return layer_by_layer(build_model(model_config(name, **settings), classes, aux_heads))


def model_config(name: str, **settings: Any) -> ModelConfig:
    """The defaults of conf/model/NAME.yaml, with `settings` on top."""
    entry = MODELS[name]
    values = option_values("model", name)
    if values["size"] == "auto":
        del values["size"]
    options = dict(MODELS.options[name]) | settings.pop("options", {})
    known = {member.name for member in fields(ModelConfig)} - {"name"}
    for key, value in settings.items():
        if key in known and key not in options:
            values[key] = value
        elif "options" in entry.settings:
            options[key] = value
        else:
            raise UserError(f"model={name} has no setting '{key}'")
    config = ModelConfig(**values | {"options": options})
    check_values(config)
    return entry.completed(config, crop=None, size_is_given="size" in settings)


def _unfilled(config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
    """A network whose parameters may hold anything."""
    skipping = skip_init() if MODELS[config.name].can_skip_init else nullcontext()
    with own_random_state(), skipping:
        return build_model(config, classes, with_aux)


def meta_model(config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
    """The network for its shapes alone. It is on the meta device if it is known to run there."""
    if not MODELS[config.name].runs_on_meta:
        return _unfilled(config, classes, with_aux)
    with torch.device("meta"):
        return _unfilled(config, classes, with_aux).to("meta")


def restored(config: ModelConfig, classes: int, tensors: Mapping[str, Tensor]) -> nn.Module:
    """The network for inference, without auxiliary heads."""
    model = _unfilled(config, classes, with_aux=False)
    tensors = inference_tensors(config, tensors)
    check_tensors(
        model.state_dict(), tensors, f"the file does not fit {config.arch or config.name}"
    )
    load_tensors(model, tensors)
    return model.eval().requires_grad_(False)


def load_tensors(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Loads `tensors`, and leaves the others as they are.

    They go into the model's own state dict, whose `_metadata` some layers insist on.
    """
    state = model.state_dict()
    state.update(tensors)
    model.load_state_dict(state)


def check_tensors(expected: Mapping[str, Tensor], given: Mapping[str, Tensor], where: str) -> None:
    # Older files have no such counters, and nothing reads them.
    needed = [name for name in expected if not name.endswith("num_batches_tracked")]
    problems = {
        "lacks": [name for name in needed if name not in given],
        "has extra": [name for name in given if name not in expected],
        "has other shapes for": [
            f"{name} {list(given[name].shape)} (not {list(value.shape)})"
            for name, value in expected.items()
            if name in given and isinstance(value, Tensor) and given[name].shape != value.shape
        ],
    }
    parts = [f"{what} {_first_few(names)}" for what, names in problems.items() if names]
    if parts:
        raise UserError(f"{where}: it {'; '.join(parts)}", "check model= and its settings")


def _first_few(names: list[str]) -> str:
    listed = ", ".join(names[:3])
    return f"{listed} and {len(names) - 3} more" if len(names) > 3 else listed


def inference_tensors(config: ModelConfig, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without those of the auxiliary heads."""
    aux_heads = MODELS[config.name].aux_heads
    return {name: value for name, value in tensors.items() if name.split(".")[0] not in aux_heads}


def trial(config: ModelConfig, model: nn.Module, crop: int) -> Any:
    """What a `meta_model` returns for two blank images."""
    device = "meta" if MODELS[config.name].runs_on_meta else "cpu"
    with own_random_state(), torch.no_grad():
        return model(torch.zeros(2, 3, crop, crop, device=device))


def _takes(config: ModelConfig, with_aux: bool, crop: int) -> bool:
    at_size = replace(config, size=crop)
    try:
        trial(at_size, meta_model(at_size, 3, with_aux), crop)
    except (RuntimeError, AssertionError, ValueError, UserError):
        return False
    return True


def check_crop(config: ModelConfig, crop: int, with_aux: bool = False) -> None:
    entry = MODELS[config.name]
    name = config.arch or config.name
    entry.check_smallest_crop(config, crop)
    if entry.takes_any_crop:
        return
    model = meta_model(config, 3, with_aux)
    try:
        result = trial(config, model, crop)
    except (RuntimeError, AssertionError, ValueError) as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        sizes = [size for size in (config.size, entry.own_size(config)) if size != crop]
        for size in filter(partial(_takes, config, with_aux), sizes):
            cause = f"{name} cannot take data.crop={crop}: {reason}"
            raise UserError(cause, f"use data.crop={size}") from None
        raise UserError(f"{name} cannot take RGB images of {crop} pixels: {reason}") from None
    logits = as_output(result).logits if isinstance(result, Tensor | tuple | list) else result
    if not isinstance(logits, Tensor) or logits.shape != (2, 3):
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UserError(
            f"{name} must return logits of shape [images, classes]",
            f"for 2 images and 3 classes it returned {found}",
        )
