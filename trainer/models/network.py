"""A network is a table of named layers, some of which also feed an auxiliary head."""

from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from trainer.data.transforms.raw_images import RawImages
from trainer.models.branches import Branches
from trainer.models.coverage import why_uncovered
from trainer.models.layers import ConvBlock, ResponseNorm
from trainer.models.output import Output
from trainer.models.stages import continues

if TYPE_CHECKING:
    from trainer.models.kernels import Kernels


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
        self.kernels: Kernels | None = None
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

    def stages(self, with_kernels: bool) -> list[tuple[list[Any], Any]]:
        """The table cut into stages, each with the auxiliary head that it feeds, or None."""
        stages: list[tuple[list[Any], Any]] = []
        for name in self.order:
            layer = getattr(self, name)
            head = getattr(self, self.aux_after[name]) if name in self.aux_after else None
            earlier: list[Any] = []
            if stages and stages[-1][1] is None and continues(stages[-1][0], layer, with_kernels):
                earlier, _ = stages.pop()
            stages.append(([*earlier, layer], head))
        return stages

    def forward(self, x: Tensor | RawImages) -> Tensor | Output:
        """Returns bare logits, unless auxiliary heads ran."""
        kernels = self._kernels_for(x)
        if kernels is None and isinstance(x, RawImages):
            x = x.normalized()
        y: Any = x
        aux = []
        for layers, head in self.stages(with_kernels=kernels is not None):
            first, *followers = layers
            y = first(y, *followers) if kernels is None else kernels.stage(layers, y)
            if self.training and head is not None:
                logits, y = (head(y), y) if kernels is None else kernels.head(head, y)
                aux.append(logits)
        return Output(y, tuple(aux)) if aux else y

    def _kernels_for(self, x: Tensor | RawImages) -> "Kernels | None":
        # The kernel that reads the pixels has no backward pass.
        if self.kernels is None or not isinstance(x, RawImages) or x.pixels.requires_grad:
            return None
        return None if why_uncovered(self, *x.pixels.shape[:3]) else self.kernels


def layer_by_layer(model: nn.Module) -> nn.Module:
    """Turns the rewrites off, so that every module is called as hooks and tracers expect."""
    _set_rewrites(model, False)
    return model


def _set_rewrites(model: nn.Module, on: bool) -> None:
    for module in model.modules():
        if isinstance(module, ConvBlock | Branches | ResponseNorm):
            module.rewrite = on
