"""What a new run takes from `init=`: its network, an optimizer that suits it, and tensors."""

from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

from trainer.config.commands.train import TrainConfig
from trainer.config.compose import with_implied
from trainer.config.model import ModelConfig
from trainer.data.transforms.normalization import with_normalization
from trainer.models.anatomy import class_axes
from trainer.models.build import check_tensors, meta_model
from trainer.models.registry import MODELS
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights
from trainer.weights.foreign import UnnamedNetwork
from trainer.weights.sources import read_weights

Config = TypeVar("Config", bound=TrainConfig)

# Of an image, in a crop. Trained weights need less variety, and a small crop may miss the class.
SMALLEST_AREA = 0.5
# Weights made under other values of these would load, and compute something else.
_UNSEEN_IN_TENSORS = ("activation", "norm", "lrn_alpha", "pool", "pool_overlap")
# These belong to a run rather than to its weights, so they are not inherited.
_CHOSEN_BY_EACH_RUN = ("dropout", "conv", "init")
# A user who gives one of these has chosen SGD, or Muon, over what would suit the weights.
_SGD_KEYS = {"optimizer.nesterov", "optimizer.rate_in_momentum"}
_MUON_KEYS = {"optimizer.muon_lr", "optimizer.muon_decay"}


def with_source(config: Config) -> tuple[Config, Weights | None]:
    """The request with the defaults that the weights of `init=` imply, and those weights."""
    if not config.init:
        return config, None
    source = _read_init(config, config.init)
    asked = set(config.request.keys)
    model = config.model if "model" in asked else source.model
    keys = [] if "model" in asked else MODELS[model.name].settings
    described = {key: getattr(model, key) for key in keys if key not in _CHOSEN_BY_EACH_RUN}
    implied: dict[str, Any] = {
        "model": described
        | {"name": source.model.name, "size": "auto", "options": source.model.options},
        # Fine-tuning starts at the source's test crop, which would grow with each generation.
        "augment.test_scale": 1.0,
    }
    if "recipe" not in asked:
        implied["augment.min_area"] = SMALLEST_AREA
    has_own_lr = not config.is_auto("optimizer.lr") or "recipe.lr" in asked
    # A rate that the user gives is the recipe's optimizer's, but timm's networks know only AdamW.
    keeps_recipes = has_own_lr or config.request.choices.get("recipe") == "paper"
    keeps_recipes = keeps_recipes or (config.optimizer.name == "muon" and bool(asked & _MUON_KEYS))
    if (model.name == "timm" or not keeps_recipes) and not asked & _SGD_KEYS:
        implied["optimizer"] = "adamw"
    elif config.optimizer.name == "muon" and not asked & _MUON_KEYS:
        implied["optimizer"] = "nesterov"  # a recipe's Muon is for training from scratch
    return with_implied(config, implied), source


def _read_init(config: TrainConfig, reference: str) -> Weights:
    """The default model is assumed only for a file that names none."""
    try:
        named = config.model if "model" in config.request.keys else None
        source = read_weights(reference, named, config.weights)
    except UnnamedNetwork as unnamed:
        source = read_weights(reference, config.model, config.weights)
        if not meta_model(config.model, 2, False).state_dict().keys() <= source.tensors.keys():
            raise unnamed from None
    return replace(source, preprocessing=with_normalization(source.preprocessing, config.model))


def inherited(
    source: Weights, reference: str, model: ModelConfig, classes: list[str], with_aux: bool
) -> dict[str, Tensor]:
    """The source's tensors that the run starts from. The others are drawn afresh."""
    entry = MODELS[model.name]
    tensors = source.tensors
    expected = meta_model(model, len(classes), with_aux).state_dict()
    fresh = set(class_axes(model, with_aux)) if source.classes != classes else set()
    for head in {*entry.aux_heads, *MODELS[source.model.name].aux_heads}:
        here = {name for name in expected if name.startswith(f"{head}.")}
        there = {name for name in tensors if name.startswith(f"{head}.")}
        if not (here and there):
            fresh |= here | there
    shared = (expected.keys() & tensors.keys()) - fresh
    shapes_differ = any(_shape(tensors[name]) != _shape(expected[name]) for name in shared)
    if shapes_differ and _is_same_network(model, source.model):
        tensors = entry.resized(model, len(source.classes), tensors)
    kept = {name: value for name, value in tensors.items() if name not in fresh}
    wanted = {name: value for name, value in expected.items() if name not in fresh}
    origin = f"init={reference} ({_spelled(source.model)})"
    check_tensors(wanted, kept, f"{origin} does not fit")
    if model.name == source.model.name and not _is_same_network(model, source.model):
        raise UserError(f"{origin} is not for {_spelled(model)}", "leave out model=")
    for key in _UNSEEN_IN_TENSORS:
        value = getattr(source.model, key)
        is_used = key != "lrn_alpha" or model.norm == "lrn"
        if is_used and value != getattr(model, key):
            raise UserError(f"init={reference} was trained with model.{key}={value}", "add that")
    layers = dict.fromkeys(name.split(".")[0] for name in expected if name in fresh)
    say(f"init: {len(kept)} tensors from {reference}; new in {', '.join(layers) or 'no layer'}")
    return kept


def _shape(value: object) -> tuple[int, ...] | None:
    """A module's extra state may be any plain value."""
    return tuple(value.shape) if isinstance(value, Tensor) else None


def _is_same_network(first: ModelConfig, second: ModelConfig) -> bool:
    """A tag after the dot names weights, and not another network."""
    first_arch = str(first.arch).partition(".")[0]
    second_arch = str(second.arch).partition(".")[0]
    return first.name == second.name and first_arch == second_arch


def _spelled(model: ModelConfig) -> str:
    return f"model={model.name} model.arch={model.arch}" if model.arch else f"model={model.name}"
