"""A network is a table of named layers, some of which also feed an auxiliary head."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from trainer.models.branches import Branches
from trainer.models.layers import ConvBlock, MaxPool, ResponseNorm
from trainer.models.output import Output

# A run of layers that is computed as a whole, and the auxiliary head that it feeds, or None.
Stage = tuple[list[Any], Any]


class AuxHead(NamedTuple):
    name: str
    head: nn.Module


class Network(nn.Module):
    def __init__(self, layers: dict[str, nn.Module | None], aux: dict[str, AuxHead]) -> None:
        """`aux` is keyed by the layer that feeds each head. Layers that are None are left out."""
        super().__init__()
        present = {name: layer for name, layer in layers.items() if layer is not None}
        self.order = list(present)
        self.aux_after = {layer: head.name for layer, head in aux.items()}
        for name, layer in (present | dict(aux.values())).items():
            self.add_module(name, layer)
        self._initialize([present[self.order[-1]], *(head for _, head in aux.values())])
        _set_rewrites(self, True)

    def _initialize(self, heads: list[nn.Module]) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        for layer in self.modules():
            if isinstance(layer, ConvBlock) and layer.init_scale != 1:
                layer.conv.weight.data.mul_(layer.init_scale)
        # Small last layers make the loss start at chance.
        for head in heads:
            last = [layer for layer in head.modules() if isinstance(layer, nn.Linear)][-1]
            nn.init.normal_(last.weight, std=0.1 / last.in_features**0.5)

    def stages(self, continues: Callable[[nn.Module, nn.Module], bool]) -> list[Stage]:
        """The table cut into stages. `continues(last, layer)` keeps two neighbours in one."""
        stages: list[Stage] = []
        for name in self.order:
            layer = getattr(self, name)
            head = getattr(self, self.aux_after[name]) if name in self.aux_after else None
            earlier: list[Any] = []
            if stages and stages[-1][1] is None and continues(stages[-1][0][-1], layer):
                earlier, _ = stages.pop()
            stages.append(([*earlier, layer], head))
        return stages

    def forward(self, x: Tensor) -> Tensor | Output:
        """Returns bare logits, unless auxiliary heads ran."""
        aux = []
        for (first, *followers), head in self.stages(_pools_within_block):
            x = first(x, *followers)
            if self.training and head is not None:
                aux.append(head(x))
        return Output(x, tuple(aux)) if aux else x


def _pools_within_block(last: nn.Module, layer: nn.Module) -> bool:
    return isinstance(last, ConvBlock) and last.rewrite and isinstance(layer, MaxPool)


def layer_by_layer(model: nn.Module) -> nn.Module:
    """Turns the rewrites off, so that every module is called as hooks and tracers expect."""
    _set_rewrites(model, False)
    return model


def _set_rewrites(model: nn.Module, on: bool) -> None:
    for module in model.modules():
        if isinstance(module, ConvBlock | Branches | ResponseNorm):
            module.rewrite = on
