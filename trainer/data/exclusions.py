"""`data.exclude`: paths and patterns under the root, and tables that list images by name."""

import os
from collections.abc import Collection, Iterator
from glob import has_magic
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data.index import SPLITS
from trainer.data.readers.spec import Description
from trainer.data.readers.text import NOT_DATA, read_lines, separated
from trainer.data.readers.tree import IMAGE_NAME, Tree, Trees
from trainer.system.errors import UserError


def tables(data: DataConfig) -> list[str]:
    """The CSV files outside the data set. One inside it is a label file to leave out."""
    places = [os.path.abspath(at) for key in ("root", *SPLITS) if (at := getattr(data, key))]

    def is_in_data(entry: str, place: str) -> bool:
        meanings = os.path.abspath(entry), os.path.abspath(os.path.join(place, entry))
        return any(Path(path).is_relative_to(place) and os.path.exists(path) for path in meanings)

    return [
        entry
        for entry in data.exclude or ()
        if entry.lower().endswith(".csv") and os.path.isfile(entry)
        if not any(is_in_data(entry, place) for place in places)
    ]


def patterns(data: DataConfig) -> list[str]:
    """The entries that are no tables."""
    listed = tables(data)
    return [entry for entry in data.exclude or () if entry not in listed]


def check_paths(trees: Trees, found: Description, data: DataConfig) -> None:
    """Refuses a path that no split has, since a misspelt one would leave its images in."""
    for at, entry in enumerate(patterns(data)):
        exists = (trees.of(spec).exists(spec.exclude[at]) for spec in found.values())
        if found and not has_magic(entry) and not any(exists):
            advice = "give its path from data.root, or a table's from the working folder"
            raise UserError(f"data.exclude={entry} does not exist", advice)


def listed_images(table: str, names: Collection[str]) -> Iterator[str]:
    """The one of `names` that each row gives."""
    for line, cell in _path_cells(table):
        # Our tables put an apostrophe before a name that a spreadsheet would run as a formula.
        spellings = cell, cell.removeprefix("'"), cell.strip()
        name = next((name for name in spellings if name in names), None)
        if name:
            yield name
        elif IMAGE_NAME.search(cell) or not NOT_DATA.match(cell):
            problem = (
                f"lists {cell!r}, which is no image of the data set" if cell else "has no path"
            )
            raise UserError(f"{table} line {line} {problem}", "correct the row or remove it")


def _path_cells(table: str) -> list[tuple[int, str]]:
    """Each cell under the header `path`, with its line. The header shows the separator."""
    lines = read_lines(Tree(Path()), table)
    for at, (_, text) in enumerate(lines):
        for separator in "\t;,":
            header = [cell.strip(' "').lower() for cell in text.split(separator)]
            if "path" in header:
                column = header.index("path")
                rows = separated(Path(table), lines[at + 1 :], separator, strict=True)
                return [(line, "".join(cells[column : column + 1])) for line, cells in rows]
    raise UserError(f"{table} has no column headed path", "list the images to leave out under one")
