"""The splits that a folder names: by subfolders, label files, shards or ImageNet's archives."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from trainer.config.data import DataConfig
from trainer.data.layouts import (
    folders,
    ilsvrc,
    masks,
    parquet,
    prefixes,
    tables,
    webdataset,
    words,
)
from trainer.data.layouts.labels import noted
from trainer.data.layouts.listing import Listing
from trainer.data.layouts.source import Ambiguous, Source, is_inside, option, some
from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError

SHARD_SUFFIXES = (".parquet", ".tar")


@dataclass
class Context:
    """What one search knows, and what it has learnt so far."""

    tree: Tree
    data: DataConfig
    # The splits that settings give. They are not looked for, and their paths are no other split.
    given: set[str] = field(default_factory=set)
    taken: list[str] = field(default_factory=list)
    # The training split's name, classes and label file. The other splits are read to match.
    train_name: str = ""
    train_classes: list[str] = field(default_factory=list)
    leader: Listing | None = None
    # The level of folders that names the classes, where a setting chose it.
    level: int | None = None
    # Path -> why it is left unused.
    reasons: dict[str, str] = field(default_factory=dict)
    # The files that call themselves label files, but name no image.
    unmatched: set[str] = field(default_factory=set)

    def is_free(self, path: str) -> bool:
        return not any(is_inside(path, taken) for taken in self.taken)

    def option(self, key: str, path: str) -> str:
        return option(key, self.tree.root / path)

    def as_classes(self, folder: str) -> dict[str, str]:
        """The option that takes the subfolders of `folder` for classes."""
        names = [folders.class_name(path) for path in folders.with_images(self.tree, folder)]
        return {self.option("train", folder): f"the classes {some(names)}"}


def shard_files(tree: Tree, folder: str) -> list[str]:
    paths = tree.files(folder, *SHARD_SUFFIXES)
    return [path for path in paths if not ilsvrc.is_official(path) and not tree.is_zipped(path)]


def shard_source(context: Context, scope: str, paths: list[str], split: str) -> Source | None:
    tree, data = context.tree, context.data
    shards = [path for path in paths if path.lower().endswith(".parquet")]
    has_labels = parquet.has_labels if shards else webdataset.has_labels
    if not paths:
        return None
    if split == "test" and not has_labels(tree, (shards or paths)[0], data):
        context.reasons |= dict.fromkeys(paths, "it has no labels")
        return None
    if shards:
        return parquet.source(tree, shards, data)
    return webdataset.source(tree, scope, paths, split, data)


def folder_source(context: Context, scope: str, folder: str, split: str) -> Source | None:
    """A split's folder that is labelled without a label file of the user's."""
    tree = context.tree
    if context.data.label_column == prefixes.SETTING and not folders.with_images(
        tree, folders.unwrapped(tree, folder), 1
    ):
        return prefixes.source(tree, folder)
    if flat := ilsvrc.flat_source(tree, scope, folder, split):
        return flat
    holder = folders.holder_of_classes(tree, folder, context.train_classes)
    if holder is None:
        return ilsvrc.class_tars_source(tree, folder)
    return folders.source(tree, holder, level=context.level)


def _with_note(source: Source, note: str) -> Source:
    return replace(source, read=lambda: noted(source.read(), note))


class NamedSplits:
    """`base` holds the split folders. It differs from `scope` only in Kaggle's ImageNet."""

    def __init__(self, context: Context, scope: str) -> None:
        self.context = context
        self.tree = context.tree
        self.scope = scope
        self.base = ilsvrc.kaggle_base(self.tree, scope) or scope
        paths = [path for path in self.tree.subfolders(self.base) if words.split_of(path)]
        self.folders = words.by_split(filter(self._may_be_split, paths))
        # The splits that a column of the training split's label file marks.
        self._marked: dict[str | None, Source] = {}

    def _may_be_split(self, folder: str) -> bool:
        if not self.context.is_free(folder) or masks.is_mask_folder(self.tree, folder):
            return False
        # A folder such as train_val/ may just wrap the splits.
        inner = self.tree.subfolders(folder)
        return not (words.are_splits(inner) and all(map(self.tree.subfolders, inner)))

    @cached_property
    def listings(self) -> list[Listing]:
        nearby = tables.nearby(self.tree, self.scope)
        paths = [path for path in nearby if path not in self.context.taken]
        split_of = {path: split for split, group in words.by_split(paths).items() for path in group}
        for split, group in self.folders.items():
            split_of |= {path: split for path in paths if any(is_inside(path, at) for at in group)}
        return list(filter(None, (self._open(path, split_of.get(path)) for path in paths)))

    def _open(self, path: str, split: str | None) -> Listing | None:
        context = self.context
        claims_labels = tables.claims_labels(path, [])
        try:
            listing = tables.open_listing(self.tree, self.scope, path, split, context.data)
        except UserError as error:
            is_ambiguous = isinstance(error, Ambiguous) and (claims_labels or not self.folders)
            if split != "test" and (words.names_split(path) or is_ambiguous):
                raise
            listing = None
            context.reasons[path] = str(error)
        else:
            if listing:
                context.reasons[path] = "the splits are labelled without it"
            elif claims_labels or path.lower().endswith((".csv", ".tsv")):
                context.reasons[path] = "it names no image here"
        if claims_labels and not listing:
            context.unmatched.add(path)
        return listing

    def _overrules_folders(self, path: str) -> bool:
        """A file such as train.csv does, and so does the twin of the training split's file."""
        leader = self.context.leader
        is_twin = leader is not None and words.qualifiers(leader.path) == words.qualifiers(path)
        return words.names_split(path) or is_twin

    def sources(self) -> dict[str, Source]:
        found: dict[str, Source] = {}
        for split in words.SPLITS:
            if split in self.context.given:
                continue
            try:
                source = self._source(split) or self._marked.get(split)
            except UserError as error:
                # Training needs no test split, so a doubt about one does not stop it.
                if split != "test":
                    raise
                paths = [listing.path for listing in self.listings if listing.split == split]
                self.context.reasons |= dict.fromkeys(
                    paths + self.folders.get(split, []), str(error)
                )
                continue
            if source:
                found[split] = source
        for split in ("val", "test"):
            if split in self._marked and found.get(split) is not self._marked[split]:
                note = f"left out the rows that are marked {split}, as another {split} split exists"
                found["train"] = _with_note(found["train"], note)
        return found

    def _source(self, split: str) -> Source | None:
        context = self.context
        in_folders = {
            folder: source
            for folder in self.folders.get(split, [])
            if (source := folder_source(context, self.scope, folder, split))
        }
        listings = [
            item for item in self.listings if item.split == split and context.is_free(item.path)
        ]
        for listing in listings:
            listing.leader = context.leader
        eligible = listings
        if in_folders and not context.data.label_column:
            eligible = [item for item in listings if self._overrules_folders(item.path)]
        if labelled := self._best_listing(split, eligible, Listing.has_labels):
            return self._from_listing(labelled, split)
        if in_folders:
            folder = self._best(split, list(in_folders))
            source = in_folders[folder]
            if split == "train":
                context.train_name = folder
                if source.layout == folders.CLASS_FOLDERS:
                    inside = self.tree.subfolders(source.paths[0])
                    context.train_classes = list(map(folders.class_name, inside))
            return source
        packed = shard_source(context, self.scope, self._shards(split), split)
        if packed := packed or ilsvrc.archive_source(self.tree, self.scope, split):
            return packed
        for listing in listings:
            context.reasons[listing.path] = "it has no labels"
        paths_only = self._best_listing(split, listings, lambda item: bool(item.folder_classes))
        return self._from_listing(paths_only, split) if paths_only else None

    def _from_listing(self, listing: Listing, split: str) -> Source:
        if split == "train":
            self.context.train_name = listing.path
            self.context.leader = listing
            marked = {} if listing.columns.split is None else listing.sources()
            if "train" in marked and len(marked) > 1:
                self._marked = marked
                return marked["train"]
        return listing.source(split)

    def _best_listing(
        self, split: str, listings: list[Listing], accepts: Callable[[Listing], bool]
    ) -> Listing | None:
        by_path = {listing.path: listing for listing in listings}
        while by_path:
            closest = [by_path.pop(path) for path in self._closest(list(by_path))]
            declaring = [listing for listing in closest if listing.columns.declares_label()]
            best = {item.path: item for item in declaring or closest if accepts(item)}
            if best:
                return best[self._best(split, list(best))]
        return None

    def _closest(self, paths: list[str]) -> list[str]:
        """Those that are named most like the training split, or else most plainly."""

        def distance(path: str) -> tuple[bool, ...]:
            extra = words.qualifiers(path)
            return (
                words.joins_splits(path),
                extra != words.qualifiers(self.context.train_name),
                bool(extra),
                not words.is_plain(path),
                os.path.dirname(path) not in (self.scope, self.base),
                # Lists are often published twice, and the order of the suffixes picks one.
                *(not path.lower().endswith(suffix) for suffix in (".txt", ".csv") if not extra),
            )

        least = min(map(distance, paths))
        return [path for path in paths if distance(path) == least]

    def _best(self, split: str, paths: list[str]) -> str:
        paths = self._closest(paths)
        if len(paths) == 1:
            return paths[0]
        options = {self.context.option(split, path): f"only {path}" for path in paths}
        if len(self.folders) == 1 and self.tree.is_folder(paths[0]):
            options |= self.context.as_classes(self.base)
        raise Ambiguous(f"{self.tree.root / self.scope} has several {split} splits", options)

    def _shards(self, split: str) -> list[str]:
        for base in (self.scope, self.tree.find("data", self.scope)):
            if base is not None and self.tree.is_folder(base):
                paths = words.by_split(shard_files(self.tree, base)).get(split, [])
                for folder in words.by_split(self.tree.subfolders(base)).get(split, []):
                    paths += shard_files(self.tree, folder)
                if paths := list(filter(self.context.is_free, paths)):
                    return paths
        return []
