"""Hugging Face parquet files, with an `image` column of {bytes, path} and a `label` column."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from trainer.data.index import Entry, Index
from trainer.data.layouts.tree import Tree
from trainer.data.layouts.webdataset import label_names
from trainer.system.errors import UserError


def read(tree: Tree, split: str) -> Index | None:
    shards = tree.shards(split, ".parquet")
    if not shards:
        return None
    total = re.search(r"-of-(\d+)", shards[0])
    if total and int(total[1]) != len(shards):
        raise UserError(
            f"{tree.root / shards[0]} is one of {int(total[1])} files, but there are "
            f"{len(shards)}; finish the download"
        )
    numbering: dict[str, str] = {}
    index = Index.build(tree.root, "parquet", _entries(tree, shards, numbering), "parquet")
    return replace(index, numbering=numbering)


def _entries(tree: Tree, shards: list[str], numbering: dict[str, str]) -> Iterator[Entry]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError("reading parquet files needs pyarrow: pip install pyarrow") from None
    for shard in shards:
        path = tree.watch(shard)
        try:
            file = pyarrow.parquet.ParquetFile(path)
            if not {"image.bytes", "label"} <= {column.path for column in file.schema}:
                raise UserError(f"{path} needs the columns image {{bytes, path}} and label")
            metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            numbering |= label_names(metadata.get("info", {}))
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, ["image.path", "label"]).flatten()
                for row, values in enumerate(table.to_pylist()):
                    name = f"{shard}/{group}.{row}/{values.get('image.path') or 'image'}"
                    if values["label"] in (None, -1):
                        raise UserError(f"{tree.root / name} has no label")
                    yield Entry(name, str(values["label"]), shard, group, row)
        except (pyarrow.ArrowException, OSError):
            raise UserError(f"{path} is truncated or damaged; download it again") from None
