"""The `data.*` settings -> a source for each split, given or looked for."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data.index import Index
from trainer.data.layouts import folders, parquet, prefixes, refusals, tables, webdataset, words
from trainer.data.layouts.apart import kept_apart
from trainer.data.layouts.given import folders_above, given_sources
from trainer.data.layouts.named import SHARD_SUFFIXES, Context, NamedSplits
from trainer.data.layouts.search import Reading, search
from trainer.data.layouts.source import Source
from trainer.data.layouts.tree import Stamp, Tree, enclosing_zip, open_tree
from trainer.data.layouts.unused import doubts, unused
from trainer.system.errors import UserError


@dataclass(frozen=True)
class Plan:
    sources: dict[str, Source]
    unsplit: bool
    unused: list[str]
    # Where a file of class names may lie.
    folders: list[str]
    # What the given splits take up, which may be outside the root.
    places: list[str]


def given_paths(data: DataConfig) -> dict[str, Path]:
    paths = {split: Path(getattr(data, split)) for split in words.SPLITS if getattr(data, split)}
    for split, path in paths.items():
        if not path.exists() and not enclosing_zip(path):
            raise UserError(f"data.{split}={path} does not exist")
    return paths


def make_plan(root: Path | None, data: DataConfig, stamps: dict[str, Stamp]) -> Plan:
    planner = _Planner(root, data, stamps)
    for split, path in given_paths(data).items():
        planner.add_given(split, path)
    if root is not None:
        planner.look_for_the_rest()
    return planner.finish()


class _Planner:
    def __init__(self, root: Path | None, data: DataConfig, stamps: dict[str, Stamp]) -> None:
        self.root = root
        self.data = data
        self.stamps = stamps
        tree, self.start = open_tree(root, stamps) if root else (Tree(Path(), stamps), "")
        if root and not tree.is_folder(self.start):
            raise UserError(f"data.root={root} does not exist")
        self.context = Context(tree, data, set(given_paths(data)))
        self.sources: dict[str, Source] = {}
        # The folder that each split's paths start from.
        self.roots = dict.fromkeys(words.SPLITS, tree.root)
        self.unsplit = False
        self.used: list[str] = []
        self.folders = [str(root)] if root else []
        self.places: list[str] = []

    def _in_root(self, path: Path) -> str | None:
        """Its path in the root's tree."""
        if self.root is None:
            return None
        tree = self.context.tree
        for resolved in (os.path.abspath, os.path.realpath):
            if Path(resolved(path)).is_relative_to(resolved(self.root)):
                place = os.path.relpath(resolved(path), resolved(tree.root))
                if archive := enclosing_zip(tree.root / place):
                    tree.mount(archive.relative_to(tree.root).as_posix())
                return "" if place == "." else place
        return None

    def _attempts(self, path: Path) -> list[tuple[Tree, str, str]]:
        """The trees in which to read a given path, each with its top folder and the path in it."""
        if (place := self._in_root(path)) is not None:
            return [(self.context.tree, self.start, place)]
        attempts = []
        full = Path(os.path.abspath(path))
        if path.is_dir() or enclosing_zip(path):
            tree, inner = open_tree(path, self.stamps)
            attempts.append((tree, inner, inner))
        elif self.root and not path.name.lower().endswith(SHARD_SUFFIXES):
            # A label file of the user's own, for the images under the root.
            attempts.append((self.context.tree, self.start, str(full)))
        if not enclosing_zip(path):
            # A flat folder's labels lie beside it, and the images of meta/train.txt above it.
            goes_up = tables.is_table_folder(full.parent.name) or words.split_of(full.parent.name)
            for parent in full.parents[: 2 if goes_up and path.is_file() else 1]:
                attempts.append((Tree(parent, self.stamps), "", str(full.relative_to(parent))))
        return attempts

    def add_given(self, split: str, path: Path) -> None:
        for tree, scope, at in self._attempts(path):
            is_root = tree is self.context.tree
            context = (
                self.context if is_root else replace(self.context, tree=tree, taken=[], reasons={})
            )
            found = given_sources(context, scope, at, split)
            if not found:
                continue
            self.context.level, self.context.leader = context.level, context.leader
            self.context.train_classes = context.train_classes
            self.roots |= dict.fromkeys({split, *found.keys() - self.sources.keys()}, tree.root)
            self.sources = found | self.sources | {split: found[split]}
            paths = [used for source in found.values() for used in source.paths]
            self.places += [str(tree.root / used) for used in paths]
            self.folders += [str(tree.root / os.path.dirname(at)), str(tree.root / scope)]
            if is_root:
                self.used += paths
                self.context.taken.append(at)
            if split == "train":
                self.context.train_name = at
                self.unsplit = words.split_of(path.name) != "train"
            return
        if path.is_file() and not enclosing_zip(path):
            raise UserError(f"data.{split}={path} does not list images and their labels")
        raise UserError(
            f"data.{split}={path} has no class folders, and no label file lists its images"
        )

    def look_for_the_rest(self) -> None:
        context = self.context
        context.given |= self.sources.keys()
        found = self._beside_train() if "train" in self.sources else self._search()
        found = {split: source for split, source in found.items() if split not in self.sources}
        self.used += [path for source in found.values() for path in source.paths]
        self.sources |= found

    def _beside_train(self) -> dict[str, Source]:
        """Splits that are named as such, beside the given training split or above it."""
        tree = self.context.tree
        place = self._in_root(Path(self.data.train or ""))
        if place == self.start:
            return {}
        scopes = [self.start, folders.unwrapped(tree, self.start)]
        if place is not None:
            scopes = folders_above(self.start, place)
        for scope in scopes:
            if found := NamedSplits(self.context, scope).sources():
                return found
        return {}

    def _search(self) -> dict[str, Source]:
        try:
            reading = search(self.context, self.start) or self._one_class()
        except UserError as error:
            if not self.sources:
                raise
            # A command that only scores the given split has no use for the rest.
            return {"train": _failing(error)}
        if reading is None:
            return {}
        self.unsplit = reading.unsplit
        self.folders.append(str(self.context.tree.root / reading.scope))
        for source in reading.sources.values():
            if source.is_table:
                self.folders.append(str((self.context.tree.root / source.paths[0]).parent))
        return reading.sources

    def _one_class(self) -> Reading | None:
        """One folder of photos can be scored or searched, though not trained on."""
        tree = self.context.tree
        found = [
            path for path in folders.with_images(tree, self.start) if self.context.is_free(path)
        ]
        if len(found) != 1 or words.split_of(found[0]) or doubts(self.context, self.start):
            return None
        is_flat_set = words.is_container(found[0]) and prefixes.classes(tree, found[0])
        if is_flat_set or found[0].lower().endswith(".zip"):
            return None
        classes = {found[0]: folders.class_name(found[0])}
        source = folders.source(tree, self.start, classes, folders.UNSPLIT)
        return Reading({"train": source}, self.start, unsplit=True)

    def finish(self) -> Plan:
        context = self.context
        if not self.sources:
            raise refusals.nothing_found(context, self.start)
        layouts = (parquet.LAYOUT, webdataset.LAYOUT, prefixes.LAYOUT)
        has_columns = any(item.is_table or item.layout in layouts for item in self.sources.values())
        for key in ("image_column", "label_column"):
            is_level = key == "label_column" and context.level
            if getattr(self.data, key) is not None and not has_columns and not is_level:
                raise UserError(f"data.{key} is set, but the data has no label file; remove it")
        sources = {split: self.sources[split] for split in words.SPLITS if split in self.sources}
        if given_paths(self.data):  # the search has done so for what it found
            sources = kept_apart(sources, self.roots)
        left = unused(context, self.start, set(self.used)) if self.root else []
        is_unsplit = self.unsplit and len(sources) == 1
        return Plan(sources, is_unsplit, left, list(dict.fromkeys(self.folders)), self.places)


def _failing(error: UserError) -> Source:
    def read() -> Index:
        raise error

    return Source("unknown", (), read)
