"""How close a faster execution must come to PyTorch's own layers."""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor

# Rounding alone moves a gradient by up to 4% in fp32 on this many images, and by over 100% in
# bf16. So in bf16 only a very different norm means anything.
IMAGES, TOLERANCE, NORM_FACTOR = 8, 0.25, 3
# A gradient this far below the median one is zero but for rounding, as a bias before a BatchNorm's.
NEGLIGIBLE = 1e-4
REPLAYS = 3
# Two runs of an operation with no deterministic form give only a rough measure of its noise.
NOISE_FACTOR = 4

Gradients = dict[str, Tensor]


def significant(gradients: Gradients) -> list[str]:
    """The names of the fp32 gradients that are more than rounding."""
    norms = {name: float(gradient.norm()) for name, gradient in gradients.items()}
    floor = NEGLIGIBLE * statistics.median([norm for norm in norms.values() if norm] or [0])
    return [name for name, norm in norms.items() if norm > floor]


def gradient_fault(got: Gradients, expected: Gradients) -> str | None:
    """For gradients in fp32."""
    for name in significant(expected):
        error = float((got[name] - expected[name]).norm() / expected[name].norm())
        if not error <= TOLERANCE:
            return f"the gradient of {name} is off by {error:.0%}"
    return None


def norm_fault(got: Gradients, expected: Gradients, names: list[str]) -> str | None:
    """For gradients in any precision."""
    for name in names:
        # In fp16 the first steps may overflow, which the loss scale then corrects.
        if 0 < (norm := float(expected[name].norm())) < torch.inf:
            ratio = float(got[name].norm()) / norm
            if not 1 / NORM_FACTOR <= ratio <= NORM_FACTOR:
                return f"the gradient of {name} has {ratio:.2g} times its right norm"
    return None


def replay_fault(replayed: Tensor, step_plainly: Callable[[], Tensor]) -> str | None:
    """Compares what the replays changed with what the same steps change outside a graph."""
    expected = step_plainly()
    error = float((replayed - expected).norm())
    if error == 0 or error <= NOISE_FACTOR * float((step_plainly() - expected).norm()):
        return None
    return f"{REPLAYS} replays differ from plain steps by {error / float(expected.norm()):.1e}"
