"""How version 0.1.0 read a data set, faults included, so that a run that it started can resume.

These rules are frozen. They check little, since the run's fingerprint checks their result.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data.index import Entry, Index
from trainer.data.layouts import folders, ilsvrc, parquet, tars, webdataset
from trainer.data.layouts.table import read_lines
from trainer.data.layouts.tree import IMAGE_NAME, Tree, join
from trainer.data.layouts.words import folded
from trainer.system.errors import UserError

_SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation")}
_EXTENSION = r"\.(?:jpe?g|jpe|jfif|mpo|png|webp|avifs?|gif|bmp|tiff?|p[pgbn]m|jp2|hei[cf])"
_LIST_LINE = re.compile(
    rf"""["']?(?P<path>.+?{_EXTENSION})["']?(?:\ *[,;\t]\ *|\ +)
        (?:"(?P<quoted>(?:[^"]|"")+)"|(?P<label>[^,;\t"]+))[\s,;]*""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMBERED_NAME = re.compile(r"(\d+)\s*[\s,;:]\s*(.+)")


def read_split(root: Path, split: str) -> Index | None:
    tree = Tree(root)
    folder = _split_folder(tree, split)
    if index := _list_file(tree, split, folder):
        return index
    if shards := _shards(tree, split, ".parquet"):
        return parquet.source(
            tree, shards, DataConfig(image_column="image", label_column="label")
        ).read()
    shards = [path for path in _shards(tree, split, ".tar") if not ilsvrc.is_official(path)]
    if shards and not (folder and tree.subfolders(folder)):
        index = Index.build(root, webdataset.LAYOUT, _shard_entries(tree, shards), "tar")
        return replace(index, numbering=webdataset.numbering(webdataset.read_info(tree, "")))
    if folder and (flat := ilsvrc.flat_source(tree, "", folder, split)):
        return flat.read()
    holder = "" if split == "train" and _is_unsplit(tree) else folder
    if holder is not None:
        layout = folders.CLASS_FOLDERS if holder else folders.UNSPLIT
        if index := Index.build(root, layout, _folder_entries(tree, holder)):
            return index
    source = ilsvrc.archive_source(tree, "", split)
    if source is None and folder:
        source = ilsvrc.class_tars_source(tree, folder)
    return source.read() if source else None


def read_names(lines: list[str]) -> dict[int, str]:
    """The lines of a names file -> the text that names each label."""
    numbered = [match for line in lines if (match := _NUMBERED_NAME.fullmatch(line))]
    numbers = sorted(int(match[1]) for match in numbered)
    are_counted = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    if len(numbered) >= max(2, len(lines) - 1) and are_counted:
        return {int(match[1]): match[2] for match in numbered}
    return dict(enumerate(lines))


def _names(split: str) -> tuple[str, ...]:
    return (*_SPLIT_NAMES[split], f"ilsvrc2012_img_{split}")


def _split_folder(tree: Tree, split: str) -> str | None:
    paths = tree.subfolders(ilsvrc.kaggle_base(tree, "") or "")
    return next((path for path in paths if os.path.basename(path).lower() in _names(split)), None)


def _is_unsplit(tree: Tree) -> bool:
    if _split_folder(tree, "val") or tree.find_any(
        "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
    ):
        return False
    train = _split_folder(tree, "train")
    if train is None:
        return True
    siblings = {name.lower() for name in tree.subfolders("")} - {train.lower()}
    is_flat = not tree.subfolders(train) and any(
        map(IMAGE_NAME.search, tree.children(train).images)
    )
    return is_flat and bool(siblings) and not any(name.startswith("test") for name in siblings)


def _folder_entries(tree: Tree, holder: str) -> Iterator[Entry]:
    real = (tree.root / holder).resolve()
    for folder in tree.subfolders(holder):
        for place in tree.walk(folder, frozenset({real, *real.parents})):
            for name in tree.children(place).images:
                if not name.lower().endswith(".hif"):
                    yield Entry(join(place, name), os.path.basename(folder))


def _list_file(tree: Tree, split: str, folder: str | None) -> Index | None:
    suffixes = (".txt", ".csv", ".tsv", "_list.txt")
    found = tree.find_any(*(name + suffix for name in _names(split) for suffix in suffixes))
    lines = read_lines(tree, found) if found else []
    bases = [base for base in (folder, "", tree.find("images")) if base is not None]
    spellings: dict[str, dict[str, str]] = {}
    entries = []
    places = defaultdict(set)
    for match in filter(None, (_LIST_LINE.fullmatch(line.strip()) for _, line in lines)):
        listed = match["path"].replace("\\", "/")
        head, name = os.path.split(
            os.path.relpath(listed, tree.root) if os.path.isabs(listed) else listed
        )
        for place in (tree.find(head, base) for base in bases):
            if place is None:
                continue
            if place not in spellings:
                files = sorted(os.listdir(tree.root / place))
                spellings[place] = {folded(file): file for file in files} | {
                    file: file for file in files
                }
            if spelling := spellings[place].get(name) or spellings[place].get(folded(name)):
                break
        else:
            raise UserError(f"{tree.root / str(found)} lists {listed}, which is missing")
        label = (match["label"] or match["quoted"].replace('""', '"')).strip()
        label = re.sub(r"^(\d+)\.0+$", r"\1", label)
        places[label].add("" if place in bases else os.path.basename(place))
        entries.append(Entry(join(place, spelling), label))
    if not entries:
        return None
    names = {label: min(group) for label, group in places.items() if len(group) == 1}
    are_own = len(set(names.values()) - {""}) == len(places) > 1
    index = Index.build(tree.root, f"list file {found}", entries)
    return replace(index, numbering=names if are_own else {})


def _shards(tree: Tree, split: str, suffix: str) -> list[str]:
    word = re.compile(rf"(^|[^a-z])({'|'.join(_names(split)[:3])})([^a-z]|$)", re.IGNORECASE)
    for base in ("", tree.find("data")):
        if base is not None and tree.is_folder(base):
            paths = [
                path for path in tree.files(base, suffix) if word.search(os.path.basename(path))
            ]
            for name in filter(word.fullmatch, tree.children(base).folders):
                paths += tree.files(join(base, name), suffix)
            if paths:
                return paths
    return []


def _shard_entries(tree: Tree, shards: list[str]) -> Iterator[Entry]:
    for shard in shards:
        with (tree.root / shard).open("rb") as file:
            samples: dict[str, dict[str, tars.Member]] = defaultdict(dict)
            for member in tars.members(file):
                key, suffix = os.path.splitext(member.name)
                samples[key]["image" if IMAGE_NAME.match(suffix) else suffix] = member
            for sample in samples.values():
                if image := sample.get("image"):
                    try:
                        field = sample.get(".cls") or sample[".json"]
                        text = os.pread(file.fileno(), field.size, field.offset).decode("utf-8-sig")
                        label = int(text if ".cls" in sample else json.loads(text)["label"])
                    except (KeyError, ValueError, TypeError):
                        raise UserError(f"{file.name} has no label for {image.name}") from None
                    yield Entry(f"{shard}/{image.name}", str(label), shard, *image[1:])
