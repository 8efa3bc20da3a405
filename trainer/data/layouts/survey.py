"""Sorting a folder's subfolders into those that may be data and those that are something else."""

import os
import re
from itertools import islice
from statistics import median

from trainer.data.layouts import folders, masks, tables, words
from trainer.data.layouts.named import SHARD_SUFFIXES, Context
from trainer.data.layouts.source import is_inside
from trainer.data.layouts.tree import Tree, join
from trainer.system.errors import UserError

# Stands for the number of images in shards and archives, which are not opened to count them.
MANY = 10**9
# A folder of data may have this many loose images, such as the figures of its README.
LOOSE_IMAGES = 5
SEARCHED_FOLDERS = 200
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar")
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".mat", ".json")
_INSTALLED = {"node_modules", "venv", "site-packages"}
_REPOSITORY_FILE = re.compile(r"readme|licen[cs]e|.*\.(py|ipynb|toml|md)$", re.IGNORECASE)


def has_packed_data(tree: Tree, folder: str) -> bool:
    try:
        places = islice(tree.walk(folder), SEARCHED_FOLDERS)
        return any(tree.files(place, ".zip", *SHARD_SUFFIXES) for place in places)
    except UserError:
        return False


def wraps_classes(tree: Tree, folder: str) -> bool:
    """Whether `folder` looks like a data set of its own, and not like the photos of one class."""
    if not tree.has_images(folder):
        return True
    if len(tree.children(folder).images) > LOOSE_IMAGES:
        return False
    labelled = any(tables.claims_labels(path, []) for path in tables.table_files(tree, folder))
    if labelled and not tree.children(folder).images:
        return True
    holder = folders.unwrapped(tree, folder)
    inner = [
        path
        for path in folders.with_images(tree, holder)
        if not words.is_batch(path) and not masks.is_mask_folder(tree, path)
    ]
    loose = len(tree.children(holder).images)
    return len(inner) > 1 and 10 * loose < tree.count(holder, 10 * loose + 1)


def open_zips(context: Context, folder: str) -> None:
    """Zip archives are folders, unless images that may have come out of them lie beside them."""
    tree = context.tree
    archives = [path for path in tree.files(folder, ".zip") if not tree.is_zipped(path)]
    if not archives or len(tree.children(folder).images) > LOOSE_IMAGES:
        return
    if all(map(words.is_project_folder, folders.with_images(tree, folder))):
        for archive in archives:
            tree.mount(archive)


class Survey:
    def __init__(self, context: Context, folder: str) -> None:
        self.context = context
        self.tree = tree = context.tree
        self.folder = folder
        free = [
            path
            for path in tree.subfolders(folder)
            if context.is_free(path) and os.path.basename(path) not in _INSTALLED
        ]
        filled = [path for path in free if tree.has_images(path)]
        if sum(not words.is_project_folder(path) for path in filled) < 2:
            filled = [path for path in free if path in filled or has_packed_data(tree, path)]
        aside = {}
        for path in filled:
            if words.says_unlabelled(path):
                aside[path] = "its name says that it has no labels"
            elif masks.is_mask_folder(tree, path):
                aside[path] = "it holds masks"
        rest = [path for path in filled if path not in aside]
        self.project_folders = self._project_folders(rest)
        aside |= dict.fromkeys(self.project_folders, "it looks like a project's own pictures")
        context.reasons |= aside
        # The folders that may be classes or hold the data; and those, with the empty ones.
        self.kept = [path for path in filled if path not in aside]
        self.classes = [path for path in free if path not in aside]

    def _project_folders(self, paths: list[str]) -> list[str]:
        """Such as docs/. Among classes of its own size, a folder of that name is a class too."""
        named = [
            path for path in paths if words.is_project_folder(path) or words.is_container(path)
        ]
        others = [path for path in paths if path not in named]
        if len(others) < 2 or not named:
            named = [path for path in named if words.is_project_folder(path)]
            rest = [path for path in paths if path not in named]
            are_two_classes = (
                len(paths) == 2 == len([p for p in paths if self.tree.children(p).images])
            )
            if are_two_classes and len(rest) == 1 and not words.is_container(rest[0]):
                others = rest
            else:
                return named + self._illustrations(rest)
        usual = median(map(self.size, others))
        is_repository = any(map(_REPOSITORY_FILE.match, self.tree.children(self.folder).others))
        limit = usual if is_repository else usual / 2
        return [path for path in named if self.size(path) < limit or self._holds_code(path)]

    def _illustrations(self, paths: list[str]) -> list[str]:
        """A flat images/ beside the one folder that holds the data."""
        flat = [
            path for path in paths if words.is_container(path) and not self.tree.subfolders(path)
        ]
        rest = [path for path in paths if path not in flat]
        if len(rest) == 1 and flat and wraps_classes(self.tree, rest[0]):
            return [path for path in flat if self.tree.has_images(path)]
        return []

    def _holds_code(self, folder: str) -> bool:
        names = self.tree.children(folder).others
        return words.is_project_folder(folder) and any(map(_REPOSITORY_FILE.match, names))

    def size(self, folder: str, limit: int | None = None) -> int:
        count = self.tree.count(folder, limit)
        return MANY if count <= LOOSE_IMAGES and has_packed_data(self.tree, folder) else count

    def doubts(self) -> str:
        return doubts(self.context, self.folder)


def doubts(context: Context, folder: str) -> str:
    """For a refusal: the files that the user may have expected to be read."""
    reasons = unused(context, folder, [], with_folders=False)
    return f" ({'; '.join(reasons[:3])})" if reasons else ""


def unused(context: Context, folder: str, used: list[str], with_folders: bool = True) -> list[str]:
    """The folders of images, label files and archives that no split accounts for."""
    tree = context.tree
    reasons = {
        path: reason
        for path, reason in context.reasons.items()
        if path not in used and not tree.is_folder(path) and is_inside(path, folder)
    }
    above = {
        "/".join(path.split("/")[:depth]) for path in used for depth in range(path.count("/") + 1)
    }
    claimed = set(used)
    pending = [folder]
    while pending:
        place = pending.pop(0)
        for path in tree.files(place, *_OTHER_TABLES):
            if words.split_of(path) or words.says_labels(path) or path.endswith((".xlsx", ".xls")):
                reasons[path] = "to use it, save it as CSV"
        for path in tree.files(place, ".parquet", *ARCHIVE_SUFFIXES):
            if path not in claimed:
                reasons.setdefault(
                    path, "to use it, unpack it" if not used else "it was not opened"
                )
        if place in claimed or not with_folders:
            continue
        if loose := len(tree.children(place).images):
            reasons.setdefault(join(place, "*"), f"{loose:,} loose images have no labels")
        for path in tree.subfolders(place):
            if path in claimed or os.path.basename(path) in _INSTALLED:
                continue
            if path in above:
                pending.append(path)
            elif tree.has_images(path):
                reasons[f"{path}/"] = context.reasons.get(path) or _reason(tree, path)
    return [f"{path}: {reason}" for path, reason in sorted(reasons.items())]


def _reason(tree: Tree, folder: str) -> str:
    if masks.is_mask_folder(tree, folder):
        return "it holds masks"
    if folders.with_images(tree, folders.unwrapped(tree, folder), 1):
        return "it is not part of any split"
    return "its images have no labels"
