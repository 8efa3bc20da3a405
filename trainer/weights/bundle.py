"""Weights with all that is needed to use them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from trainer.config.model import ModelConfig
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.models.anatomy import blank_head
from trainer.models.build import check_crop, check_tensors, inference_tensors, meta_model
from trainer.models.registry import MODELS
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
    # The file names no classes, so they are the numbers of the outputs.
    is_unnamed: bool = False
    # An ONNX graph, which runs in place of the tensors.
    onnx: bytes | None = None

    def check(self, reference: str) -> None:
        """Refuses weights that cannot classify as they are."""
        if not self.classes:
            raise UserError(f"{reference} has no classifier", f"train one with init={reference}")
        check_tensors(
            meta_model(self.model, len(self.classes), with_aux=False).state_dict(),
            inference_tensors(self.model, self.tensors),
            f"{reference} does not fit {self.model.arch or self.model.name}",
        )

    def with_blank_head(self, classes: Sequence[str]) -> Self:
        tensors = self.tensors | blank_head(self.model, len(classes))
        return replace(self, tensors=tensors, classes=list(classes), is_unnamed=False)

    def at_crop(self, crop: int | None = None) -> Self:
        """For another crop, or for their own. A position embedding is resampled to suit it."""
        entry, model, tensors = MODELS[self.model.name], self.model, self.tensors
        preprocessing = self.preprocessing.at_crop(crop)
        if model.size != preprocessing.crop and entry.is_built_for_size(model):
            model = replace(model, size=preprocessing.crop)
            tensors = entry.resized(model, len(self.classes), tensors)
        check_crop(model, preprocessing.crop)
        return replace(self, model=model, tensors=tensors, preprocessing=preprocessing)
