"""The splits that a folder names: by subfolders, label files, shards or ImageNet's archives."""

import os
from collections.abc import Callable
from dataclasses import replace

from trainer.data.guess import folders, published, shards, words
from trainer.data.guess.context import Context
from trainer.data.guess.listing import Listing, is_named_for_labels, is_output, nearby, open_listing
from trainer.data.guess.question import Question
from trainer.data.index import SPLITS
from trainer.data.readers.spec import Description, SplitSpec, name_prefix
from trainer.data.readers.tree import is_inside
from trainer.system.errors import UserError


def folder_spec(context: Context, scope: str, folder: str, split: str) -> SplitSpec | None:
    """A split's folder that is labelled without a label file of the user's."""
    if context.data.label_column == "prefix" and folders.is_flat(context, folder):
        prefixes = [name_prefix(path) for path in context.tree.images(folder)]
        do_repeat = all(prefixes) and 1 < len(set(prefixes)) <= len(prefixes) / 2
        return context.spec("prefixes", [folder]) if do_repeat else None
    return (
        published.imagenet_folder(context, scope, folder, split)
        or folders.in_split(context, folder)
        or published.class_tars(context, folder)
    )


def lead_with(context: Context, spec: SplitSpec) -> None:
    """Have the other splits follow this training split."""
    context.lead.name = context.lead.name or spec.paths[0]
    if spec.reader == "table":
        context.lead.table = spec
    elif spec.reader == "folders":
        context.lead.classes = context.subfolders(spec.paths[0])


