"""Muon for convolution kernels, with SGD for the other parameters.

Each kernel is a matrix [outputs, the rest]. Muon replaces its Nesterov momentum by the nearest
matrix with orthonormal rows, which five Newton-Schulz iterations approximate.
"""

from dataclasses import replace

import torch
from torch import Tensor

from trainer.system.hardware import DTYPES, facts_of
from trainer.training.optimizers.rules import Problem, sgd

MOMENTUM, ITERATIONS, EPSILON = 0.95, 5, 1e-7
# The polynomial that torch.optim.Muon iterates: a x + b x^3 + c x^5.
A, B, C = 3.4445, -4.775, 2.0315
BUFFER = "muon_momentum"


def muon(problem: Problem) -> torch.optim.Optimizer:
    kernels = [parameter for parameter in problem.parameters if _is_kernel(parameter)]
    others = [parameter for parameter in problem.parameters if not _is_kernel(parameter)]
    rest = sgd(replace(problem, parameters=others)) if others else None
    if rest and not kernels:
        return rest
    return Muon(kernels, rest, problem)


def _is_kernel(parameter: Tensor) -> bool:
    # A depthwise kernel mixes no channels, and a transformer's embeddings may have four axes too.
    return parameter.ndim == 4 and min(parameter.shape[:2]) > 1


class Muon(torch.optim.Optimizer):
    """One optimizer for all parameters, so that an fp16 overflow skips both updates together."""

    def __init__(
        self, kernels: list[Tensor], rest: torch.optim.Optimizer | None, problem: Problem
    ) -> None:
        super().__init__(kernels, {})
        self.kernels = kernels
        self.rest = rest
        self.problem = problem
        if rest:
            self.param_groups += rest.param_groups
            self.state.update(rest.state)
        for kernel in kernels:
            self.state[kernel][BUFFER] = torch.zeros_like(kernel)
        # Replicas that rounded their updates differently would drift apart.
        has_bf16 = problem.mesh.min("bf16" in facts_of(kernels[0].device).precisions)
        is_fp32 = kernels[0].dtype == torch.float32
        self.dtype = DTYPES["bf16"] if has_bf16 and is_fp32 else kernels[0].dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        if self.rest:
            self.rest.step()
        kernels = [kernel for kernel in self.kernels if kernel.grad is not None]
        gradients = [kernel.grad for kernel in kernels if kernel.grad is not None]
        momenta = [self.state[kernel][BUFFER] for kernel in kernels]
        config = self.problem.config
        lr = self.problem.lr_factor * config.muon_lr
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        torch._foreach_mul_(kernels, 1 - lr * (config.muon_decay or 0))
        # Each tower is orthogonalised by itself, so that the split needs no exchange.
        parts = [part for gradient in gradients for part in gradient.chunk(self.problem.towers)]
        for group in _batches(parts):
            _orthogonalize(group, self.dtype)
        torch._foreach_mul_(gradients, lr)
        torch._foreach_sub_(kernels, gradients)


def _matrix_shape(kernel: Tensor) -> list[int]:
    """With the short side first."""
    return sorted([len(kernel), kernel[0].numel()])


def _batches(kernels: list[Tensor]) -> list[list[Tensor]]:
    """Padding with zeros changes no result. It saves a GPU launches, and only costs a CPU work."""
    batches: dict[object, list[Tensor]] = {}
    for kernel in kernels:
        rows, columns = _matrix_shape(kernel)
        padded_rows = max(128, 1 << (rows - 1).bit_length())
        batches.setdefault(padded_rows if kernel.is_cuda else (rows, columns), []).append(kernel)
    return list(batches.values())


def _orthogonalize(kernels: list[Tensor], dtype: torch.dtype) -> None:
    """In place, and scaled so that a tall matrix moves each weight as far as a wide one."""
    shapes = [_matrix_shape(kernel) for kernel in kernels]
    rows, columns = (max(sides) for sides in zip(*shapes, strict=True))
    if kernels[0].is_cuda:  # tensor cores want whole tiles
        rows, columns = (-(-side // 64) * 64 for side in (rows, columns))
    stack = kernels[0].new_zeros((len(kernels), rows, columns), dtype=dtype)
    # The order of a matrix's columns does not matter, so take the one that lies in memory.
    values = [kernel.permute(0, 2, 3, 1) for kernel in kernels]
    for padded, value in zip(stack, values, strict=True):
        _window(padded, value).copy_(value)
    stack = stack / stack.norm(dim=(1, 2), keepdim=True).clamp(min=EPSILON)
    # bf16 is too coarse for the Gram matrix to stand in for the matrix itself.
    is_wide = dtype != torch.bfloat16 and columns >= 2 * rows
    stack = _iterate_on_gram(stack) if is_wide else _iterate(stack)
    for padded, value in zip(stack, values, strict=True):
        tallness = max(1, len(value) / value[0].numel())
        torch.mul(_window(padded, value), tallness**0.5, out=value)


def _iterate(stack: Tensor) -> Tensor:
    for _ in range(ITERATIONS):
        stack = torch.baddbmm(stack, _higher_terms(stack @ stack.mT), stack, beta=A)
    return stack


def _iterate_on_gram(stack: Tensor) -> Tensor:
    """The same, with all but two products on the small square, which halves a 3x3 kernel's cost."""
    gram = stack @ stack.mT
    product = None
    for remaining in reversed(range(ITERATIONS)):
        factor = _higher_terms(gram)
        factor.diagonal(dim1=1, dim2=2).add_(A)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ stack


def _higher_terms(gram: Tensor) -> Tensor:
    return torch.baddbmm(gram, gram, gram, beta=B, alpha=C)


def _window(padded: Tensor, value: Tensor) -> Tensor:
    """The part of a padded matrix that holds `value`, in the shape of `value`."""
    outputs, inputs = len(value), value[0].numel()
    matrix = padded.T if outputs > inputs else padded
    return matrix[:outputs, :inputs].unflatten(1, value.shape[1:])
