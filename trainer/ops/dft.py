"""The small real matrices that carry a convolution to the frequency domain and back.

Zero padding and cropping are only their shapes. A circular size of length + padding is enough,
since whatever wraps round lands on zeros. A complex product takes three real ones (Gauss), on
planes that hold the real part, the imaginary part and their sum.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_TO_PLANES = np.array([[1, 0], [0, 1], [1, 1]])
_FROM_PLANES = np.array([[1, -1, 0], [-1, -1, 1]])


class Axis(NamedTuple):
    length: int
    kernel: int
    padding: int

    @property
    def out(self) -> int:
        return self.length + 2 * self.padding - self.kernel + 1


class Transforms(NamedTuple):
    """Two stages, one for each axis. With a kernel of 1 on the first axis there is no first."""

    first_in: Tensor | None  # [2 rows, height]
    second_in: Tensor  # [planes, 2 width]
    kernel: Tensor  # [rows, planes, taps]
    second_out: Tensor  # [2 width out, planes]
    first_out: Tensor | None  # [height out, 2 rows]


def _frequencies(axis: Axis, real: bool) -> int:
    """How many frequencies the axis has. A real signal needs only half of them."""
    size = axis.length + axis.padding
    return (size + 1) // 2 if real else size


def spectrum_size(first: Axis, second: Axis) -> tuple[int, int]:
    """The spectrum's number of rows, and of planes in each row."""
    if first.kernel == 1:
        return 1, 3 * _frequencies(second, real=True)
    return _frequencies(first, real=True), 3 * _frequencies(second, real=False)


def _complex(axis: Axis, real: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transforms of the input and the kernel, and the inverse; frequencies come first."""
    steps = np.arange(_frequencies(axis, real))[:, None]
    # Offset by half a step, no frequency of a real signal is its own conjugate.
    angles = 1j * np.pi * (steps + 0.5 if real else 2 * steps) / len(steps)
    return (
        np.exp(-angles * np.arange(axis.length)),
        np.exp(angles * (np.arange(axis.kernel) - axis.padding)),
        np.exp(angles * np.arange(axis.out)) / len(angles),
    )


def _as_real(values: np.ndarray) -> np.ndarray:
    """Multiplication by each value, as [part of the result, part of the operand, ...]."""
    return np.array([[values.real, -values.imag], [values.imag, values.real]])


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def transforms(first: Axis, second: Axis, dtype: torch.dtype, device: torch.device) -> Transforms:
    two_stages = first.kernel > 1
    parts = 2 if two_stages else 1
    forward, kernel, inverse = _complex(second, real=not two_stages)
    planes = 3 * len(forward)
    second_in = np.einsum("tp,pqfx->ftqx", _TO_PLANES, _as_real(forward)[:, :parts])
    second_out = np.einsum("pqfx,qt->pxft", _as_real(inverse)[:parts], _FROM_PLANES)
    first_in = first_out = None
    kernels = kernel[None]
    if two_stages:
        forward, down, inverse = _complex(first, real=True)
        first_in = _as_real(forward)[:, 0].transpose(1, 0, 2).reshape(-1, first.length)
        first_out = _as_real(inverse)[0].transpose(2, 1, 0).reshape(first.out, -1)
        kernels = np.einsum("ri,fj->rfij", down, kernel).reshape(len(down), len(kernel), -1)
    kernel = np.einsum("tp,prfk->rftk", _TO_PLANES, _as_real(kernels)[:, 0])

    def tensor(values: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype, device=device)

    return Transforms(
        None if first_in is None else tensor(first_in),
        tensor(second_in.reshape(planes, -1)),
        tensor(kernel.reshape(len(kernels), planes, -1)),
        tensor(second_out.reshape(-1, planes)),
        None if first_out is None else tensor(first_out),
    )
