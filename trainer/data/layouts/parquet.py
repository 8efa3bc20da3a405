"""Parquet files as Hugging Face writes them. The columns are told by their types."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from trainer.config.data import DataConfig
from trainer.data.index import Entry, Index
from trainer.data.layouts import columns, words
from trainer.data.layouts.labels import cleaned, is_missing, merged_spellings, without_missing
from trainer.data.layouts.source import Ambiguous, Source
from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError, missing_extra

LAYOUT = "parquet"


class Schema(NamedTuple):
    image: str
    # The leaf column that holds the images' bytes.
    content: str
    label: str | None
    numbering: dict[str, str]


def source(tree: Tree, shards: list[str], data: DataConfig) -> Source:
    return Source(LAYOUT, tuple(shards), lambda: _read(tree, shards, data))


def has_labels(tree: Tree, shard: str, data: DataConfig) -> bool:
    with _opened(tree.watch(shard)) as file:
        label = _schema(tree.root / shard, file, data).label
        values = file.read([label]).column(0).unique().to_pylist() if label else []
    return not all(is_missing(_text(value)) for value in values)


def class_names(feature: Any) -> dict[str, str]:
    """The names of a Hugging Face `ClassLabel`, by number."""
    names = feature.get("names", ()) if isinstance(feature, dict) else ()
    return {str(number): str(name) for number, name in enumerate(names)}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("reading parquet files", "parquet") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError):
        raise UserError(f"{path} is truncated or damaged; download it again") from None


def _schema(path: Path, file: Any, data: DataConfig) -> Schema:
    from pyarrow import types

    schema = file.schema_arrow
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    leaves = {column.path for column in file.schema}
    contents = {name: f"{name}.bytes" for name in schema.names if f"{name}.bytes" in leaves}
    scalars = []
    for field in schema:
        if types.is_binary(field.type) or types.is_large_binary(field.type):
            contents[field.name] = field.name
        elif not types.is_nested(field.type):
            scalars.append(field.name)
    photos = [name for name in contents if not words.says_masks(name)]
    images = [name for name in photos if name == "image"] or photos
    image = _chosen(path, "image_column", data.image_column, schema.names, images)
    if image is None or image not in contents:
        raise UserError(
            f"{path} has no column of images by that name or type; "
            "if it only lists files and labels, save it as CSV"
        )
    labels = (
        [name for name in scalars if name.lower() == "label"]
        or [name for name in scalars if class_names(features.get(name))]
        or [name for name in scalars if columns.is_label_name(name)]
        or [name for name in scalars if _may_be_label(name, schema.field(name).type)]
    )
    label = _chosen(path, "label_column", data.label_column, schema.names, labels)
    if label is not None and label not in scalars:
        raise UserError(f"column {label} of {path} does not hold one class for each image")
    return Schema(image, contents[image], label, class_names(features.get(label)))


def _may_be_label(name: str, kind: Any) -> bool:
    from pyarrow import types

    is_other = columns.is_image_name(name) or columns.is_no_label_name(name)
    return not is_other and not name.startswith("__") and not types.is_floating(kind)


def _chosen(
    path: Path, key: str, wanted: str | None, header: list[str], candidates: list[str]
) -> str | None:
    if wanted is not None:
        column = columns.position(wanted, header)
        if column is None:
            raise columns.no_such_column(path, key, wanted, header)
        return header[column]
    if len(candidates) > 1:
        options = {
            columns.column_option(key, header, header.index(name)): f"column {name}"
            for name in candidates
        }
        raise Ambiguous(f"{path} has several columns that could be the {key[:5]}", options)
    return candidates[0] if candidates else None


def _text(value: object) -> str:
    return "" if value is None else cleaned(str(value))


def _read(tree: Tree, shards: list[str], data: DataConfig) -> Index:
    first = tree.watch(shards[0])
    total = re.search(r"-of-(\d+)", first.name)
    if total and int(total[1]) > len(shards):
        raise UserError(
            f"{first} is one of {int(total[1])} files, but there are {len(shards)}; "
            "finish the download"
        )
    with _opened(first) as file:
        schema = _schema(first, file, data)
    if schema.label is None:
        raise UserError(f"{first} has no column of labels; name one with data.label_column")
    index = Index.build(tree.root, LAYOUT, _entries(tree, shards, schema), "parquet")
    index = merged_spellings(without_missing(index))
    return replace(index, numbering=schema.numbering, column=schema.content)


def _entries(tree: Tree, shards: list[str], schema: Schema) -> Iterator[Entry]:
    path_column = f"{schema.image}.path"
    for shard in shards:
        with _opened(tree.watch(shard)) as file:
            leaves = {column.path for column in file.schema}
            if not {schema.content, schema.label} <= leaves:
                raise UserError(f"{tree.root / shard} has other columns than {shards[0]}")
            wanted = [name for name in (path_column, schema.label) if name in leaves]
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, wanted).flatten()
                for row, values in enumerate(table.to_pylist()):
                    name = f"{shard}/{group}.{row}/{values.get(path_column) or 'image'}"
                    yield Entry(name, _text(values[schema.label]), shard, group, row)
