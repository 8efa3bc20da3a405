"""`model=torchvision`: any of torchvision's classifiers, with its own weight names."""

import difflib
from typing import Any

from torch import Tensor, nn

from trainer.models.output import Output
from trainer.system.errors import UserError

WITH_AUX_HEADS = ("googlenet", "inception_v3")


def architectures() -> list[str]:
    import torchvision

    return torchvision.models.list_models(torchvision.models)


def torchvision_model(arch: str, classes: int, with_aux: bool) -> nn.Module:
    import torchvision

    if arch not in architectures():
        close = difflib.get_close_matches(arch, architectures(), n=3)
        raise UserError(
            f"model.arch={arch} is not in torchvision; try {', '.join(close) or 'resnet50'}"
        )
    options = {"aux_logits": with_aux, "init_weights": True} if arch in WITH_AUX_HEADS else {}
    model = torchvision.models.get_model(arch, num_classes=classes, **options)
    model.register_forward_hook(_as_output)
    return model


def _as_output(model: nn.Module, inputs: Any, result: Any) -> Output:
    if isinstance(result, Tensor):
        return Output(result)
    # GoogLeNet returns its heads last first.
    return Output(result[0], tuple(each for each in reversed(result[1:]) if each is not None))
