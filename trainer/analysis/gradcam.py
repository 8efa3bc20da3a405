"""Grad-CAM (Selvaraju and others, 2017) at any layer of any network that has feature maps."""

import difflib
import math
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainer.models.output import as_output
from trainer.ops.pooling import safe_pooling
from trainer.system.errors import UserError

# Layers whose class is named so only pass maps on, and are not chosen unasked.
_PASSING_ON = ("Pool", "Drop", "Identity")
_NAMES_LISTED = 30


class Explanation(NamedTuple):
    heat: Tensor  # [N, h, w], from 0 to 1; all 0 where nothing speaks for the class
    maps: Tensor  # [N, channels, h, w], the layer's output
    probabilities: Tensor  # [N], of the explained classes


def choose_layer(model: nn.Module, image: Tensor, wanted: str | None) -> str:
    """`wanted` if it has feature maps; by default the last layer that has. `image` is a batch."""
    names = _layers_with_maps(model, image)
    if not names:
        raise UserError("no layer of this network gives feature maps, which Grad-CAM needs")
    if wanted is None:
        kinds = {name: type(model.get_submodule(name)).__name__ for name in names}
        active = [name for name in names if not any(word in kinds[name] for word in _PASSING_ON)]
        # Only the class token of a transformer's last block reaches the logits, so its patches get
        # a gradient no later than at the norm before that block's attention.
        for name in reversed(active or names):
            if "LayerNorm" not in kinds[name] or _has_gradient(model, name, image):
                return name
        return names[0]
    if wanted in names:
        return wanted
    close = difflib.get_close_matches(wanted, names, n=1)
    guess = f"did you mean {close[0]}? " if close else ""
    raise UserError(
        f"layer={wanted} gives no feature maps at this size",
        f"{guess}these do, and so do most of their parts: {', '.join(_outermost(names))}",
    )


def _has_gradient(model: nn.Module, layer: str, image: Tensor) -> bool:
    return bool(_traced(model, layer, image, image.new_zeros(len(image)).long())[1].any())


def grad_cam(model: nn.Module, layer: str, images: Tensor, labels: Tensor) -> Explanation:
    """For each image's logit of its label. A layer that runs twice is read the last time."""
    maps, gradient, logits = _traced(model, layer, images, labels)
    heat = (gradient.mean((2, 3), keepdim=True) * maps).sum(1).relu()
    heat /= heat.amax((1, 2), keepdim=True).clamp(min=1e-30)
    return Explanation(heat, maps, logits.softmax(1).gather(1, labels[:, None])[:, 0])


def _traced(
    model: nn.Module, layer: str, images: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer's maps, their gradient, and the logits."""
    outputs: list[Tensor] = []

    def keep(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        outputs.append(output.detach().requires_grad_())
        return outputs[-1].clone()  # the next layer may work in place

    with (
        model.get_submodule(layer).register_forward_hook(keep),
        torch.enable_grad(),
        safe_pooling(images.device),
    ):
        logits = as_output(model(images)).logits.float()
        score = logits.gather(1, labels[:, None]).sum()
    gradient = None
    if score.requires_grad:
        [gradient] = torch.autograd.grad(score, outputs[-1], allow_unused=True)
    if gradient is None:
        raise UserError(f"the logits do not depend on layer={layer}", "choose another")
    return _as_maps(outputs[-1].detach().float()), _as_maps(gradient.float()), logits.detach()


def _as_maps(output: Tensor) -> Tensor:
    """Images are square, which tells the axes apart. Some networks put the channels last."""
    if output.ndim == 3:  # a transformer's patches, after its class tokens
        side = math.isqrt(output.shape[1])
        return output[:, -(side**2) :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return output if output.shape[2] == output.shape[3] else output.permute(0, 3, 1, 2)


@torch.no_grad()
def _layers_with_maps(model: nn.Module, image: Tensor) -> list[str]:
    """In the order in which they finish, so a block comes after its parts."""
    names: list[str] = []

    def note(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if name in names:
            names.remove(name)
        axes = (3, 4) if isinstance(module, nn.LayerNorm) else (4,)
        if isinstance(output, Tensor) and output.ndim in axes and len(output) == len(image):
            height, width = _as_maps(output).shape[2:]
            if height == width > 1:
                names.append(name)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        model(image)
    return names


def _outermost(names: list[str]) -> list[str]:
    """As many levels of the network as fit in a message."""
    listed: list[str] = []
    for depth in range(1 + max(name.count(".") for name in names)):
        deeper = [name for name in names if name.count(".") <= depth]
        if listed and len(deeper) > _NAMES_LISTED:
            break
        listed = deeper
    return listed
