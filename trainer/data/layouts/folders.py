"""A folder for each class."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from trainer.data.index import Entry, Index
from trainer.data.layouts import masks, words
from trainer.data.layouts.labels import merged_spellings, noted
from trainer.data.layouts.source import Source, counted, option, some
from trainer.data.layouts.tree import Tree, join
from trainer.system.errors import UserError

CLASS_FOLDERS = "class folders"
UNSPLIT = "class folders, unsplit"


def class_name(folder: str) -> str:
    name = os.path.basename(folder)
    return name[:-4] if name.lower().endswith(".zip") else name


def with_images(tree: Tree, folder: str, limit: int | None = None) -> list[str]:
    """The subfolders that hold images at any depth."""
    return list(islice(filter(tree.has_images, tree.subfolders(folder)), limit))


def unwrapped(tree: Tree, folder: str, classes: Iterable[str] = ()) -> str:
    """Go down through folders that hold just one folder, as `seg_train/seg_train/` does.

    The descent stops above a folder that is one of `classes`.
    """
    known = set(map(words.folded, classes))
    while True:
        inner = with_images(tree, folder, 3)
        if len(inner) == 2:
            inner = [path for path in inner if not masks.is_mask_folder(tree, path)]
        if len(inner) != 1 or words.folded(class_name(inner[0])) in known:
            return folder
        loose = len(tree.children(folder).images)
        if loose and tree.count(inner[0], loose + 1) <= loose:
            return folder
        folder = inner[0]


def holder_of_classes(tree: Tree, folder: str, classes: Iterable[str] = ()) -> str | None:
    """The folder, at or under a split's `folder`, whose subfolders are classes.

    `classes` are those of the training split. None if the images are not sorted into classes.
    """
    classes = list(classes)
    inner = unwrapped(tree, folder, classes)
    found = with_images(tree, inner, 2)
    if found:
        is_known = words.folded(class_name(found[0])) in map(words.folded, classes)
        return inner if len(found) > 1 or is_known else None
    if inner == folder or classes:
        return None
    # With nothing to compare it to, a lone subfolder is a class unless its name says otherwise.
    only = with_images(tree, folder, 1)[0]
    is_no_class = words.is_container(only) or words.split_of(only) or words.says_unlabelled(only)
    return None if is_no_class else folder


def are_initials(parts: Iterable[list[str]]) -> bool:
    """Whether paths such as `a/abbey` and `b/bakery/shop` file classes under their first letter."""
    return all(
        len(path) > 1
        and len(path[0]) == 1
        and path[0].isalpha()
        and path[1][:1].lower() == path[0].lower()
        and path[1][1:2].isalpha()
        for path in parts
    )


def under_initials(tree: Tree, folders: list[str]) -> bool:
    return all(
        len(class_name(folder)) == 1
        and not tree.children(folder).images
        and are_initials(path.split("/")[-2:] for path in tree.subfolders(folder))
        for folder in folders
    )


def classes_of(folders: Iterable[str]) -> dict[str, str] | None:
    """The class that each folder of listed images stands for. None if they are not classes."""
    parts = {folder: folder.split("/") if folder else [] for folder in folders}
    while parts and all(parts.values()):
        tops = sorted({path[0] for path in parts.values()})
        if are_initials(parts.values()):
            return {folder: "/".join(path[1:]) for folder, path in parts.items()}
        are_groups = all(words.is_container(top) or words.is_batch(top) for top in tops)
        if len(tops) > 1 and not are_groups and not words.are_splits(tops):
            return {folder: class_name(path[0]) for folder, path in parts.items()}
        parts = {folder: path[1:] for folder, path in parts.items()}
    return None


def source(
    tree: Tree,
    holder: str,
    classes: dict[str, str] | None = None,
    layout: str = CLASS_FOLDERS,
    level: int | None = None,
) -> Source:
    """`classes` maps folders to their labels; by default they are all the subfolders of `holder`.

    `level` says how far below `holder` the names of the classes are.
    """
    paths = (holder,) if classes is None else tuple(classes)
    if classes is None:
        classes = {folder: class_name(folder) for folder in tree.subfolders(holder)}
    return Source(layout, paths, lambda: _read(tree, holder, classes, layout, level))


def _read(
    tree: Tree, holder: str, classes: dict[str, str], layout: str, level: int | None
) -> Index:
    real = (tree.root / holder).resolve()
    above = frozenset({real, *real.parents})
    by_initial = level is None and under_initials(tree, list(classes))
    if level is None:
        level = 2 if _are_parts(tree, list(classes)) else 1
    places: dict[str, str] = {}
    mask_images: set[str] = set()
    passed_over = [join(holder, name) for name in tree.children(holder).images]
    empty = []
    for folder, label in classes.items():
        inside = list(tree.walk(folder, above))
        filled = [place for place in inside if tree.children(place).images]
        if not filled:
            empty.append(f"{folder}/")
        for place in inside:
            passed_over += [join(place, name) for name in tree.children(place).others]
        for place in filled:
            below = place[len(folder) :].split("/")[1:]
            if below and len(filled) > 1 and masks.is_mask_folder(tree, place):
                mask_images.update(tree.images(place))
            elif by_initial:
                places[place] = "/".join(below)
            elif len(below) + 1 < level:
                raise UserError(
                    f"{tree.root / place} holds images above level {level}; lower data.label_column"
                )
            else:
                places[place] = [label, *below][level - 1]
    suspects = [path for place in places for path in masks.suspects(tree, place)]
    mask_images |= masks.confirmed(tree, suspects)
    index = merged_spellings(tree.index(layout, _entries(tree, places, mask_images)))
    if mask_images:
        index = noted(
            index, f"left out {counted(len(mask_images), 'mask')}, such as {min(mask_images)}"
        )
    is_nested = layout == UNSPLIT and not by_initial and places.keys().isdisjoint(classes)
    if is_nested and level == 1 and len(places) > len(classes):
        deeper = f"{option('train', tree.root / holder)} data.label_column=2"
        index = noted(index, f"the classes are the top folders; {deeper} takes their subfolders")
    if empty:
        index = noted(index, f"no images in {some(empty)}")
    if passed_over:
        note = f"passed over {counted(len(passed_over), 'other file')}, such as {passed_over[0]}"
        index = noted(index, note)
    return index


def _are_parts(tree: Tree, folders: list[str]) -> bool:
    """A large split may come as part1/CLASS/ and part2/CLASS/."""
    if not all(re.search(r"(part|batch)[\W_]*\d+$", folder, re.IGNORECASE) for folder in folders):
        return False
    inside = [tree.children(folder) for folder in folders]
    return all(len(children.folders) > 1 and not children.images for children in inside)


def _entries(tree: Tree, places: dict[str, str], left_out: set[str]) -> Iterator[Entry]:
    for place, label in places.items():
        paths = [f"{place}/{name}" for name in tree.children(place).images]
        if left_out:
            paths = [path for path in paths if path not in left_out]
        for path in paths:
            yield Entry(path, label)
