"""SGD and RMSProp, with state that is made up front and stored by parameter name."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config.optimization import OptimizerConfig

State = dict[str, dict[str, Tensor]]  # kind of buffer -> parameter name -> value


class TensorFlowRMSProp(torch.optim.Optimizer):
    """Unlike torch's: eps is inside the root, squares start at 1, the rate is in the momentum."""

    def __init__(self, groups: Iterable[dict[str, Any]], **defaults: float) -> None:
        super().__init__(groups, defaults)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [each for each in group["params"] if each.grad is not None]
            squares = [self.state[each]["mean_square"] for each in weights]
            momenta = [self.state[each]["momentum_buffer"] for each in weights]
            grads = [each.grad for each in weights]
            torch._foreach_add_(grads, weights, alpha=group["weight_decay"])
            torch._foreach_mul_(squares, group["rho"])
            torch._foreach_addcmul_(squares, grads, grads, 1 - group["rho"])
            roots = torch._foreach_add(squares, group["eps"])
            torch._foreach_sqrt_(roots)
            torch._foreach_mul_(momenta, group["momentum"])
            torch._foreach_addcdiv_(momenta, grads, roots, group["lr"])
            torch._foreach_sub_(weights, momenta)


class Updater:
    def __init__(self, model: nn.Module, config: OptimizerConfig) -> None:
        self.config = config
        trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        by_decay: dict[float, list[nn.Parameter]] = {}
        for each in trained.values():
            decays = each.ndim > 1 or config.decay_norms_and_biases
            by_decay.setdefault(config.weight_decay * decays, []).append(each)
        groups = [{"params": params, "weight_decay": decay} for decay, params in by_decay.items()]
        self.optimizer: torch.optim.Optimizer
        if config.name == "rmsprop":
            options = {"momentum": config.momentum, "rho": config.rho, "eps": config.eps}
            self.optimizer = TensorFlowRMSProp(groups, lr=0, **options)
            starts = {"momentum_buffer": 0, "mean_square": 1}
        else:
            self.optimizer = torch.optim.SGD(
                groups, 0, config.momentum, nesterov=config.nesterov, fused=True
            )
            starts = {"momentum_buffer": 0} if config.momentum else {}
        # Made now, since fused SGD leaves them uninitialised if fp16 overflows in the first step.
        self.buffers: State = {kind: {} for kind in starts}
        for name, each in trained.items():
            for kind, start in starts.items():
                buffer = torch.full_like(each, start)
                self.buffers[kind][name] = self.optimizer.state[each][kind] = buffer

    @property
    def lr(self) -> float:
        return self.optimizer.param_groups[0]["lr"]

    def set_lr(self, lr: float) -> None:
        if self.config.rate_in_momentum and self.buffers and 0 != lr != self.lr != 0:
            # torch multiplies the whole buffer by the rate. The paper's velocity keeps the rate
            # that each gradient came in with.
            torch._foreach_mul_(list(self.buffers["momentum_buffer"].values()), self.lr / lr)
        for group in self.optimizer.param_groups:
            group["lr"] = lr

    def restore(self, lr: float, buffers: Mapping[str, Mapping[str, Tensor]]) -> None:
        self.set_lr(lr)
        for kind, values in self.buffers.items():
            for name, buffer in values.items():
                buffer.copy_(buffers[kind][name])
