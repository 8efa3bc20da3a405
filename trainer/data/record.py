"""What a checkpoint remembers of its run's images, so that `eval` can tell them from new ones."""

import base64
import os
import zlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trainer.data.contents import Contents, Mask, among
from trainer.system.errors import UserError

FORMAT = 1


class Coverage(StrEnum):
    """How much of the training split a record lists."""

    ALL = "all"
    # Images spread over the whole of a large split, with some of each class.
    SAMPLE = "sample"
    # An image that is not listed may have been trained on all the same.
    UNSURE = "unsure"


def _no_contents() -> Contents:
    return np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class DataRecord:
    """The default describes weights from elsewhere, which have seen none of the user's images."""

    coverage: Coverage = Coverage.ALL
    trained: Contents = field(default_factory=_no_contents)
    # What the weights that the run started from were trained on.
    inherited: Contents = field(default_factory=_no_contents)
    # The validation images in their order, with their labels. Empty if they were not read.
    validated: Contents = field(default_factory=_no_contents)
    validated_labels: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    # The names of the validation images, when they were held out from the training split.
    held_out: list[str] = field(default_factory=list)
    # The run was started by version 0.1.0, and resumes with that version's splits.
    as_released: bool = False

    def was_trained_on(self, contents: Contents) -> Mask:
        return among(contents, self.trained) | among(contents, self.inherited)

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "coverage": self.coverage.value,
            "trained": _encoded(self.trained.astype("<u8").tobytes()),
            "inherited": _encoded(self.inherited.astype("<u8").tobytes()),
            "validated": _encoded(self.validated.astype("<u8").tobytes()),
            "validated_labels": _encoded(self.validated_labels.astype("<i4").tobytes()),
            "held_out": _encoded(os.fsencode("\0".join(self.held_out))),
            "as_released": self.as_released,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        try:
            if values["format"] > FORMAT:
                raise UserError(
                    "the checkpoint's data_record is of a newer version; upgrade trainer"
                )
            names = os.fsdecode(_decoded(values["held_out"]))
            return cls(
                Coverage(values["coverage"]),
                np.frombuffer(_decoded(values["trained"]), "<u8"),
                np.frombuffer(_decoded(values["inherited"]), "<u8"),
                np.frombuffer(_decoded(values["validated"]), "<u8"),
                np.frombuffer(_decoded(values["validated_labels"]), "<i4"),
                names.split("\0") if names else [],
                values["as_released"],
            )
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise UserError(f"the checkpoint's data_record is damaged ({error})") from None


def _encoded(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _decoded(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))
