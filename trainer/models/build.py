"""Settings -> a network."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from trainer.config.model import ModelConfig, check_smallest_crop
from trainer.models.adapters.torchvision_models import torchvision_model
from trainer.models.alexnet import alexnet
from trainer.models.googlenet import googlenet
from trainer.models.inceptionv2 import inceptionv2
from trainer.models.inceptionv3 import inceptionv3
from trainer.system.errors import UserError

BUILDERS: dict[str, Callable[[ModelConfig, int, bool], nn.Module]] = {
    "alexnet": lambda config, classes, _: alexnet(config, classes),
    "googlenet": googlenet,
    "inceptionv2": lambda config, classes, _: inceptionv2(config, classes),
    "inceptionv3": inceptionv3,
    "torchvision": lambda config, *rest: torchvision_model(str(config.arch), *rest),
}
AUX_PREFIXES = ("aux1.", "aux2.", "AuxLogits.")


def build_model(config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
    return BUILDERS[config.name](config, classes, with_aux)


def meta_model(config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
    """The network with shapes but no values, which is quick to make."""
    if (config.arch or "").startswith("regnet"):  # it computes its widths with tensors
        return build_model(config, classes, with_aux).to("meta")
    with torch.device("meta"), skip_init():
        return build_model(config, classes, with_aux)


def restored(config: ModelConfig, classes: int, tensors: Mapping[str, Tensor]) -> nn.Module:
    """The network for inference, with checked weights and no auxiliary heads."""
    with skip_init():
        model = build_model(config, classes, with_aux=False)
    model.load_state_dict(without_aux(tensors))
    return model.eval().requires_grad_(False)


def check_crop(config: ModelConfig, crop: int, with_aux: bool = False) -> None:
    check_smallest_crop(config, crop)
    if config.name == "torchvision":  # only a trial can tell
        try:
            meta_model(config, 2, with_aux)(torch.empty(2, 3, crop, crop, device="meta"))
        except (RuntimeError, AssertionError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"{config.arch} cannot take data.crop={crop}: {reason}") from None


class skip_init(torch.overrides.TorchFunctionMode):
    """Skips drawing weights that will not be used, which takes most of a build's time."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        kwargs = kwargs or {}
        if getattr(func, "__module__", "") == "torch.nn.init" or func is Tensor.normal_:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def last_layer(model: nn.Module) -> str:
    """The name of the layer that makes the main logits."""
    names = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and not name.startswith(AUX_PREFIXES)
    ]
    return names[-1]


def without_aux(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in weights.items() if not name.startswith(AUX_PREFIXES)}


def check_weights(expected: Mapping[str, Tensor], given: Mapping[str, Tensor], where: str) -> None:
    problems = {
        # Older files have no such counters, and nothing reads them.
        "lacks": [n for n in expected if n not in given and not n.endswith("num_batches_tracked")],
        "has extra": [name for name in given if name not in expected],
        "has other shapes for": [
            f"{name} {list(given[name].shape)} (not {list(value.shape)})"
            for name, value in expected.items()
            if name in given and given[name].shape != value.shape
        ],
    }
    parts = [
        f"{what} {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")
        for what, names in problems.items()
        if names
    ]
    if parts:
        raise UserError(f"{where}: it {'; '.join(parts)}; check model= and its settings")
