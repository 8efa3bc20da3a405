"""A split that `data.train`, `data.val` or `data.test` gives."""

import os
from dataclasses import replace

from trainer.data.layouts import folders, ilsvrc, tables, words
from trainer.data.layouts.listing import Listing
from trainer.data.layouts.named import (
    SHARD_SUFFIXES,
    Context,
    folder_source,
    shard_files,
    shard_source,
)
from trainer.data.layouts.source import Source, is_inside


def given_sources(context: Context, scope: str, path: str, split: str) -> dict[str, Source]:
    """The split at `path`. A label file that marks other splits as well gives those too."""
    tree = context.tree
    beside = os.path.dirname(path)
    if tree.is_folder(path):
        source = _given_folder(context, scope, path, split)
    elif ilsvrc.is_official(path):
        source = ilsvrc.archive_source(tree, beside, split)
    elif path.lower().endswith(SHARD_SUFFIXES):
        source = shard_source(context, beside, [path], split)
    else:
        return _given_table(context, scope, path, split)
    return {split: source} if source else {}


def folders_above(scope: str, path: str) -> list[str]:
    """From the folder that holds `path` up to `scope`."""
    parts = [] if os.path.isabs(path) else path.split("/")
    above = ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]
    return [folder for folder in above if is_inside(folder, scope)] or [scope]


def _open(context: Context, scope: str, path: str, split: str) -> Listing | None:
    for folder in folders_above(scope, path):
        if listing := tables.open_listing(context.tree, folder, path, split, context.data):
            listing.leader = context.leader
            return listing if listing.has_labels() or listing.folder_classes else None
    return None


def _given_table(context: Context, scope: str, path: str, split: str) -> dict[str, Source]:
    listing = _open(context, scope, path, split)
    if listing is None:
        return {}
    if split == "train":
        context.leader = listing
    found = {name: source for name, source in listing.sources().items() if name}
    if split not in found or len(found) == 1:
        return {split: listing.source(split)}
    return found if split == "train" else {split: found[split]}


def _given_folder(context: Context, scope: str, folder: str, split: str) -> Source | None:
    """Its subfolders are the classes, whatever their names. Without any, labels are looked for."""
    tree = context.tree
    column = context.data.label_column
    beside = folders_above(scope, folder)[0]
    has_classes = len(folders.with_images(tree, folders.unwrapped(tree, folder), 2)) > 1
    if (column or not has_classes) and (listed := _listed_folder(context, scope, folder, split)):
        return listed
    if has_classes and column and column.isdecimal() and int(column) and not context.leader:
        context.level = int(column)
    found = folder_source(context, beside, folder, split)
    if found and split == "train" and found.layout == folders.CLASS_FOLDERS:
        context.train_classes = list(map(folders.class_name, tree.subfolders(found.paths[0])))
    shards = shard_files(tree, folder)
    groups = words.by_split(shards)
    own = groups.get(split, []) if len(groups) > 1 else shards
    return found or shard_source(context, folder, own, split)


def _listed_folder(context: Context, scope: str, folder: str, split: str) -> Source | None:
    """The folder's images, by a label file in it or beside it."""
    tree = context.tree
    own_split = words.split_of(folder)
    beside = tables.nearby(tree, folders_above(scope, folder)[0])
    fitting = [path for path in beside if words.split_of(path) in (None, own_split)]
    for path in dict.fromkeys(tables.table_files(tree, folder) + fitting):
        listing = _open(context, scope, path, own_split or split)
        if listing and listing.has_labels() and any(is_inside(at, folder) for at in listing.paths):
            source = listing.source(listing.split, lambda image: is_inside(image, folder))
            return replace(source, paths=(path, folder))
    return None
