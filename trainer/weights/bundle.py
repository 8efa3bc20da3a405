"""Weights with all that is needed to use them."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.build import check_weights, meta_model, without_aux


@dataclass(frozen=True, eq=False)
class Weights:
    model: ModelConfig
    tensors: dict[str, Tensor]
    classes: list[str]
    preprocessing: Preprocessing
    # The images that the run set aside for validation, when its data had no such split.
    held_out: list[str] = field(default_factory=list)
    # Plain JSON values by which `eval` knows the run's images. Empty if the source has none.
    data_record: dict[str, Any] = field(default_factory=dict)

    def check(self, reference: str) -> None:
        expected = meta_model(self.model, len(self.classes), with_aux=False).state_dict()
        where = f"{reference} does not fit {self.model.arch or self.model.name}"
        check_weights(expected, without_aux(self.tensors), where)
