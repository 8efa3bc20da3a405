"""Which folders are the classes."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from trainer.data.guess import words
from trainer.data.guess.context import Context
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.tree import folded

# A folder of data may have this many loose images, such as the figures of its README.
LOOSE_IMAGES = 5


def with_images(context: Context, folder: str, limit: int | None = None) -> list[str]:
    """The subfolders that hold images at any depth."""
    filled = (path for path in context.subfolders(folder) if context.tree.count(path, 1))
    return list(islice(filled, limit))


def names_of(paths: Iterable[str]) -> set[str]:
    return {folded(words.stem(path)).strip() for path in paths}


def unwrapped(context: Context, folder: str, classes: Collection[str] = ()) -> str:
    """Go down through folders that hold just one folder, but stop above one of `classes`."""
    tree = context.tree
    while len(inner := with_images(context, folder, 2)) == 1:
        loose = len(tree.children(folder).images)
        if names_of(inner) <= names_of(classes) or tree.count(inner[0], loose + 1) <= loose:
            break
        folder = inner[0]
    return folder


def is_flat(context: Context, folder: str) -> bool:
    return not with_images(context, unwrapped(context, folder), 1)


def in_split(context: Context, folder: str) -> SplitSpec | None:
    """The class folders of a split, whatever their names. None if it has none."""
    known = context.lead.classes
    holder = unwrapped(context, folder, known)
    found = with_images(context, holder, 2)
    if len(found) > 1 or (found and names_of(found) <= names_of(known)):
        return class_folders(context, holder)
    if holder == folder or known:
        return None
    # With nothing to compare it to, a lone subfolder is a class unless its name says otherwise.
    [only] = with_images(context, folder, 1)
    is_no_class = words.is_container(only) or words.split_of(only) or "unknown" in words.words(only)
    return None if is_no_class else class_folders(context, folder)


def class_folders(context: Context, holder: str, **options: Any) -> SplitSpec:
    paths = context.subfolders(holder)
    depth = len(holder.split("/")) if holder else 0
    start = depth + context.lead.depth - 1
    levels = [start, start + 1]
    is_guessed = start == depth and context.data.label_column != "1"
    if is_guessed and under_initials(context, paths):
        levels = [depth + 1, None]  # type: ignore[list-item]
    elif is_guessed and words.split_of(holder) and _are_parts(context, paths):
        levels = [depth + 1, depth + 2]
        top = f"data.train={context.tree.root / holder} data.label_column=1"
        context.notes.append(f"the folders in {holder} are parts of it; {top} makes them classes")
    if skip := sorted(path for path in context.taken if os.path.dirname(path) == holder != path):
        options["skip"] = skip
    return context.spec("folders", [holder], levels=levels, **options)


def _are_initials(parts: Iterable[list[str]]) -> bool:
    """Whether paths such as `a/abbey` and `b/bakery/shop` file classes under their first letter."""
    return all(re.match(r"([^\W\d_])/\1[^\W\d_]", "/".join(path).lower()) for path in parts)


def under_initials(context: Context, folders: list[str]) -> bool:
    return all(
        len(words.stem(folder)) == 1
        and not context.tree.children(folder).images
        and _are_initials(path.split("/")[-2:] for path in context.subfolders(folder))
        for folder in folders
    )


def _are_parts(context: Context, folders: list[str]) -> bool:
    """A large split may come as part1/CLASS/ and part2/CLASS/."""
    if not all(re.search(r"(part|batch)[\W_]*\d+$", folder, re.IGNORECASE) for folder in folders):
        return False
    inside = [context.tree.children(folder) for folder in folders]
    return all(len(children.folders) > 1 and not children.images for children in inside)


def class_levels(folders: Collection[str]) -> list[Any] | None:
    """Which parts of listed images' folders are classes. None if none are."""
    parts = [folder.split("/") if folder else [] for folder in folders]
    for depth in range(min(map(len, parts), default=0)):
        tops = sorted({path[depth] for path in parts})
        if _are_initials(path[depth:] for path in parts):
            return [depth + 1, None]
        are_groups = all(words.is_container(top) or words.is_batch(top) for top in tops)
        if len(tops) > 1 and not are_groups and not words.are_splits(tops):
            return [depth, depth + 1]
    return None


def kinds_inside(context: Context, folder: str) -> list[str]:
    """The subfolders of `folder` that could be classes themselves, if it holds little else."""
    holder = unwrapped(context, folder)
    if len(context.tree.children(holder).images) > LOOSE_IMAGES:
        return []
    inner = [path for path in with_images(context, holder) if not words.is_batch(path)]
    inner = [path for path in inner if not words.says_masks(path) or "mask" in words.words(path)]
    return inner if len(inner) > 1 else []


def may_wrap_classes(context: Context, folders: list[str]) -> bool:
    """Subfolders alone are no sign of it: cat/siamese/ and dog/pug/ are cats and dogs."""
    inner = {path: kinds for path in folders if (kinds := kinds_inside(context, path))}
    if not inner or any(map(words.are_splits, inner.values())):
        return bool(inner)
    sizes = {path: context.tree.count(path) for path in folders}
    wrapped, total = [sizes[path] for path in inner], sum(sizes.values())
    if sum(wrapped) <= 0.6 * total:
        return False
    names = Counter(name for kinds in inner.values() for name in names_of(kinds))
    do_recur = 2 * sum(count for count in names.values() if count > 1) >= names.total()
    is_lone = len(inner) == 1 or max(wrapped) > 0.75 * total
    return (
        do_recur
        or is_lone
        or any(words.says_data_set(path) or words.is_batch(path) for path in inner)
        or any(under_initials(context, [path]) for path in inner)
        or any(len(words.by_split(kinds)) > 1 for kinds in inner.values())
    )


def splits_inside_classes(context: Context, folders: list[str]) -> Iterator[tuple[str, SplitSpec]]:
    """CLASS/train/ and CLASS/test/."""
    places: dict[str, list[str]] = {}
    for folder in folders:
        inner = with_images(context, folder)
        if context.tree.children(folder).images or not inner or not all(map(words.split_of, inner)):
            return
        has_tables = any(context.files(path, ".csv", ".jsonl") for path in (folder, *inner))
        if has_tables or any(kinds_inside(context, path) for path in inner):
            return
        for split, paths in words.by_split(inner).items():
            places.setdefault(split, []).extend(paths)
    depth = folders[0].count("/")
    for split, paths in places.items():
        layout = "splits inside class folders"
        yield split, context.spec("folders", paths, levels=[depth, depth + 1], layout=layout)
