"""WebDataset shards: tars in which the files of one sample share a key.

The key is a file's path up to the first dot of its name, and the rest names the field.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from trainer.data.index import Entry, Index
from trainer.data.readers import tars
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.text import cleaned, json_cell
from trainer.data.readers.tree import IMAGE_NAME, Tree
from trainer.system.console import progress
from trainer.system.errors import UserError

# A longer field, such as an array of features, holds no label.
LONGEST_FIELD = 1 << 16


class Sample(NamedTuple):
    shard: str
    images: dict[str, tars.Member]
    # The text of each other field, and each value of a JSON field under its own key.
    cells: dict[str, str]


def samples(tree: Tree, shards: list[str]) -> Iterator[Sample]:
    """Those that have an image."""
    with progress("index", len(shards), "shard") as bar:
        for shard in shards:
            with tree.watch(shard).open("rb") as file:
                for fields in _grouped(tars.members(file)):
                    images = {at: fields[at] for at in fields if IMAGE_NAME.search("." + at)}
                    if images:
                        yield Sample(shard, images, _cells(file, fields))
            bar.update()


def _grouped(members: list[tars.Member]) -> list[dict[str, tars.Member]]:
    """A field that comes again under one key begins a new sample."""
    found: list[dict[str, tars.Member]] = []
    latest: dict[str, dict[str, tars.Member]] = {}
    names = [member.name for member in members]
    labelled = {name.rpartition(".")[0] for name in names if name.endswith((".cls", ".json"))}
    # Some writers leave dots in their keys: `a.v2.jpg` with `a.v2.cls` is a sample of its own.
    dotted = labelled & {IMAGE_NAME.sub("", name) for name in names}
    for member in members:
        key, _, field = member.name.rpartition(".")
        if key not in dotted:
            field = os.path.basename(member.name).partition(".")[2]
            key = member.name.removesuffix("." + field)
        if key not in latest or field.lower() in latest[key]:
            latest[key] = {}
            found.append(latest[key])
        latest[key][field.lower()] = member
    return found


def _cells(file: BinaryIO, fields: dict[str, tars.Member]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for field, member in fields.items():
        if member.size > LONGEST_FIELD or IMAGE_NAME.search("." + field):
            continue
        text = os.pread(file.fileno(), member.size, member.offset).decode("utf-8-sig", "replace")
        if not field.endswith("json"):
            cells[field] = text.strip()
            continue
        try:
            cells = {key: json_cell(value) for key, value in json.loads(text).items()} | cells
        except (ValueError, AttributeError):
            raise UserError(f"{member.name} in {file.name} is not a JSON object") from None
    return cells


def read(tree: Tree, spec: SplitSpec) -> Index:
    options = spec.options
    column, values = options.get("where", ("", [""]))
    entries = []
    labelled = set()
    for shard, images, cells in samples(tree, spec.paths):
        label = cleaned(next((cells[name] for name in options["label"] if name in cells), ""))
        if label:
            labelled.add(shard)
        # A set may mix formats, so a sample's only image needs no name.
        fields = [name for name in options["image"] if name in images] or list(images)
        if len(fields) > 1 and fields[0] not in options["image"]:
            raise UserError(f"{tree.root / shard} has other image fields than {spec.paths[0]}")
        if cells.get(column, "") in values:
            name, offset, size = images[fields[0]]
            label = str(int(label)) if label.isdecimal() else label
            subject = cells.get(options.get("group", ""), "")
            entries.append(Entry(f"{shard}/{name}", label, shard, offset, size, subject))
    if bare := {entry.archive for entry in entries} - labelled:
        raise UserError(f"{tree.root / min(bare)} has no labels, as the other shards have")
    return replace(tree.index("WebDataset", entries, "tar"), numbering=options["names"])
