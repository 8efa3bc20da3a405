"""`conv2d`, and the rule that picks its method.

The rule reads shapes, dtype and device and never a clock, so a resumed run computes as before.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.ops.dft import Axis, spectrum_size
from trainer.ops.products import products_are_fast
from trainer.ops.spectral import odd, spectral_conv2d

Pair = tuple[int, int]

# The spectral method's costs in units of one direct multiply-add, fitted to timings of 50 shapes.
MIXING = 0.73  # a multiply-add that mixes channels
ACTIVATION = 190  # a value of the activations' spectrum
KERNEL = 150  # a value of the kernel's spectrum
ROW = 1.3e7  # the fixed cost of a row of frequencies
# The predicted speed-up that is needed. Without a backward pass the transforms weigh more.
WORTH_IN_TRAINING = 1.0
WORTH_IN_INFERENCE = 1.4


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: Pair,
    groups: int,
    method: str,
) -> Tensor:
    forced = method == "fft" and _can_be_spectral(weight, stride)
    if forced or (method == "auto" and spectral_wins(x, weight, stride, padding)):
        return spectral_conv2d(x, weight, bias, padding, groups)
    return F.conv2d(x, weight, bias, stride, padding, groups=groups)


def _can_be_spectral(weight: Tensor, stride: int) -> bool:
    return stride == 1 and weight.shape[2:] != (1, 1)


def spectral_wins(x: Tensor, weight: Tensor, stride: int, padding: Pair) -> bool:
    # bf16 and tensor cores make direct convolution too fast to beat.
    if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    if torch.compiler.is_compiling():
        return False
    if not _can_be_spectral(weight, stride) or not products_are_fast():
        return False
    training = torch.is_grad_enabled() and x.requires_grad
    needed = WORTH_IN_TRAINING if training else WORTH_IN_INFERENCE
    return predicted_speedup(x.shape, weight.shape, padding) >= needed


def predicted_speedup(x: torch.Size, weight: torch.Size, padding: Pair) -> float:
    axes = [Axis(x[i], weight[i], padding[i - 2]) for i in (2, 3)]
    first, second = axes[::-1] if weight[3] == 1 else axes
    rows, planes = spectrum_size(first, second)
    batch = odd(x[0])
    if first.kernel == 1:  # that axis is not transformed, so it counts as more images
        batch *= first.length
    pairs = weight[0] * weight[1]
    per_plane = MIXING * batch * pairs + ACTIVATION * batch * (x[1] + weight[0]) + KERNEL * pairs
    direct = x[0] * first.out * second.out * weight.numel()
    return direct / (rows * (planes * per_plane + ROW))