class NamedSplits:
    def __init__(self, context: Context, scope: str) -> None:
        self.context = context
        self.scope = scope
        inside = context.subfolders(published.imagenet_base(context, scope))
        self.folders = words.by_split(filter(self._may_be_split, inside))
        paths = nearby(context, scope)
        split_of = {path: split for split, group in words.by_split(paths).items() for path in group}
        for split, group in self.folders.items():
            split_of |= {path: split for path in paths if any(is_inside(path, at) for at in group)}
        self.listings = list(filter(None, (self._open(path, split_of.get(path)) for path in paths)))

    def _may_be_split(self, folder: str) -> bool:
        if not words.split_of(folder):
            return False
        # A folder such as train_val/ may just wrap the splits.
        inner = self.context.subfolders(folder)
        return not (words.are_splits(inner) and all(map(self.context.subfolders, inner)))

    def _open(self, path: str, split: str | None) -> Listing | None:
        reasons = self.context.reasons
        try:
            listing = open_listing(self.context, self.scope, path, split)
        except UserError as error:
            is_needed = words.names_split(path) or (
                isinstance(error, Question) and not self.folders
            )
            if is_needed and split != "test":
                raise
            reasons[path] = str(error)
            return None
        if listing:
            self.context.opened.add(path)
            reasons[path] = "the splits are labelled without it"
        elif is_named_for_labels(path) or path.lower().endswith((".csv", ".tsv")):
            reasons[path] = "it names no image here"
        return listing

    def describe(self) -> Description:
        found: Description = {}
        for split in (split for split in SPLITS if split not in self.context.given):
            try:
                # A column of the training split's file gives way to a split of its own.
                found |= self._split(split)
            except UserError as error:
                # Training needs no test split, so a doubt about one does not stop it.
                if split != "test":
                    raise
                paths = [item.path for item in self.listings if item.split == split]
                paths += self.folders.get(split, []) + self._shards(split)
                self.context.reasons |= dict.fromkeys(paths, str(error))
            if split == "train" and split in found:
                lead_with(self.context, found[split])
        return found

    def _split(self, split: str) -> Description:
        context = self.context
        listings = [item for item in self.listings if item.split == split]
        # A file such as train.csv overrules class folders, and so does the training file's twin.
        twin = words.qualifiers(context.lead.name) if context.lead.table else None
        overruling = [
            item
            for item in listings
            if words.names_split(item.path) or words.qualifiers(item.path) == twin
        ]
        chosen = self._best_listing(split, overruling, Listing.has_labels)
        in_folders = {
            folder: spec
            for folder in ([] if chosen else self.folders.get(split, []))
            if (spec := folder_spec(context, self.scope, folder, split))
        }
        if not in_folders or context.data.label_column:
            chosen = chosen or self._best_listing(split, listings, Listing.has_labels)
        if not chosen:
            if in_folders:
                folder = self._best(split, list(in_folders))
                context.lead.name = context.lead.name or folder
                return {split: in_folders[folder]}
            if paths := self._shards(split):
                return shards.describe(context, self.scope, paths, split)
            if archive := published.imagenet_tar(context, self.scope, split):
                return {split: archive}
            context.reasons |= {item.path: "it has no labels" for item in listings}
            chosen = self._best_listing(split, listings, lambda item: bool(item.folder_classes))
        if not chosen:
            return {}
        marked = chosen.splits() if split == "train" and chosen.columns.split is not None else {}
        return marked if "train" in marked else {split: chosen.spec()}

    def _best_listing(
        self, split: str, listings: list[Listing], accepts: Callable[[Listing], bool]
    ) -> Listing | None:
        by_path = {listing.path: listing for listing in listings}
        while by_path:
            closest = [by_path.pop(path) for path in self._closest(list(by_path))]
            declaring = [listing for listing in closest if listing.declares_labels()]
            if best := {item.path: item for item in declaring or closest if accepts(item)}:
                return best[self._best(split, list(best))]
        return None

    def _closest(self, paths: list[str]) -> list[str]:
        """Those that are named most like the training split, or else most plainly."""

        def distance(path: str) -> tuple[bool, ...]:
            extra = words.qualifiers(path)
            return (
                words.joins_splits(path),
                extra != words.qualifiers(self.context.lead.name),
                bool(extra),
                not words.names_split(path),
                os.path.dirname(path) != self.scope,
                # Lists are often published twice, and the order of the suffixes picks one.
                *(not path.lower().endswith(suffix) for suffix in (".txt", ".csv") if not extra),
            )

        least = min(map(distance, paths))
        return [path for path in paths if distance(path) == least]

    def _best(self, split: str, paths: list[str]) -> str:
        paths = self._closest(paths)
        if len(paths) == 1:
            return paths[0]
        answers = [self.context.answer(split, path) for path in paths]
        if len(self.folders) == 1 and self.context.tree.is_folder(paths[0]):
            answers.append(self.context.answer("train", self.scope))
        raise Question(f"{self.context.tree.root / self.scope} has several {split} splits", answers)

    def _shards(self, split: str) -> list[str]:
        context = self.context
        for base in (self.scope, context.tree.find(self.scope, "data")):
            if base is not None and context.tree.is_folder(base):
                paths = words.by_split(shards.shard_files(context, base)).get(split, [])
                for folder in words.by_split(context.subfolders(base)).get(split, []):
                    paths += shards.shard_files(context, folder)
                if paths:
                    return paths
        return []

    def whole_table(self, found: Description) -> Listing | None:
        """A label file that is not one split's own, such as labels.csv."""
        if "train" in found and found["train"].reader == "table":
            return None
        in_folders = {split: spec for split, spec in found.items() if spec.reader == "folders"}
        candidates = [
            item
            for item in self.listings
            if item.split is None or (item.split in in_folders and item.split != "test")
            if self._is_needed(item, found)
        ]
        plain = [item for item in candidates if words.stem(item.path) in ("labels", "metadata")]
        candidates = plain or list(filter(Listing.claims_labels, candidates)) or candidates
        if len(candidates) > 1:
            answers = (self.context.answer("train", item.path) for item in candidates)
            where = self.context.tree.root / self.scope
            raise Question(f"{where} has several label files", answers)
        return candidates[0] if candidates else None

    def _is_needed(self, listing: Listing, found: Description) -> bool:
        """Refuses a file that contradicts the class folders."""
        context = self.context
        holders = [spec.paths[0] for spec in found.values() if spec.reader != "table"]
        is_labelled = any(is_inside(min(listing.folders), holder) for holder in holders)
        if not listing.claims_labels() and (is_labelled or is_output(listing.path)):
            return False
        if not listing.folder_classes and not listing.has_labels():
            context.reasons[listing.path] = "it has no labels; data.label_column names their column"
            return False
        if listing.columns.split is not None and not is_labelled:
            return True
        if not listing.folder_classes or context.data.label_column:
            return listing.has_labels() and (not is_labelled or bool(context.data.label_column))
        if not listing.contradicts_folders():
            return False
        split = listing.split or "train"
        holder = found[split].paths[0] if split in found else os.path.commonpath(listing.folders)
        raise Question(
            f"{listing.columns.where} and the folders give the images different classes",
            [context.answer(split, listing.path), context.answer(split, holder)],
        )

    def splits_of(self, whole: Listing) -> Description:
        """The file's own splits, or those of lists that give images but no labels."""
        found = whole.splits()
        for split in SPLITS if len(found) < 2 else ():
            lists = [item for item in self.listings if item.split == split]
            is_bare = len(lists) == 1 and not lists[0].has_labels()
            if is_bare and not set(lists[0].table.paths).isdisjoint(whole.table.paths):
                spec = whole.spec(only=[lists[0].path, lists[0].options])
                found[split] = replace(spec, paths=[*spec.paths, lists[0].path])
        return found
