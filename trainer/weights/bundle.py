"""Weights with all that is needed to use them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.build import check_tensors, inference_tensors, meta_model
from trainer.system.errors import UserError


@dataclass(frozen=True, eq=False)
class Weights:
    model: ModelConfig
    tensors: dict[str, Tensor]
    # Empty for a backbone that was published without a classifier.
    classes: list[str]
    preprocessing: Preprocessing
    # The images that the run set aside for validation, when its data had no such split.
    held_out: list[str] = field(default_factory=list)
    # Plain JSON values by which `eval` knows the run's images. Empty if the source has none.
    data_record: dict[str, Any] = field(default_factory=dict)
    # The checkpoint or export that they were read from. None for weights from elsewhere.
    own_file: Path | None = None

    def check(self, reference: str) -> None:
        """Refuses weights that cannot classify as they are."""
        if not self.classes:
            raise UserError(f"{reference} has no classifier", f"train one with init={reference}")
        check_tensors(
            meta_model(self.model, len(self.classes), with_aux=False).state_dict(),
            inference_tensors(self.model, self.tensors),
            f"{reference} does not fit {self.model.arch or self.model.name}",
        )
