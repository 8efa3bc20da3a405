"""The rule that finds a data set. In each folder, from the root down, the first that fits:

1. a well-known set;
2. splits that are named by folders, label files or shards;
3. one label file for all the images;
4. the one subfolder that holds the data;
5. class folders.

Where something suggests a second reading, it asks.
"""

import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from trainer.data.guess import folders, published, shards, words
from trainer.data.guess.context import Context
from trainer.data.guess.listing import is_named_for_labels, nearby, table_files
from trainer.data.guess.named import NamedSplits
from trainer.data.guess.question import Answer, Question
from trainer.data.guess.unused import doubts, unread_tables
from trainer.data.readers.spec import Description
from trainer.data.readers.tree import IMAGE_NAME, MENTIONS_IMAGE, join, visible_members
from trainer.data.wording import some
from trainer.system.errors import UserError

UNSPLIT = "class folders, unsplit"
# How many folders of a subfolder without images are searched for shards and zips.
SEARCHED_FOLDERS = 200


def search(context: Context, folder: str) -> Description:
    """Empty if nothing under `folder` is labelled."""
    _open_zips(context, folder)
    if found := published.whole_set(context, folder):
        return found
    named = NamedSplits(context, folder)
    found = named.describe()
    _check_lone_training(context, folder, found)
    if whole := named.whole_table(found):
        listed = named.splits_of(whole)
        context.lead.unsplit = not listed and not found
        listed = listed if "train" in listed else listed | {"train": whole.spec()}
        # A chosen column overrules class folders.
        found = found | listed if context.data.label_column else listed | found
    if not found:
        return _unnamed(context, folder)
    if "train" not in found:
        context.taken.update(path for split in found for path in named.folders.get(split, ()))
        try:
            found = _training_beside(context, folder, found) | found
        except UserError:
            if context.needs_train:
                raise
    unlabelled = [path for path in named.folders.get("val", []) if context.tree.count(path, 1)]
    if unlabelled and "train" in found and "val" not in {*found, *context.given}:
        raise Question(
            f"{context.tree.root / unlabelled[0]} has no class folders, and no label file lists "
            "its images",
            [context.excluding(unlabelled)],
            repair="add either",
        )
    return found


def _open_zips(context: Context, folder: str) -> None:
    """Zip archives are folders, unless images that may have come out of them lie beside them."""
    tree = context.tree
    archives = [path for path in context.files(folder, ".zip") if not tree.is_zipped(path)]
    for archive in archives:
        _check_unzipped(context, folder, archive)
    if archives and len(tree.children(folder).images) <= folders.LOOSE_IMAGES:
        beside = folders.with_images(context, folder)
        if all(words.is_doubtful(path) and not words.is_container(path) for path in beside):
            for archive in archives:
                tree.mount(archive)


def _check_unzipped(context: Context, folder: str, archive: str) -> None:
    """Refuses images that are only a part of the archive beside them."""
    tree = context.tree
    beside = {path for path in tree.images(folder) if not tree.is_zipped(path)}
    if not beside:
        return
    members: list[str] = []
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(tree.watch(archive)) as file:
        members = [name for name, _ in visible_members(file) if IMAGE_NAME.search(name)]
    # It is unzipped into the folder that holds it, or into one of its own name.
    targets = folder, os.path.splitext(archive)[0]
    unzipped = max(sum(join(at, name) in beside for name in members) for at in targets)
    if 0 < unzipped < len(members):
        raise Question(
            f"only {unzipped:,} of the {len(members):,} images in {tree.root / archive} lie "
            "unzipped beside it",
            [context.answer("root", archive), context.excluding([archive])],
            repair="finish unzipping it",
        )


def _check_lone_training(context: Context, folder: str, found: Description) -> None:
    """A train/ with subfolders may be a class, when no other split has the same subfolders."""
    if context.given or "train" not in found or any(s.reader != "folders" for s in found.values()):
        return
    holder = found["train"].paths[0]
    classes = folders.names_of(context.subfolders(holder))
    others = [spec.paths[0] for split, spec in found.items() if split != "train"]
    if any(classes & folders.names_of(context.subfolders(path)) for path in others):
        return
    rivals = [
        path
        for path in folders.with_images(context, folder)
        if not (words.split_of(path) or words.is_doubtful(path) or words.unlabelled_split(path))
    ]
    if len(rivals) > 1 or any(folders.kinds_inside(context, path) for path in rivals):
        raise Question(
            f"{context.tree.root / holder} may be a split, or a class like {some(rivals)}",
            [context.answer("train", folder), context.answer("train", holder)],
        )


