"""Sorting a folder's subfolders into those that may be data and those that are something else."""

import os
import re
from itertools import islice
from statistics import median

from trainer.data.layouts import folders, masks, tables, words
from trainer.data.layouts.named import SHARD_SUFFIXES, Context
from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError

# Stands for the number of images in shards and archives, which are not opened to count them.
MANY = 10**9
# A folder of data may have this many loose images, such as the figures of its README.
LOOSE_IMAGES = 5
SEARCHED_FOLDERS = 200
INSTALLED = {"node_modules", "venv", "site-packages"}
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
            if context.is_free(path) and os.path.basename(path) not in INSTALLED
        ]
        filled = [path for path in free if tree.has_images(path)]
        if sum(not words.is_project_folder(path) for path in filled) < 2:
            filled = [path for path in free if path in filled or has_packed_data(tree, path)]
        names = set(map(os.path.basename, filled))
        aside = {}
        for path in filled:
            if words.says_unlabelled(path):
                aside[path] = "its name says that it has no labels"
            elif masks.is_mask_folder(tree, path):
                aside[path] = "it holds masks"
            elif self._repeats(path, names):
                aside[path] = "it repeats the classes beside it"
        advice = f"{context.option('train', folder)} makes it a class"
        for path in self._unlabelled_splits([path for path in filled if path not in aside]):
            aside[path] = f"it looks like a split without labels; {advice}"
        self.project_folders = self._project_folders([path for path in filled if path not in aside])
        aside |= dict.fromkeys(self.project_folders, f"it looks like a project's own; {advice}")
        context.reasons |= aside
        # The folders that may be classes or hold the data; and those, with the empty ones.
        self.kept = [path for path in filled if path not in aside]
        self.classes = [path for path in free if path not in aside]

    def _repeats(self, folder: str, names: set[str]) -> bool:
        """Some archives hold their classes twice, once inside a folder."""
        inner = self.tree.children(folder).folders
        return len(inner) > 1 and os.path.basename(folder) not in inner and names.issuperset(inner)

    def _unlabelled_splits(self, paths: list[str]) -> list[str]:
        """A flat test/ is no class when the folders beside it make a data set without it."""
        tree = self.tree
        flat = [
            path
            for path in paths
            if words.says_held_out(path) and not words.subject(path)
            if not folders.with_images(tree, folders.unwrapped(tree, path), 1)
        ]
        others = [path for path in paths if path not in flat]
        # Beside a flat train/, the labels of both may be missing.
        if not flat or any(words.split_of(path) and not words.subject(path) for path in others):
            return []
        is_data_set = len(others) > 1 or any(wraps_classes(tree, path) for path in others)
        return flat if is_data_set else []

    def _project_folders(self, paths: list[str]) -> list[str]:
        """Such as docs/. Among classes of its own size, a folder of that name is a class too."""
        named = [
            path for path in paths if words.is_project_folder(path) or words.is_container(path)
        ]
        others = [path for path in paths if path not in named]
        if not named:
            return []
        is_repository = any(map(_REPOSITORY_FILE.match, self.tree.children(self.folder).others))
        are_flat = all(self.tree.children(path).images for path in paths)
        may_be_two_classes = are_flat and len(named) == len(others) and not is_repository
        if len(others) < 2 and not may_be_two_classes:
            return [path for path in named if self._is_illustration(path, paths)]
        if len(others) == 1 and words.is_container(named[0]):
            return []
        usual = median(map(self.size, others))
        limit = usual if is_repository else usual / 2
        return [path for path in named if self.size(path) < limit or self._holds_code(path)]

    def _is_illustration(self, folder: str, paths: list[str]) -> bool:
        """Without classes beside it, images/ is the data, unless another folder holds a set."""
        if words.is_project_folder(folder):
            return True
        is_flat = self.tree.has_images(folder) and not self.tree.subfolders(folder)
        others = [path for path in paths if path != folder and not words.is_project_folder(path)]
        return is_flat and any(wraps_classes(self.tree, path) for path in others)

    def _holds_code(self, folder: str) -> bool:
        names = self.tree.children(folder).others
        return words.is_project_folder(folder) and any(map(_REPOSITORY_FILE.match, names))

    def size(self, folder: str, limit: int | None = None) -> int:
        count = self.tree.count(folder, limit)
        return MANY if count <= LOOSE_IMAGES and has_packed_data(self.tree, folder) else count
