"""SGD, RMSProp and AdamW, in forms that a CUDA graph can hold."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trainer.config.optimization import OptimizerConfig
from trainer.parallel.mesh import Mesh

MOMENTUM = "momentum_buffer"


@dataclass(frozen=True, eq=False)
class Problem:
    """What an update rule is built from."""

    parameters: list[Tensor]
    config: OptimizerConfig
    rates: Tensor  # one for each stage of the network, changed in place before each step
    lr_factor: Tensor  # likewise: the schedule's share of the peak rate
    towers: int
    mesh: Mesh

    def groups(self) -> list[dict[str, Any]]:
        found: dict[tuple[float, int], list[Tensor]] = {}
        for number, parameter in enumerate(self.parameters):
            decays = parameter.ndim > 1 or self.config.decay_norms_and_biases
            # The last parameter is the head's, and always has the full rate.
            stage = ((number + 1) * len(self.rates) - 1) // len(self.parameters)
            found.setdefault((self.config.weight_decay if decays else 0, stage), []).append(
                parameter
            )
        return [
            {"params": params, "weight_decay": decay, "stage": stage}
            for (decay, stage), params in found.items()
        ]


def sgd(problem: Problem) -> torch.optim.Optimizer:
    config = problem.config
    optimizer = torch.optim.SGD(
        problem.groups(), 0, config.momentum, nesterov=config.nesterov, fused=True
    )
    # Fused SGD would leave the buffers uninitialised if fp16 overflowed in the first step.
    return _started(optimizer, problem, {MOMENTUM: 0} if config.momentum else {})


def rmsprop(problem: Problem) -> torch.optim.Optimizer:
    config = problem.config
    defaults = {"momentum": config.momentum, "rho": config.rho, "eps": config.eps}
    optimizer = TensorFlowRMSProp(problem.groups(), defaults)
    return _started(optimizer, problem, {MOMENTUM: 0, "mean_square": 1})


def adamw(problem: Problem) -> torch.optim.Optimizer:
    config = problem.config
    optimizer = torch.optim.AdamW(
        problem.groups(),
        betas=(config.momentum, config.rho),
        eps=config.eps,
        fused=True,
        capturable=problem.rates.is_cuda,
    )
    for parameter in problem.parameters:
        optimizer.state[parameter]["step"] = parameter.new_zeros((), dtype=torch.float32)
    return _started(optimizer, problem, {"exp_avg": 0, "exp_avg_sq": 0})


def _started(
    optimizer: torch.optim.Optimizer, problem: Problem, starts: dict[str, float]
) -> torch.optim.Optimizer:
    for group in optimizer.param_groups:
        # The constructors would read its value back to check it.
        group["lr"] = problem.rates[group["stage"]]
    for parameter in problem.parameters:
        for kind, start in starts.items():
            optimizer.state[parameter][kind] = torch.full_like(parameter, start)
    return optimizer


class TensorFlowRMSProp(torch.optim.Optimizer):
    """Unlike torch's: eps is inside the root, squares start at 1, the rate is in the momentum."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            squares = [self.state[weight]["mean_square"] for weight in weights]
            momenta = [self.state[weight][MOMENTUM] for weight in weights]
            gradients = [weight.grad for weight in weights]
            torch._foreach_add_(gradients, weights, alpha=group["weight_decay"])
            torch._foreach_mul_(squares, group["rho"])
            torch._foreach_addcmul_(squares, gradients, gradients, 1 - group["rho"])
            roots = torch._foreach_add(squares, group["eps"])
            torch._foreach_sqrt_(roots)
            torch._foreach_mul_(gradients, group["lr"])
            torch._foreach_mul_(momenta, group["momentum"])
            torch._foreach_addcdiv_(momenta, gradients, roots)
            torch._foreach_sub_(weights, momenta)