def _training_beside(context: Context, folder: str, found: Description) -> Description:
    """With only a validation or test split named, the rest is for training if it fits that."""
    rest = _unnamed(context, folder)
    spec = next(iter(found.values()))
    if not context.lead.unsplit or not rest or {spec.reader, rest["train"].reader} != {"folders"}:
        return rest
    ours, theirs = rest["train"].paths[0], spec.paths[0]
    classes = [folders.names_of(context.subfolders(path)) for path in (ours, theirs)]
    # rps/ goes with rps-test-set/, but invalid/ does not go with valid/.
    if classes[0] & classes[1] and (ours == folder or words.subject(ours) == words.subject(theirs)):
        return rest
    raise Question(
        f"{context.tree.root / theirs} may be a split, or a class like those beside it",
        [context.answer("train", folder), context.answer("train", ours)],
    )


def _unnamed(context: Context, folder: str) -> Description:
    """No split and no label file is named here."""
    entries = _entries(context, folder)
    if not entries and (paths := shards.shard_files(context, folder)):
        context.lead.unsplit = True
        return shards.describe(context, folder, paths, None)
    if len(entries) < 2:
        return search(context, entries[0]) if entries else {}
    if by_class := dict(folders.splits_inside_classes(context, entries)):
        return by_class
    if doubt := _doubt(context, folder, entries):
        raise Question(doubt + doubts(context, folder), _answers(context, folder, entries))
    context.lead.unsplit = True
    spec = folders.class_folders(context, folder, layout=UNSPLIT)
    if spec.options["levels"][1] and all(folders.kinds_inside(context, path) for path in entries):
        deeper = f"data.train={context.tree.root / folder} data.label_column=2"
        context.notes.append(f"the classes are the top folders; {deeper} takes their subfolders")
    return {"train": spec}


def _entries(context: Context, folder: str) -> list[str]:
    """The subfolders that hold data, but for splits without labels and a second copy."""
    entries = folders.with_images(context, folder)
    if len(entries) < 2:
        inside = context.subfolders(folder)
        entries = [path for path in inside if path in entries or _has_archives(context, path)]
    advice = f"data.train={context.tree.root / folder} makes it a class"
    aside = dict.fromkeys(_unlabelled_splits(context, entries), "it is a split without labels")
    rest = [path for path in entries if path not in aside]
    for path in _repeating(context, rest):
        if _file_names(context, path, [path]) <= _file_names(context, folder, {*rest} - {path}):
            aside[path] = "it repeats the files of the classes beside it"
    context.reasons |= {path: f"{reason}; {advice}" for path, reason in aside.items()}
    context.taken.update(aside)
    return [path for path in entries if path not in aside]


def _unlabelled_splits(context: Context, entries: list[str]) -> list[str]:
    """The flat folders that are named as splits, if a labelled set lies beside them."""
    named = [path for path in entries if words.unlabelled_split(path)]
    flat = [path for path in named if folders.is_flat(context, path)]
    rest = [path for path in entries if path not in flat]
    # Beside a flat train/, the labels of both may be missing.
    has_training = any(words.split_of(path) == "train" and not words.subject(path) for path in rest)
    is_set = len(rest) > 1 or any(not folders.is_flat(context, path) for path in rest)
    # test_1/ and test_2/ cannot both be the test split.
    are_distinct = len(set(map(words.unlabelled_split, flat))) == len(flat)
    return flat if is_set and are_distinct and not has_training else []


def _repeating(context: Context, entries: list[str]) -> list[str]:
    """The entries whose subfolders are named as all the other entries are."""
    stems = set(map(words.stem, entries))
    inner = {path: set(context.tree.children(path).folders) for path in entries}
    sized = [path for path in entries if len(inner[path]) == len(entries) - 1 > 1]
    return [path for path in sized if inner[path] | {words.stem(path)} == stems]


