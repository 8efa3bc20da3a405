"""Parquet files as Hugging Face writes them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.data.index import Entry, Index
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.text import cleaned, json_cell
from trainer.data.readers.tree import Tree
from trainer.system.errors import UserError, missing_extra


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("reading parquet files", "parquet") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError):
        raise UserError(f"{path} is truncated or damaged", "download it again") from None


def class_names(info: dict[str, Any], column: str) -> list[str]:
    """The names of a Hugging Face `ClassLabel` column, in the order of their numbers."""
    feature = info.get("features", {}).get(column)
    return list(map(str, feature.get("names", ()))) if isinstance(feature, dict) else []


def info_of(file: Any) -> dict[str, Any]:
    return json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {})


def column(tree: Tree, shards: list[str], name: str) -> tuple[list[str], list[str]]:
    """A column's cells in all the shards, and the names of its numbers.

    Shards may number their classes differently, so later ones are renumbered as the first.
    """
    cells: list[str] = []
    known: list[str] = []
    for shard in shards:
        with opened(tree.watch(shard)) as file:
            if name not in file.schema_arrow.names:
                raise UserError(f"{tree.root / shard} has no column {name}, as {shards[0]} has")
            names = class_names(info_of(file), name)
            values = file.read([name]).column(0).to_pylist()
        known += [item for item in names if item not in known] if known else names
        numbers = {-1: ""} if names else {}  # How Hugging Face marks an image without a label.
        if names != known[: len(names)]:
            numbers |= {number: str(known.index(item)) for number, item in enumerate(names)}
        cells += [numbers.get(v, str(v)) if type(v) is int else json_cell(v) for v in values]
    return cells, known


def read(tree: Tree, spec: SplitSpec) -> Index:
    shards, options = spec.paths, spec.options
    total = re.search(r"-of-(\d+)", Path(shards[0]).name)
    if total and int(total[1]) > len(shards):
        raise UserError(
            f"{tree.root / shards[0]} is one of {int(total[1])} files, but there are {len(shards)}",
            "finish the download",
        )
    labels, names = column(tree, shards, options["label"])
    subjects = column(tree, shards, options["group"])[0] if "group" in options else None
    entries = [
        entry._replace(label=cleaned(labels[row]), subject=subjects[row] if subjects else "")
        for row, entry in enumerate(_entries(tree, shards, options["image"]))
    ]
    if "where" in options:
        name, values = options["where"]
        marked = zip(entries, column(tree, shards, name)[0], strict=True)
        entries = [entry for entry, cell in marked if cell in values]
    numbering = {str(number): name for number, name in enumerate(names)}
    index = tree.index("parquet", entries, "parquet")
    return replace(index, numbering=numbering, column=options["image"])


def _entries(tree: Tree, shards: list[str], image: str) -> Iterator[Entry]:
    path_column = image.removesuffix(".bytes") + ".path"
    for shard in shards:
        with opened(tree.watch(shard)) as file:
            leaves = {leaf.path for leaf in file.schema}
            if image not in leaves:
                raise UserError(f"{tree.root / shard} has other columns than {shards[0]}")
            paths = iter(())
            if path_column in leaves:
                paths = iter(file.read([path_column]).flatten().column(0).to_pylist())
            for group in range(file.num_row_groups):
                for row in range(file.metadata.row_group(group).num_rows):
                    name = f"{shard}/{group}.{row}/{next(paths, None) or 'image'}"
                    yield Entry(name, "", shard, group, row)
