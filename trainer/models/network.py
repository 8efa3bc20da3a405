"""A network is a table of named layers, some of which also feed an auxiliary head."""

from typing import NamedTuple

from torch import Tensor, nn

from trainer.models.branches import Branches
from trainer.models.layers import ConvBlock, MaxPool, ResponseNorm
from trainer.models.output import Output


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
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        for layer in self.modules():
            if isinstance(layer, ConvBlock) and layer.init_scale != 1:
                layer.conv.weight.data.mul_(layer.init_scale)
        # Small last layers make the loss start at chance.
        for part in (present[self.order[-1]], *(each.head for each in aux.values())):
            last = [layer for layer in part.modules() if isinstance(layer, nn.Linear)][-1]
            nn.init.normal_(last.weight, std=0.1 / last.in_features**0.5)
        _set_rewrites(self, True)

    def forward(self, x: Tensor) -> Tensor | Output:
        layers, aux, pooled = [getattr(self, name) for name in self.order], [], False
        for name, layer, following in zip(self.order, layers, [*layers[1:], None], strict=True):
            if pooled:
                pooled = False
            elif isinstance(layer, ConvBlock) and layer.rewrite and isinstance(following, MaxPool):
                x, pooled = layer(x, following), True
            else:
                x = layer(x)
            if self.training and name in self.aux_after:
                aux.append(getattr(self, self.aux_after[name])(x))
        return Output(x, tuple(aux)) if aux else x


def layer_by_layer(model: nn.Module) -> nn.Module:
    """Turn the rewrites off, so that each layer runs by itself as in the paper."""
    _set_rewrites(model, False)
    return model


def _set_rewrites(model: nn.Module, on: bool) -> None:
    for module in model.modules():
        if isinstance(module, ConvBlock | Branches | ResponseNorm):
            module.rewrite = on
