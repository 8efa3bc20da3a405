"""WebDataset shards: tars in which the files of one sample share a key.

The key is a file's path up to the first dot of its name, and the rest names the field.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from trainer.config.data import DataConfig
from trainer.data.index import Entry, Index
from trainer.data.layouts import columns, tars, words
from trainer.data.layouts.labels import cleaned, is_missing, merged_spellings, without_missing
from trainer.data.layouts.parquet import class_names
from trainer.data.layouts.source import Ambiguous, Source, option, some
from trainer.data.layouts.tree import IMAGE_NAME, Tree
from trainer.system.console import progress
from trainer.system.errors import UserError

LAYOUT = "WebDataset"
Sample = dict[str, tars.Member]


def source(tree: Tree, scope: str, shards: list[str], split: str, data: DataConfig) -> Source:
    def read() -> Index:
        info = read_info(tree, scope)
        present = {os.path.basename(path) for path in shards}
        for name, details in info.get("splits", {}).items():
            for listed in details.get("filenames", ()) if words.split_of(name) == split else ():
                if os.path.basename(listed) not in present:
                    raise UserError(f"{tree.root / scope} lacks {listed}, which its metadata lists")
        index = Index.build(tree.root, LAYOUT, _entries(tree, shards, data), "tar")
        index = merged_spellings(without_missing(index))
        return replace(index, numbering=numbering(info, data.label_column))

    return Source(LAYOUT, tuple(shards), read)


def has_labels(tree: Tree, shard: str, data: DataConfig) -> bool:
    with tree.watch(shard).open("rb") as file:
        samples = _samples(tars.members(file, limit=200))
        return not all(is_missing(_label(file, sample, data.label_column)) for sample in samples)


def read_info(tree: Tree, scope: str) -> dict[str, Any]:
    found = tree.find_any("_info.json", "info.json", "dataset_info.json", folder=scope)
    try:
        return dict(json.load(tree.open(found))) if found else {}
    except (ValueError, TypeError):
        raise UserError(
            f"{tree.root / str(found)} is not a JSON object; fix or remove it"
        ) from None


def numbering(info: dict[str, Any], field: str | None = None) -> dict[str, str]:
    features = info.get("features", {})
    return class_names(features.get(field or "label") or features.get("cls"))


def _samples(members: list[tars.Member]) -> list[Sample]:
    """A field that comes again under one key begins a new sample."""
    samples: list[Sample] = []
    latest: dict[str, Sample] = {}
    labelled = {member.name[:-4] for member in members if member.name.endswith(".cls")}
    labelled |= {member.name[:-5] for member in members if member.name.endswith(".json")}
    # Some writers leave dots in their keys: `a.v2.jpg` with `a.v2.cls` is a sample of its own.
    dotted = labelled & {IMAGE_NAME.sub("", member.name) for member in members}
    for member in members:
        key, _, field = member.name.rpartition(".")
        if key not in dotted:
            field = os.path.basename(member.name).partition(".")[2]
            key = member.name.removesuffix("." + field)
        if key not in latest or field.lower() in latest[key]:
            latest[key] = {}
            samples.append(latest[key])
        latest[key][field.lower()] = member
    return samples


def _entries(tree: Tree, shards: list[str], data: DataConfig) -> Iterator[Entry]:
    with progress("index", len(shards), "shard") as bar:
        for shard in shards:
            entries = []
            with tree.watch(shard).open("rb") as file:
                for sample in _samples(tars.members(file)):
                    if image := _image(file, sample, data.image_column):
                        label = _label(file, sample, data.label_column)
                        entries.append(Entry(f"{shard}/{image.name}", label, shard, *image[1:]))
            if entries and not any(entry.label for entry in entries):
                raise UserError(
                    f"{tree.root / shard} has no labels (.cls, or label in .json); name their "
                    "field with data.label_column, or unpack it if it holds class folders"
                )
            yield from entries
            bar.update()


def _image(file: BinaryIO, sample: Sample, wanted: str | None) -> tars.Member | None:
    fields = [field for field in sample if IMAGE_NAME.search("." + field)]
    if wanted and fields:
        named = [field for field in fields if wanted.lower() in (field, field.partition(".")[0])]
        if not named:
            raise UserError(f"{file.name} has no image field {wanted}; it has {some(fields)}")
        return sample[named[0]]
    if len(fields) > 1:
        fields = [field for field in fields if not words.says_masks(field)] or fields
        # A PNG beside a JPEG is its mask or depth map.
        fields = [field for field in fields if field.endswith(("jpg", "jpeg"))] or fields
    if len(fields) > 1:
        options = {option("image_column", field): sample[field].name for field in fields}
        raise Ambiguous(f"{file.name} has several images in a sample", options)
    return sample[fields[0]] if fields else None


def _label(file: BinaryIO, sample: Sample, wanted: str | None) -> str:
    """Empty if the sample has none."""

    def text(field: str) -> str:
        member = sample[field]
        return os.pread(file.fileno(), member.size, member.offset).decode("utf-8-sig")

    plain = [
        field for field in sample if not IMAGE_NAME.search("." + field) and "json" not in field
    ]
    if wanted:
        fields = [field for field in plain if wanted.lower() in (field, field.partition(".")[0])]
    elif "cls" in sample:
        fields = ["cls"]
    else:
        fields = [field for field in plain if any(map(columns.is_label_name, field.split(".")))]
    if len(fields) > 1:
        options = {option("label_column", field): sample[field].name for field in fields}
        raise Ambiguous(f"{file.name} has several labels in a sample", options)
    try:
        if fields:
            return _integer_or_name(text(fields[0]))
        for field in sample:
            if field.endswith("json"):
                values = dict(json.loads(text(field)))
                names = [wanted] if wanted else ["label", *filter(columns.is_label_name, values)]
                found = [values[name] for name in names if values.get(name) is not None]
                if found and not isinstance(found[0], list | dict):
                    return _integer_or_name(str(found[0]))
    except (ValueError, TypeError):
        name = next(iter(sample.values())).name
        raise UserError(f"{file.name} has an unreadable label for {name}") from None
    return ""


def _integer_or_name(text: str) -> str:
    label = cleaned(text)
    return str(int(label)) if label.isdecimal() else label
