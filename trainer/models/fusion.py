"""Turning the Triton kernels on and off for a network. Only `use_kernels` imports Triton."""

import torch
from torch import nn

from trainer.models.coverage import why_uncovered
from trainer.models.network import Network
from trainer.ops.limits import DTYPES
from trainer.ops.streams import weights_stream

__all__ = ["uncovered", "use_kernels", "weights_stream", "without_kernels"]


def uncovered(model: nn.Module, images: int, crop: int) -> str | None:
    """Why `model`, in its present state, cannot use the kernels for a forward pass of this size."""
    if not isinstance(model, Network):
        return "only AlexNet, GoogLeNet and the Inceptions have kernels"
    return why_uncovered(model, images, crop, crop)


def use_kernels(model: nn.Module, dtype: torch.dtype, side_streams: bool) -> None:
    """From now on, a training-mode forward pass of `RawImages` runs the kernels in `dtype`.

    A pass that they do not cover runs PyTorch's layers. The caller sets autocast as usual, and
    makes the model's device the current one. `backward()` leaves every side stream joined.
    """
    if isinstance(model, Network) and dtype in DTYPES:
        from trainer.models.kernels import Kernels

        model.kernels = Kernels(dtype, side_streams)
    else:
        without_kernels(model)


def without_kernels(model: nn.Module) -> None:
    if isinstance(model, Network):
        model.kernels = None
