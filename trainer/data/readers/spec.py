"""The description of one split, in plain values."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

Options = dict[str, Any]


@dataclass(frozen=True)
class SplitSpec:
    """docs/data.md lists the readers and their options."""

    reader: str
    # The folder that the paths start from.
    root: str
    # The folder or file that data.train would name, and then all else that the reader uses.
    paths: list[str]
    options: Options = field(default_factory=dict)
    # The zip archives that count as folders.
    archives: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    # The names of the images that the tables in `data.exclude` list.
    omitted: list[str] = field(default_factory=list)
    # Other splits, whose images are left out of this one.
    without: list[str] = field(default_factory=list)
    # Label -> its class, where they differ. The class "" leaves the label's images out.
    classes: dict[str, str] = field(default_factory=dict)


Description = dict[str, SplitSpec]


def description_from(values: dict[str, Any]) -> Description:
    return {split: SplitSpec(**spec) for split, spec in values.items()}


def folder_class(folder: str, levels: list[Any]) -> str:
    """The parts of the folder's path in the slice `levels`. Empty if it lies above them."""
    return re.sub(r"(?i)\.zip$", "", "/".join(folder.split("/")[slice(*levels)]))


def name_prefix(path: str) -> str:
    """A file's name without its extension and its last number: `cat` for `cat.12.jpg`."""
    return re.sub(r"[\W_]*\d+\)?$", "", os.path.splitext(os.path.basename(path))[0])
