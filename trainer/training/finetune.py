"""What a new run takes from `init=`, or from its network's own defaults."""

from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor, nn

from trainer.config.commands.train import TrainConfig
from trainer.config.compose import recomposed, refuse_unused_after_all
from trainer.config.model import ModelConfig
from trainer.data.transforms.normalization import with_normalization
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.anatomy import class_axes
from trainer.models.build import check_tensors, meta_model
from trainer.models.registry import MODELS
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights
from trainer.weights.foreign import UnnamedNetwork
from trainer.weights.sources import read_weights

Config = TypeVar("Config", bound=TrainConfig)

# Weights made under other values of these would load, and compute something else.
_UNSEEN_IN_TENSORS = ("activation", "norm", "lrn_alpha", "pool", "pool_overlap")
# These belong to a run rather than to its weights, so they are not inherited.
_CHOSEN_BY_EACH_RUN = ("dropout", "conv", "init")
# A user who gives one of these has chosen the optimizer.
_OPTIMIZER_CHOICES = {"optimizer", "optimizer.nesterov", "optimizer.rate_in_momentum"}
# AdamW's learning rates. Convolutions under BatchNorm bear larger steps than attention does.
BATCHNORM_LR = 1e-3
TRANSFORMER_LR = 1e-4


def read_init(config: TrainConfig) -> Weights:
    """The weights of `init=`. The default model is assumed only for a file that names none."""
    assert config.init
    try:
        source = read_weights(config.init, config.model if _names_model(config) else None)
    except UnnamedNetwork as unnamed:
        source = read_weights(config.init, config.model)
        if not meta_model(config.model, 2, False).state_dict().keys() <= source.tensors.keys():
            raise unnamed from None
    return replace(source, preprocessing=with_normalization(source.preprocessing, config.model))


def for_fine_tuning(config: Config, source: Weights) -> Config:
    """With the source's network, and an optimizer that suits it. What the user gave stays."""
    given = set(config.given.keys)
    if not _names_model(config):
        config = recomposed(config, _implied_settings(source.model))
    model = _inherited_model(config, source.model)
    has_own_lr = bool(given & {"optimizer.lr", "recipe.lr"})
    if not given & _OPTIMIZER_CHOICES and MODELS[model.name].prefers_adamw(model, has_own_lr):
        config = recomposed(config, "optimizer=adamw")
    refuse_unused_after_all(config)
    config = replace(config, model=model)
    if config.optimizer.name == "adamw" and not has_own_lr:
        config.optimizer = replace(config.optimizer, lr=_adamw_lr(config))
    return config


def _names_model(config: TrainConfig) -> bool:
    return "model" in config.given.keys


def _implied_settings(model: ModelConfig) -> dict[str, Any]:
    keys = {"name", *MODELS[model.name].settings} - {*_CHOSEN_BY_EACH_RUN, "options"}
    return {"model": {key: getattr(model, key) for key in keys}}


def _inherited_model(config: TrainConfig, source: ModelConfig) -> ModelConfig:
    """The run's model, with the size and options of the source's where the user gave none."""
    model = config.model
    given = config.given.keys
    if model.name != source.name:
        return model
    if "model.size" not in given:
        follows_crop = MODELS[model.name].is_built_for_size(model)
        size = config.data.crop if follows_crop and config.data.crop else source.size
        model = replace(model, size=size)
    options = {
        key: value for key, value in source.options.items() if f"model.options.{key}" not in given
    }
    return replace(model, options=model.options | options)


def _adamw_lr(config: TrainConfig) -> float:
    if config.freeze:
        return BATCHNORM_LR  # only a new head learns, and no trained weights can be harmed
    layers = list(meta_model(config.model, 2, with_aux=False).modules())
    has_attention = any("Attention" in type(layer).__name__ for layer in layers)
    has_batchnorm = any(isinstance(layer, nn.BatchNorm2d) for layer in layers)
    return BATCHNORM_LR if has_batchnorm and not has_attention else TRANSFORMER_LR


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
        raise UserError(f"{origin} is not for {_spelled(model)}; leave out model=")
    for key in _UNSEEN_IN_TENSORS:
        value = getattr(source.model, key)
        is_used = key != "lrn_alpha" or model.norm == "lrn"
        if is_used and value != getattr(model, key):
            raise UserError(f"init={reference} was trained with model.{key}={value}; add that")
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


def starting_preprocessing(config: TrainConfig, standard: Preprocessing) -> Preprocessing:
    """For a run without `init=`: the network's own, in all that the user left alone."""
    entry = MODELS[config.model.name]
    given = config.given.keys
    preprocessing = standard
    if entry.has_own_preprocessing and standard.mean_image is None:
        own = entry.preprocessing(config.model).at_crop(standard.crop)
        if config.augment.crop != "square":
            preprocessing = replace(preprocessing, resize=own.resize)
        if "augment.normalize" not in given:
            preprocessing = replace(preprocessing, mean=own.mean, std=own.std)
        if "augment.interpolation" not in given:
            preprocessing = replace(preprocessing, interpolation=own.interpolation)
    return with_normalization(preprocessing, config.model)


def with_chosen_interpolation(config: TrainConfig, inherited: Preprocessing) -> Preprocessing:
    """The filter of `init=` is kept for scoring, unless the user names one."""
    chosen = config.augment.interpolation
    if "augment.interpolation" not in config.given.wanted_keys or chosen == "random":
        return inherited
    return replace(inherited, interpolation=chosen)
