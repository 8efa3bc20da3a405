"""All that a run stores about its data, as one plain value."""

import base64
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import xxhash

from trainer.data.contents import Contents
from trainer.data.index import Index, Rows
from trainer.data.readers.spec import Description, description_from
from trainer.system.errors import UserError

FORMAT = 2
_ARRAYS = {"trained": "<u8", "validated": "<u8", "copies": "<u8"}
_ARRAYS |= {"held_out": "<i8", "left_out": "<i8"}


@dataclass(frozen=True, eq=False)
class DataRecord:
    """The default describes weights from elsewhere, which have seen none of the user's images."""

    # The content hashes of what the weights learnt from, through `init=` and teachers too.
    trained: Contents = field(default_factory=lambda: np.empty(0, np.uint64))
    validated: Contents = field(default_factory=lambda: np.empty(0, np.uint64))
    # The validation images that choose no checkpoint, because they copy training images.
    copies: Contents = field(default_factory=lambda: np.empty(0, np.uint64))
    # False if the weights may have been trained on other images too.
    complete: bool = True
    # Where the training images were, from `place_of`.
    place: str = ""

    # The rest is for resuming: how the data was read, under which root and settings.
    description: Description = field(default_factory=dict)
    root: str = ""
    settings: str = ""
    # The rows of the training split that were set aside for validation, and as a fold.
    held_out: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    left_out: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    fingerprint: str = ""
    # Likewise for the photos of data.unlabelled.
    unlabelled: str = ""

    def for_export(self) -> Self:
        """Without any name or path, because exports get published."""
        return type(self)(self.trained, self.validated, self.copies, self.complete, self.place)

    def as_json(self) -> dict[str, Any]:
        arrays = {name: encoded(getattr(self, name), dtype) for name, dtype in _ARRAYS.items()}
        specs = {split: asdict(spec) for split, spec in self.description.items()}
        return {"format": FORMAT, **vars(self), **arrays, "description": specs}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        try:
            values = dict(stored)
            if values.pop("format") > FORMAT:
                raise UserError(
                    "the checkpoint's data_record is of a newer version", "upgrade trainer"
                )
            values |= {name: decoded(values[name], dtype) for name, dtype in _ARRAYS.items()}
            values["description"] = description_from(values["description"])
            return cls(**values)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"the checkpoint's data_record is damaged ({error})") from None


def place_of(index: Index) -> str:
    """A hash of the folder that holds the images, whichever root they were reached from."""
    first, last = index.locations(np.array([0, len(index) - 1]))
    folder = os.path.commonpath([os.path.abspath(first.path), os.path.abspath(last.path)])
    return place_of_folder(folder)


def place_of_folder(folder: str | os.PathLike[str]) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(os.path.realpath(folder)))


def encoded(values: np.ndarray, dtype: str = "<u8") -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def decoded(text: str, dtype: str = "<u8") -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype)
