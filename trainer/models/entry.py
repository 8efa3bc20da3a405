"""All that the package knows about a model. Settings are checked against it without torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from trainer.config.model import ModelConfig
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from trainer.data.transforms.preprocessing import Preprocessing
    from trainer.models.alexnet import Placement

_EVERY_MODELS_SETTINGS = ("name", "size", "mean", "std")


@dataclass(frozen=True, kw_only=True)
class ModelEntry(ABC):
    # The `model.*` settings that it reads, beside those that every model has.
    settings: tuple[str, ...] = ()
    smallest_crop: int = 32
    # The submodules that exist only to train, and that inference and exports leave out.
    aux_heads: tuple[str, ...] = ()

    # Whether it can be built and run on the meta device.
    runs_on_meta: ClassVar[bool] = False
    # Whether it is safe to build without drawing weights that are about to be replaced.
    can_skip_init: ClassVar[bool] = True
    # Whether every crop from `smallest_crop` up is known to fit. If not, a trial decides.
    takes_any_crop: ClassVar[bool] = False
    # Whether training from scratch uses `preprocessing` in place of the recipe's.
    has_own_preprocessing: ClassVar[bool] = False

    @abstractmethod
    def build(self, config: ModelConfig, classes: int, with_aux: bool) -> nn.Module: ...

    def check(self, config: ModelConfig) -> None:
        unset = asdict(ModelConfig(config.name))
        for key, value in asdict(config).items():
            if key not in (*_EVERY_MODELS_SETTINGS, *self.settings) and value != unset[key]:
                raise UserError(f"model={config.name} has no setting model.{key}", "remove it")

    def check_smallest_crop(self, config: ModelConfig, crop: int) -> None:
        if crop < self.smallest_crop:
            raise UserError(
                f"data.crop={crop} is too small for {config.name}",
                f"use {self.smallest_crop} or more",
            )

    def completed(self, config: ModelConfig, crop: int | None, size_is_given: bool) -> ModelConfig:
        """The checked settings, with the size that the network is built for."""
        self.check(config)
        if not size_is_given:
            size = crop if crop and self.is_built_for_size(config) else self.own_size(config)
            config = replace(config, size=size)
        self.check_smallest_crop(config, crop or config.size)
        return config

    def own_size(self, config: ModelConfig) -> int:
        return config.size

    def is_built_for_size(self, config: ModelConfig) -> bool:
        """Whether `model.size` may shape its weights, as it does a position embedding."""
        return False

    def resized(
        self, config: ModelConfig, classes: int, tensors: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Weights that were trained at another size, made to fit `config.size`."""
        return tensors

    def renamed(self, config: ModelConfig, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights that an older version of its library saved, under today's names."""
        return tensors

    def preprocessing(self, config: ModelConfig) -> Preprocessing:
        """What weights for this network usually expect, when their file does not say."""
        from trainer.data.transforms.preprocessing import Preprocessing

        return Preprocessing.standard(config.size, "imagenet")

    def head(self, config: ModelConfig) -> str | None:
        """The layer that makes the main logits. None leaves it to be found by a trial."""
        return None

    def first_layer(self, config: ModelConfig) -> str | None:
        """The convolution that reads the image. None leaves it to be found by its shape."""
        return None

    def towers(self, config: ModelConfig) -> int:
        """The parts that `parallel=split` can put on separate devices."""
        return 1

    def build_tower(self, config: ModelConfig, classes: int, placement: Placement) -> nn.Module:
        raise UserError(f"model={config.name} cannot be split")
