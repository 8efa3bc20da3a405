"""`init=`: which of a source's tensors a new run starts from."""

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.models.build import AUX_PREFIXES, check_weights, meta_model
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.bundle import Weights

# Weights made under other values of these would load, and compute something else.
_UNSEEN_IN_TENSORS = ("activation", "norm", "lrn_alpha", "pool", "pool_overlap")


def inherited(
    source: Weights, reference: str, model: ModelConfig, classes: list[str], with_aux: bool
) -> dict[str, Tensor]:
    expected = meta_model(model, len(classes), with_aux).state_dict()
    fresh: set[str] = set()
    if source.classes != classes:
        wider = meta_model(model, len(classes) + 1, with_aux).state_dict()
        fresh = {name for name, value in expected.items() if value.shape != wider[name].shape}
    for prefix in AUX_PREFIXES:
        here, there = (
            {name for name in tensors if name.startswith(prefix)}
            for tensors in (expected, source.tensors)
        )
        if not (here and there):
            fresh |= here | there
    kept = {name: value for name, value in source.tensors.items() if name not in fresh}
    wanted = {name: value for name, value in expected.items() if name not in fresh}
    origin = source.model.arch and f"torchvision model.arch={source.model.arch}"
    check_weights(
        wanted, kept, f"init={reference} (model={origin or source.model.name}) does not fit"
    )
    for key in _UNSEEN_IN_TENSORS:
        if (value := getattr(source.model, key)) != getattr(model, key) and (
            key != "lrn_alpha" or model.norm == "lrn"
        ):
            raise UserError(f"init={reference} was trained with model.{key}={value}; add that")
    layers = dict.fromkeys(name.split(".")[0] for name in expected if name in fresh)
    say(f"init: {len(kept)} tensors from {reference}; new in {', '.join(layers) or 'no layer'}")
    return kept
