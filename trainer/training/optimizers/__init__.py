"""The update rules, by name. Their state is stored by parameter name, so it fits any placement."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trainer.config.optimization import OptimizerConfig
from trainer.parallel.mesh import ALONE, Mesh
from trainer.system.registry import Registry, keyword_defaults
from trainer.training.optimizers import muon, rules
from trainer.training.optimizers.rules import Problem

# Each stage of `optimizer.layer_decay` is an update of its own, so there are few.
STAGES = 5

State = dict[str, dict[str, Any]]  # kind of buffer -> parameter name -> value
Factory = TypeVar("Factory", bound=Callable[..., torch.optim.Optimizer])


@dataclass(frozen=True)
class OptimizerEntry:
    build: Callable[[Problem], torch.optim.Optimizer]
    # Whether it makes its state up front and reads the learning rate from a tensor.
    capturable: bool = True


OPTIMIZERS = Registry[OptimizerEntry]("optimizer")
for _rule in (rules.sgd, rules.rmsprop, rules.adamw, muon.muon):
    OPTIMIZERS.add_built_in(_rule.__name__, OptimizerEntry(_rule))


def register_optimizer(name: str) -> Callable[[Factory], Factory]:
    """Makes `optimizer=NAME` call `factory(parameters, lr, **options)`.

    `parameters` are torch's groups, each with its weight decay. The schedule sets each group's lr.
    """

    def register(factory: Factory) -> Factory:
        def build(problem: Problem) -> torch.optim.Optimizer:
            return factory(problem.groups(), problem.config.lr, **problem.config.options)

        entry = OptimizerEntry(build, capturable=False)
        OPTIMIZERS.add(name, entry, keyword_defaults(factory, skip=2))
        return factory

    return register


class Updater:
    """A torch optimizer with its learning rate and its saved state."""

    def __init__(
        self, model: nn.Module, config: OptimizerConfig, towers: int = 1, mesh: Mesh = ALONE
    ) -> None:
        """`towers` is how many of AlexNet's towers share each of this model's kernels."""
        self.config = config
        self.trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        device = next(iter(self.trained.values())).device
        # A CPU's fused updates read the rate as a double, and a GPU's as a float.
        dtype = torch.float64 if device.type == "cpu" else torch.float32
        depths = reversed(range(STAGES if config.layer_decay < 1 else 1))
        shares = [config.layer_decay**depth for depth in depths]
        self._shares = torch.tensor(shares, dtype=dtype, device=device)
        self._rates = torch.zeros_like(self._shares)
        self._lr_factor = self._rates.new_zeros(())
        self.lr = 0.0
        entry = OPTIMIZERS[config.name]
        problem = Problem(
            list(self.trained.values()), config, self._rates, self._lr_factor, towers, mesh
        )
        self.optimizer = entry.build(problem)
        groups = [] if entry.capturable else self.optimizer.param_groups
        self._peaks = [(group, group["lr"]) for group in groups]

    def set_lr_factor(self, factor: float) -> None:
        """`factor` is the schedule's share of the peak learning rate."""
        lr = (self.config.lr or 0) * factor
        has_changed = lr != self.lr and 0 not in (lr, self.lr)
        if has_changed and self.config.rate_in_momentum and self.config.momentum:
            # torch multiplies the whole buffer by the rate. The paper's velocity keeps the rate
            # that each gradient came in with.
            momenta = list(self.state_dict()[rules.MOMENTUM].values())
            torch._foreach_mul_(momenta, self.lr / lr)
        self.lr = lr
        torch.mul(self._shares, lr, out=self._rates)
        self._lr_factor.fill_(factor)
        for group, peak in self._peaks:
            group["lr"] = peak * factor

    def state_dict(self) -> State:
        state: State = {}
        for name, parameter in self.trained.items():
            for kind, value in self.optimizer.state.get(parameter, {}).items():
                state.setdefault(kind, {})[name] = value
        return state

    def load_state_dict(self, saved: Mapping[str, Mapping[str, Any]], lr: float) -> None:
        self.lr = lr
        for kind, values in saved.items():
            for name, value in values.items():
                parameter = self.trained[name]
                state = self.optimizer.state[parameter]
                if isinstance(state.get(kind), Tensor):
                    state[kind].copy_(value)
                else:  # a user's optimizer may make its state in its first step
                    state[kind] = _placed_like(parameter, value)


def _placed_like(parameter: Tensor, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.shape == parameter.shape:
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    # torch's optimizers keep their step counts on the host.
    return value.clone() if value.ndim == 0 else value.to(parameter.device, copy=True)
