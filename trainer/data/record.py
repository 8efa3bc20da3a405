"""What a checkpoint remembers of its run's images, so that `eval` can tell them from new ones."""

import base64
import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.data.contents import Contents, Mask, hash_names
from trainer.data.index import Index
from trainer.system.errors import UserError

FORMAT = 1


class Coverage(StrEnum):
    """How much of the training split a record lists."""

    ALL = "all"
    # Images spread over the whole of a large split, with some of each class.
    SAMPLE = "sample"
    # An image that is not listed may have been trained on all the same.
    UNSURE = "unsure"
    # It is not even known whether images were held out, as for an export of version 0.1.0.
    NONE = "none"


def _no_contents() -> Contents:
    return np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class HashedNames:
    """File names that can be looked for but not read, because exports get published."""

    exact: Contents = field(default_factory=_no_contents)
    # Without letter case, and without the folders that all the names share.
    loose: Contents = field(default_factory=_no_contents)

    @classmethod
    def of(cls, names: list[str]) -> Self:
        return cls(hash_names(names), hash_names(_loosened(names))) if names else cls()

    def __len__(self) -> int:
        return len(self.exact)

    def find(self, index: Index) -> Mask:
        return np.isin(hash_names(index.names()), self.exact)

    def find_alike(self, index: Index) -> Mask:
        """Also under another root, or in another letter case."""
        names = index.names()
        exact = np.isin(hash_names(names), self.exact)
        loose = np.isin(hash_names(_loosened(names)), self.loose)
        return exact if exact.sum() >= loose.sum() else loose


def _loosened(names: list[str]) -> list[str]:
    folder = os.path.commonpath({name.rpartition("/")[0].lstrip("/") for name in names})
    return [name.lstrip("/").removeprefix(f"{folder}/").casefold() for name in names]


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
    held_out: HashedNames = field(default_factory=HashedNames)
    # Where the training images were, from `place_of`.
    place: str = ""
    # The run was started by version 0.1.0, and resumes with that version's splits.
    as_released: bool = False

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "coverage": self.coverage.value,
            "trained": _encoded(self.trained),
            "inherited": _encoded(self.inherited),
            "validated": _encoded(self.validated),
            "validated_labels": _encoded(self.validated_labels, "<i4"),
            "held_out": _encoded(self.held_out.exact),
            "held_out_loosely": _encoded(self.held_out.loose),
            "place": self.place,
            "as_released": self.as_released,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        try:
            if values["format"] > FORMAT:
                raise UserError(
                    "the checkpoint's data_record is of a newer version; upgrade trainer"
                )
            return cls(
                Coverage(values["coverage"]),
                _decoded(values["trained"]),
                _decoded(values["inherited"]),
                _decoded(values["validated"]),
                _decoded(values["validated_labels"], "<i4"),
                HashedNames(_decoded(values["held_out"]), _decoded(values["held_out_loosely"])),
                values["place"],
                values["as_released"],
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"the checkpoint's data_record is damaged ({error})") from None


def place_of(index: Index) -> str:
    """A hash of the folder that holds the images, whichever root they were reached from."""
    first, last = index.locations(np.array([0, len(index) - 1]))
    folder = os.path.commonpath([os.path.abspath(first.path), os.path.abspath(last.path)])
    return place_of_folder(folder)


def place_of_folder(folder: str | os.PathLike[str]) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(os.path.realpath(folder)))


def _encoded(values: np.ndarray, dtype: str = "<u8") -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _decoded(text: str, dtype: str = "<u8") -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype)
