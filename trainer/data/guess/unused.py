"""What a description leaves out, and why."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from trainer.data.guess import folders, words
from trainer.data.guess.context import Context
from trainer.data.readers import table
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.tree import Tree, is_inside, join
from trainer.data.wording import counted
from trainer.system.errors import UserError

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar", ".parquet")


def unread_tables(tree: Tree, folder: str) -> dict[str, str]:
    """Files that may hold labels in a format that is not read, each with what to do."""
    found = dict.fromkeys(tree.files(folder, ".xlsx", ".xls", ".ods"), "to use it, save it as CSV")
    for path in tree.files(folder, ".mat", ".json"):
        if words.split_of(path) or words.says_labels(path):
            found[path] = "to use its labels, save them as CSV; give class names as data.names"
    return found


def doubts(context: Context, folder: str) -> str:
    """For a refusal: the files that the user may have expected to be read."""
    tree = context.tree
    reasons = _unused_files(context, folder)
    place = folders.unwrapped(context, folder)
    while place != folder:
        reasons |= unread_tables(tree, place)
        place = os.path.dirname(place)
    reasons |= unread_tables(tree, folder)
    reasons |= dict.fromkeys(tree.files(folder, *_ARCHIVES), "to use it, unpack it")
    return f" ({'; '.join(_lines(reasons)[:3])})" if reasons else ""


def unused(context: Context, start: str, specs: Iterable[SplitSpec]) -> list[str]:
    """The folders of images, label files and archives that no split accounts for.

    Other images that are in no split are counted in a note.
    """
    tree = context.tree
    used, holders, listed = _accounted_for(tree, specs)
    listed_in = Counter(listed.values())
    partly_used = {*used, *holders, *(f"{folder}/" for folder in listed_in)}
    above = {path[:at] for path in partly_used for at, letter in enumerate(path) if letter == "/"}
    reasons = _unused_files(context, start)
    loose: list[str] = []
    pending = [] if start in used else [start]
    while pending:
        place = pending.pop()
        reasons |= unread_tables(tree, place)
        reasons = dict.fromkeys(tree.files(place, *_ARCHIVES), "it was not opened") | reasons
        children = tree.children(place)
        if place not in holders and listed_in[place] < len(children.images):
            loose += [path for name in children.images if (path := join(place, name)) not in listed]
        for path in {join(place, name) for name in children.folders} - used:
            if path in above or path in holders:
                pending.append(path)
                continue
            with suppress(UserError):  # A locked folder is nobody's data.
                if count := sum(1 for _ in tree.images(path)):
                    reasons[f"{path}/"] = f"{counted(count, 'image')}; {_reason(context, path)}"
    if loose:
        context.notes.append(f"no split lists {counted(len(loose), 'image')}, such as {min(loose)}")
    return _lines({path: reason for path, reason in reasons.items() if path not in used})


def _accounted_for(
    tree: Tree, specs: Iterable[SplitSpec]
) -> tuple[set[str], set[str], dict[str, str]]:
    """Whole files and folders, the folders that hold class folders, and listed images' folders."""
    used, holders = set(), set()
    listed: dict[str, str] = {}
    for spec in specs:
        if spec.reader == "table":
            used |= {path for path in spec.paths if not tree.is_folder(path)}
            found = table.read_table(tree, spec.paths[0], spec.options)
            rows = table.chosen_rows(tree, found, spec.options)
            listed |= {found.paths[row]: found.folders[row] for row in rows if found.paths[row]}
        elif spec.reader == "folders" and len(spec.paths) == 1:
            holders.add(holder := spec.paths[0])
            inside = {join(holder, name) for name in tree.children(holder).folders}
            used |= inside.difference(spec.options.get("skip", ()))
        else:
            used.update(spec.paths)
    return used, holders, listed


def _unused_files(context: Context, folder: str) -> dict[str, str]:
    return {
        path: reason
        for path, reason in context.reasons.items()
        if is_inside(path, folder) and not context.tree.is_folder(path)
    }


def _lines(reasons: dict[str, str]) -> list[str]:
    return [f"{path}: {reason}" for path, reason in sorted(reasons.items())]


def _reason(context: Context, folder: str) -> str:
    if context.tree.is_excluded(folder):
        return "data.exclude leaves it out"
    return context.reasons.get(folder, "it is not part of any labelled split")
