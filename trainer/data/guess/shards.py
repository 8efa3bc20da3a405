"""Describing parquet files and WebDataset shards."""

import json
import os
import re
from dataclasses import replace
from functools import cache
from typing import Any

from trainer.data.guess import columns, words
from trainer.data.guess.columns import Columns
from trainer.data.guess.context import Context
from trainer.data.guess.question import Question
from trainer.data.readers import parquet, webdataset
from trainer.data.readers.spec import Description, SplitSpec
from trainer.system.errors import UserError

SUFFIXES = (".parquet", ".tar")
IMAGENET_TAR = re.compile(r"(ilsvrc201[02]_.*|patch_images|n\d{8})\.tar", re.IGNORECASE)


def shard_files(context: Context, folder: str) -> list[str]:
    paths = [path for path in context.files(folder, *SUFFIXES) if not context.tree.is_zipped(path)]
    return [path for path in paths if not IMAGENET_TAR.fullmatch(os.path.basename(path))]


def describe(context: Context, scope: str, paths: list[str], split: str | None) -> Description:
    """Shards of no `split` are the training split, unless a column divides them."""
    if shards := [path for path in paths if path.lower().endswith(".parquet")]:
        spec, table = _parquet(context, shards)
    else:
        spec, table = _webdataset(context, scope, paths, split)
    declared = [table.header.index(name) for name in spec.options.pop("declared")]
    label = table.label(context.data, declared)
    if len(label) != 1 or (split == "test" and not table.values(label[0])):
        raise UserError(
            f"{table.where} has no column of labels",
            "name one with data.label_column, or unpack it if it holds class folders",
        )
    name = table.header[label[0]]
    if spec.reader == "parquet":
        spec.options["label"] = name
    else:  # A sample that lacks the field may call it something else.
        others = [other for other in table.header if columns.is_headed(columns.LABEL, other)]
        spec.options["label"] = [name, *([] if context.data.label_column else others)]
    if split in ("train", None):
        group = table.group(context.data, lambda: table.cells(label[0]), context.notes)
        spec.options.update({} if group is None else {"group": table.header[group]})
    if split or table.split is None:
        return {split or "train": spec}
    column = table.header[table.split]
    return {
        name: replace(spec, options=spec.options | {"where": [column, cells]})
        for name, cells in table.splits().items()
    }


def _parquet(context: Context, shards: list[str]) -> tuple[SplitSpec, Columns]:
    tree = context.tree
    where = tree.watch(shards[0])
    with parquet.opened(where) as file:
        header, info = file.schema_arrow.names, parquet.info_of(file)
        leaves = {leaf.path for leaf in file.schema}
        binary = [field.name for field in file.schema_arrow if "binary" in str(field.type)]
    images = [name for name in header if f"{name}.bytes" in leaves or name in binary]
    if not images:
        raise UserError(f"{where} holds no images", "if it lists files and labels, save it as CSV")
    image = _image_field(context, where, [name for name in images if name == "image"], images)
    skipped = [at for at, name in enumerate(header) if name in images or name.startswith("__")]
    table = Columns(where, header, lambda at: parquet.column(tree, shards, header[at])[0], skipped)
    declared = [name for name in header if parquet.class_names(info, name)]
    leaf = image if image in leaves else f"{image}.bytes"
    return context.spec("parquet", shards, image=leaf, declared=declared), table


def _webdataset(
    context: Context, scope: str, shards: list[str], split: str | None
) -> tuple[SplitSpec, Columns]:
    tree = context.tree
    where, info = tree.root / shards[0], _info(context, scope, shards, split)
    first = list(webdataset.samples(tree, shards[:1]))
    header = list({name: None for sample in first for name in sample.cells})
    # Other shards are opened only if the headers do not settle the columns.
    rows = cache(lambda: [sample.cells for sample in webdataset.samples(tree, shards)])
    table = Columns(where, header, lambda at: [row.get(header[at], "") for row in rows()], ())
    fields = list(max((sample.images for sample in first), key=len, default=()))
    # A PNG beside a JPEG is its mask or depth map.
    photos = [name for name in fields if name.endswith(("jpg", "jpeg"))]
    image = [_image_field(context, where, photos, fields)] if fields else []
    names = parquet.class_names(info, context.data.label_column or "label")
    numbering = dict(enumerate(names or parquet.class_names(info, "cls")))
    declared = [name for name in header if any(part == "cls" for part in name.split("."))]
    options = {"image": image, "names": {str(number): name for number, name in numbering.items()}}
    return context.spec("webdataset", shards, declared=declared, **options), table


def _image_field(context: Context, where: object, likely: list[str], fields: list[str]) -> str:
    if (wanted := context.data.image_column) is not None:
        short = [name if wanted == name else name.partition(".")[0] for name in fields]
        return fields[columns.position(where, short, "image_column", wanted)]
    fields = likely or fields
    fields = [name for name in fields if not words.says_masks(name)] or fields
    if len(fields) > 1:
        answers = ({"image_column": name} for name in fields)
        raise Question(f"{where} has several images in a row", answers)
    return fields[0]


def _info(context: Context, scope: str, shards: list[str], split: str | None) -> dict[str, Any]:
    """The metadata beside the shards. Refuses shards that it says are incomplete."""
    tree = context.tree
    found = tree.find(scope, "_info.json", "info.json", "dataset_info.json")
    try:
        info = dict(json.load(tree.open(found))) if found else {}
    except (ValueError, TypeError):
        raise UserError(
            f"{tree.root / str(found)} is not a JSON object", "fix or remove it"
        ) from None
    present = set(map(os.path.basename, shards))
    for name, details in info.get("splits", {}).items():
        listed = details.get("filenames", ()) if words.split_of(name) == (split or "train") else ()
        if lacking := set(map(os.path.basename, listed)) - present:
            raise UserError(f"{tree.root / scope} lacks {min(lacking)}, which its metadata lists")
    return info
