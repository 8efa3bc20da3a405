"""What a reading leaves out, and why."""

import os
import re

from trainer.data.layouts import folders, masks, tables, words
from trainer.data.layouts.named import Context
from trainer.data.layouts.source import counted, is_inside
from trainer.data.layouts.survey import INSTALLED, LOOSE_IMAGES
from trainer.data.layouts.tree import Tree, join

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar", ".parquet")
_MAT_LABELS = re.compile(r"(label|anno)[^/]*\.mat$", re.IGNORECASE)
_SPREADSHEETS = (".xlsx", ".xls", ".ods")


def unread_tables(tree: Tree, folder: str) -> dict[str, str]:
    """Files that may hold labels in a format that is not read, each with what to do."""
    found = dict.fromkeys(tree.files(folder, *_SPREADSHEETS), "to use it, save it as CSV")
    for path in tree.files(folder, ".mat", ".json"):
        if words.split_of(path) or words.says_labels(path) or _MAT_LABELS.search(path):
            found[path] = "to use its labels, save them as CSV"
        if path in found and path.lower().endswith(".json"):
            found[path] += "; give a file of class names as data.names"
    return found


def doubts(context: Context, folder: str) -> str:
    """For a refusal: the files that the user may have expected to be read."""
    tree = context.tree
    reasons = _unused_files(context, folder, set())
    place = folders.unwrapped(tree, folder)
    while place != folder:
        reasons |= unread_tables(tree, place)
        place = os.path.dirname(place)
    reasons |= unread_tables(tree, folder)
    reasons |= dict.fromkeys(tree.files(folder, *_ARCHIVES), "to use it, unpack it")
    return f" ({'; '.join(_lines(reasons)[:3])})" if reasons else ""


def unused(context: Context, folder: str, used: set[str]) -> list[str]:
    """The folders of images, label files and archives that no split accounts for."""
    tree = context.tree
    reasons = _unused_files(context, folder, used)
    above = {path[:at] for path in used for at, letter in enumerate(path) if letter == "/"}
    pending = [folder]
    while pending:
        place = pending.pop()
        reasons |= unread_tables(tree, place)
        for path in set(tree.files(place, *_ARCHIVES)) - used:
            reasons.setdefault(path, "it was not opened")
        if place in used:
            continue
        if (loose := len(tree.children(place).images)) > LOOSE_IMAGES:
            reasons[join(place, "*")] = f"{counted(loose, 'loose image')} without labels"
        for path in tree.subfolders(place):
            if path in used or os.path.basename(path) in INSTALLED:
                continue
            if path in above:
                pending.append(path)
            elif tree.has_images(path):
                reasons[f"{path}/"] = context.reasons.get(path) or _reason(tree, path)
            elif _has_deeper_lists(tree, path):
                reasons[f"{path}/"] = "the lists in its subfolders were not read"
    return _lines(reasons)


def _unused_files(context: Context, folder: str, used: set[str]) -> dict[str, str]:
    return {
        path: reason
        for path, reason in context.reasons.items()
        if path not in used and is_inside(path, folder) and not context.tree.is_folder(path)
    }


def _lines(reasons: dict[str, str]) -> list[str]:
    return [f"{path}: {reason}" for path, reason in sorted(reasons.items())]


def _has_deeper_lists(tree: Tree, folder: str) -> bool:
    inner = tree.subfolders(folder)[:10] if tables.is_table_folder(folder) else []
    return any(words.split_of(path) for place in inner for path in tables.table_files(tree, place))


def _reason(tree: Tree, folder: str) -> str:
    if masks.is_mask_folder(tree, folder):
        return "it holds masks"
    if folders.with_images(tree, folders.unwrapped(tree, folder), 1):
        return "it is not part of any split"
    return "its images have no labels"
