"""The registry entries of the papers' networks. Each table is imported when it is first built."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from trainer.config.model import ModelConfig
from trainer.models.entry import ModelEntry
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from torch import nn

    from trainer.data.transforms.preprocessing import Preprocessing
    from trainer.models.alexnet import Placement

_SHARED = ("dropout", "conv", "init", "activation", "norm", "pool")
_WITH_LRN = (*_SHARED, "lrn_alpha", "pool_overlap")


@dataclass(frozen=True, kw_only=True)
class PaperModel(ModelEntry):
    builder: str  # module:function
    last_layer: str = "fc"
    # The values of model.init beside he and small.
    inits: tuple[str, ...] = ()
    # The value of augment.normalize that published weights for it expect.
    normalize: str = "imagenet"

    runs_on_meta = True
    takes_any_crop = True

    def build(self, config: ModelConfig, classes: int, with_aux: bool) -> nn.Module:
        builder = resolve_name(self.builder)
        return builder(config, classes, with_aux) if self.aux_heads else builder(config, classes)

    def check(self, config: ModelConfig) -> None:
        super().check(config)
        if config.norm == "lrn" and "lrn_alpha" not in self.settings:
            raise UserError(
                f"model={config.name} has no LRN layers", "use model.norm=batch or none"
            )
        inits = ("he", "small", *self.inits)
        if config.init not in inits:
            raise UserError(f"model.init={config.init} is not one of {', '.join(inits)}")

    def preprocessing(self, config: ModelConfig) -> Preprocessing:
        from trainer.data.transforms.preprocessing import Preprocessing

        return Preprocessing.standard(config.size, self.normalize)

    def head(self, config: ModelConfig) -> str:
        return self.last_layer

    def towers(self, config: ModelConfig) -> int:
        return 2 if "towers" in self.settings and config.towers == "two" else 1

    def build_tower(self, config: ModelConfig, classes: int, placement: Placement) -> nn.Module:
        return resolve_name(self.builder)(config, classes, placement)


PAPER_MODELS = {
    "alexnet": PaperModel(
        builder="trainer.models.alexnet:alexnet",
        settings=(*_WITH_LRN, "towers"),
        smallest_crop=64,
        last_layer="fc8",
        inits=("authors", "text"),
    ),
    "googlenet": PaperModel(
        builder="trainer.models.googlenet:googlenet",
        settings=(*_WITH_LRN, "bottleneck"),
        aux_heads=("aux1", "aux2"),
        inits=("caffe",),
    ),
    "inceptionv2": PaperModel(builder="trainer.models.inceptionv2:inceptionv2", settings=_SHARED),
    "inceptionv3": PaperModel(
        builder="trainer.models.inceptionv3:inceptionv3",
        settings=(*_SHARED, "factorize"),
        smallest_crop=75,
        aux_heads=("AuxLogits",),
        normalize="symmetric",
    ),
}
