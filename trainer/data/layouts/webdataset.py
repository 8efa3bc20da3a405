"""WebDataset shards: tars in which `key.jpg` has its label in `key.cls` or `key.json`."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from trainer.data.index import Entry, Index
from trainer.data.layouts import tars
from trainer.data.layouts.tree import IMAGE_NAME, SPLIT_NAMES, Tree
from trainer.system.console import progress
from trainer.system.errors import UserError


def read(tree: Tree, split: str) -> Index | None:
    shards = [
        path
        for path in tree.shards(split, ".tar")
        if not path.lower().startswith("ilsvrc2012_")
        and not tars.CLASS_TAR.fullmatch(os.path.basename(path))
    ]
    # An archive left beside the class folders that came out of it is no shard.
    folder = tree.split_folder(split)
    if not shards or (folder and tree.children(folder)[0]):
        return None
    info = _info(tree)
    present = {os.path.basename(path) for path in shards}
    for name in SPLIT_NAMES[split]:
        for listed in info.get("splits", {}).get(name, {}).get("filenames", ()):
            if os.path.basename(listed) not in present:
                raise UserError(f"{tree.root} lacks {listed}, which its metadata lists")
    index = Index.build(tree.root, "WebDataset", _entries(tree, shards), "tar")
    return replace(index, numbering=label_names(info))


def _info(tree: Tree) -> dict[str, Any]:
    found = tree.find_any("_info.json", "info.json", "dataset_info.json")
    try:
        return dict(json.loads(tree.watch(found).read_bytes())) if found else {}
    except (ValueError, TypeError):
        raise UserError(
            f"{tree.root / str(found)} is not a JSON object; fix or remove it"
        ) from None


def label_names(info: dict[str, Any]) -> dict[str, str]:
    """The names of a Hugging Face `ClassLabel`, by number."""
    features = info.get("features", {})
    names = (features.get("label") or features.get("cls") or {}).get("names", ())
    return {str(number): str(name) for number, name in enumerate(names)}


def _entries(tree: Tree, shards: list[str]) -> Iterator[Entry]:
    with progress("index", len(shards), "shard") as bar:
        for shard in shards:
            with tree.watch(shard).open("rb") as file:
                samples: dict[str, dict[str, tars.Member]] = defaultdict(dict)
                for member in tars.members(file):
                    key, suffix = os.path.splitext(member.name)
                    samples[key]["image" if IMAGE_NAME.match(suffix) else suffix] = member
                for sample in samples.values():
                    if image := sample.get("image"):
                        label = _label(file, sample)
                        yield Entry(f"{shard}/{image.name}", label, shard, *image[1:])
            bar.update()


def _label(file: BinaryIO, sample: dict[str, tars.Member]) -> str:
    try:
        member = sample.get(".cls") or sample[".json"]
        text = os.pread(file.fileno(), member.size, member.offset).decode("utf-8-sig")
        return str(int(text if ".cls" in sample else json.loads(text)["label"]))
    except (KeyError, ValueError, TypeError):
        name = sample["image"].name
        raise UserError(f"{file.name} has no integer label (.cls) for {name}") from None