def _file_names(context: Context, top: str, places: Iterable[str]) -> set[str]:
    return {path[len(top) :].lstrip("/") for at in places for path in context.tree.images(at)}


def _has_archives(context: Context, folder: str) -> bool:
    with suppress(UserError):
        places = islice(context.tree.walk(folder), SEARCHED_FOLDERS)
        return any(context.files(place, ".zip", *shards.SUFFIXES) for place in places)
    return False


def _doubt(context: Context, folder: str, entries: list[str]) -> str | None:
    """Why the entries may not be the classes."""
    tree = context.tree
    where = tree.root / folder
    subjects = [set(map(words.subject, paths)) for paths in words.by_split(entries).values()]
    if sum(map(len, subjects)) > len(set().union(*subjects)):
        splits = some(list(filter(words.split_of, entries)))
        return f"{where} has the splits {splits}, but no class folders or label file for them"
    if listed := _doubtful(context, entries):
        return f"{some(listed)} in {where} may be a class, or something else"
    holds_set = any(
        not tree.children(path).images
        and (any(map(is_named_for_labels, table_files(context, path))) or not tree.count(path, 1))
        for path in entries
    )
    is_indexed = folders.under_initials(context, entries)
    if holds_set or (not is_indexed and folders.may_wrap_classes(context, entries)):
        return f"the folders in {where} may be classes, or may wrap other classes"
    loose = len(tree.children(folder).images)
    if loose > 20 and loose > 2 * sum(tree.count(path, loose) for path in entries):
        return f"most of the images in {where} are in no class folder"
    if any(_may_label_images(context, path, entries) for path in _unread(context, folder)):
        return f"{where} has a label file that was not read"
    return None


def _doubtful(context: Context, entries: list[str]) -> list[str]:
    return list(filter(words.is_doubtful, entries)) or _repeating(context, entries)


def _unread(context: Context, folder: str) -> list[str]:
    unmatched = [path for path in nearby(context, folder) if path not in context.opened]
    return list(filter(is_named_for_labels, [*unread_tables(context.tree, folder), *unmatched]))


def _may_label_images(context: Context, path: str, classes: list[str]) -> bool:
    """A short file only describes the classes, and COVID.metadata.xlsx only one of them."""
    if words.stem(path).partition(".")[0] in map(words.stem, classes):
        return False
    if path.lower().endswith((".xlsx", ".xls", ".ods", ".mat")):
        return True
    text = context.tree.open(path).read(1 << 20).decode(errors="replace")
    is_long = text.count("\n") > len(classes) + 2 and not path.lower().endswith(".json")
    return is_long or bool(MENTIONS_IMAGE.search(text))


def _answers(context: Context, folder: str, entries: list[str]) -> list[Answer]:
    as_classes = context.answer("train", folder)
    listed = _doubtful(context, entries)
    nested = [path for path in entries if not folders.is_flat(context, path)]
    answers = [context.excluding(listed)] if 0 < len(listed) < len(entries) else []
    flat = [path for path in entries if words.split_of(path) == "train" or words.is_container(path)]
    answers += by_prefix(context, flat)
    answers += [] if listed else [as_classes]
    levels = {folders.unwrapped(context, path).count("/") - path.count("/") for path in nested}
    is_split = any(words.by_split(context.subfolders(path)) for path in nested)
    if nested == entries and len(levels) == 1 and not is_split and not listed:
        answers.append(as_classes | {"label_column": str(2 + levels.pop())})
    # A flat folder is a set only with a label file, and one without images only with shards.
    whole = [path for path in entries if path in nested or not context.tree.children(path).images]
    whole += [path for path in entries if path not in whole and table_files(context, path)]
    return [*answers, *(context.answer("root", path) for path in whole), as_classes]


def by_prefix(context: Context, paths: list[str]) -> list[Answer]:
    """IMG_1.jpg beside DSC_1.jpg looks like two classes too, so this is only ever offered."""
    return [context.answer("train", path) | {"label_column": "prefix"} for path in paths]
