"""The `data.*` settings -> a description of each split, given or looked for."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import has_magic
from pathlib import Path

from trainer.config.data import DataConfig
from trainer.data.guess import folders, published, shards, words
from trainer.data.guess.context import Context
from trainer.data.guess.listing import TABLE_FOLDER, Listing, nearby, open_listing, table_files
from trainer.data.guess.named import NamedSplits, folder_spec, lead_with
from trainer.data.guess.question import Question
from trainer.data.guess.search import UNSPLIT, by_prefix, search
from trainer.data.guess.unused import doubts, unused
from trainer.data.index import SPLITS
from trainer.data.readers.spec import Description, SplitSpec
from trainer.data.readers.tree import Tree, Trees, enclosing_zip, is_inside
from trainer.system.errors import UserError


@dataclass(frozen=True)
class Guess:
    description: Description
    # The root is one plain labelled set with no split words. Its images are under "train".
    unsplit: bool
    # Folders and label files that no split uses, each with the reason.
    unused: list[str]
    notes: list[str]


def given_paths(data: DataConfig) -> dict[str, Path]:
    paths = {split: Path(getattr(data, split)) for split in SPLITS if getattr(data, split)}
    for split, path in paths.items():
        if not path.exists() and not enclosing_zip(path):
            raise UserError(f"data.{split}={path} does not exist")
    return paths


def guess(trees: Trees, root: Path | None, data: DataConfig, needs_train: bool) -> Guess:
    given = given_paths(data)
    tree, start = _open_tree(trees, root or Path(), data)
    if root and not tree.is_folder(start):
        raise UserError(f"data.root={root} does not exist")
    context = Context(tree, start, data, needs_train)
    places = {split: _place(tree, root, path) for split, path in given.items()}
    context.taken.update(place for split, place in places.items() if place and split != "train")
    found: Description = {}
    for split, path in given.items():
        if (place := places[split]) is None:
            attempts = _outside(trees, context, start if root else None, path)
        else:
            attempts = iter([(context, start, place)])
        own = next(filter(None, (_given(*attempt, split) for attempt in attempts)), None)
        if not own:
            raise UserError(
                f"data.{split}={path} has no class folders, and no label file lists its images"
            )
        found = own | found | {split: own[split]}
    context.given.update(found)
    if "train" in given:
        context.lead.unsplit = words.split_of(given["train"].name) != "train"
        found = (_beside_train(context, start, places["train"]) if root else {}) | found
    elif root:
        found = _searched(context, start, bool(found)) | found
    found = _with_subjects(context, start, found) if root else found
    _check_columns(context, found)
    found = _kept_apart({split: found[split] for split in SPLITS if split in found})
    in_root = [spec for spec in found.values() if spec.root == str(tree.root)]
    left = unused(context, start, in_root) if root else []
    context.notes += [
        f"data.exclude leaves out the file {path}; to leave out the images that it lists, move it "
        "out of the data set"
        for path in tree.exclude
        if path.lower().endswith(".csv") and tree.exists(path)
    ]
    is_unsplit = context.lead.unsplit and list(found) == ["train"]
    return Guess(found, is_unsplit, left, list(dict.fromkeys(context.notes)))


def _open_tree(trees: Trees, path: Path, data: DataConfig) -> tuple[Tree, str]:
    """A tree that holds `path`, which is a folder or leads into a zip archive, and its place."""
    archive = enclosing_zip(path)
    root = archive.parent if archive else path
    start = path.relative_to(root).as_posix() if archive else ""
    exclude = []
    for pattern in data.exclude or ():
        if pattern.startswith("*") or (has_magic(pattern) and "/" not in pattern):
            exclude.append(pattern)
        elif Path(pattern).is_relative_to(path) and not (path / pattern).exists():
            exclude.append(os.path.relpath(pattern, root))  # It was typed with the root in front.
        else:
            exclude.append(os.path.relpath(root / start / pattern, root))
    return trees.open(root, [archive.name] if archive else [], exclude), start


def _place(tree: Tree, root: Path | None, path: Path) -> str | None:
    """Its path in the root's tree, if it is there."""
    for resolved in (os.path.abspath, os.path.realpath) if root else ():
        if root and Path(resolved(path)).is_relative_to(resolved(root)):
            place = os.path.relpath(resolved(path), resolved(tree.root))
            if archive := enclosing_zip(tree.root / place):
                tree.mount(archive.relative_to(tree.root).as_posix())
            return "" if place == "." else place
    return None


def _outside(
    trees: Trees, context: Context, start: str | None, path: Path
) -> Iterator[tuple[Context, str, str]]:
    """The trees in which to read a path, each with its top folder and the path in it."""

    def under(root: Path) -> tuple[Context, str]:
        tree, inner = _open_tree(trees, root, context.data)
        others = (_place(tree, root, other) for other in given_paths(context.data).values())
        return replace(
            context, tree=tree, start=inner, taken=set(filter(None, others)), reasons={}
        ), inner

    full = Path(os.path.abspath(path))
    if path.is_dir() or enclosing_zip(path):
        own, inner = under(path)
        yield own, inner, inner
    elif start is not None and not path.name.lower().endswith(shards.SUFFIXES):
        yield context, start, str(full)  # A label file of the user's own, for the root's images.
    if not enclosing_zip(path):
        # A flat folder's labels lie beside it, and the images of meta/train.txt above it.
        goes_up = TABLE_FOLDER.search(full.parent.name) or words.split_of(full.parent.name)
        for parent in full.parents[: 2 if goes_up and path.is_file() else 1]:
            yield *under(parent), str(full.relative_to(parent))


def _given(context: Context, scope: str, path: str, split: str) -> Description:
    """The split at `path`. A label file that marks other splits as well gives those too."""
    beside = os.path.dirname(path)
    found: Description = {}
    if context.tree.is_folder(path):
        found = _given_folder(context, scope, path, split)
    elif shards.IMAGENET_TAR.fullmatch(os.path.basename(path)):
        spec = published.imagenet_tar(context, beside, split)
        found = {split: spec} if spec else {}
    elif path.lower().endswith(shards.SUFFIXES):
        found = shards.describe(context, beside, [path], split)
    elif listing := _listing(context, scope, path, split):
        found = listing.splits()
        if split not in found or len(found) == 1:
            found = {split: listing.spec()}
    if found and split == "train":
        context.lead.name = path
        lead_with(context, found[split])
        return found
    return {split: found[split]} if found else {}


def _folders_above(scope: str, path: str) -> list[str]:
    """From the folder that holds `path` up to `scope`."""
    parts = [] if os.path.isabs(path) else path.split("/")
    above = ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]
    return [folder for folder in above if is_inside(folder, scope)] or [scope]


def _listing(context: Context, scope: str, path: str, split: str) -> Listing | None:
    for folder in _folders_above(scope, path):
        if listing := open_listing(context, folder, path, split):
            return listing if listing.has_labels() or listing.folder_classes else None
    return None


def _given_folder(context: Context, scope: str, folder: str, split: str) -> Description:
    """Its subfolders are the classes, whatever their names. Without any, labels are looked for."""
    column, own_split = context.data.label_column or "", words.split_of(folder)
    beside = _folders_above(scope, folder)[0]
    has_classes = len(folders.with_images(context, folders.unwrapped(context, folder), 2)) > 1
    if column != "prefix" and (column or not has_classes):
        near = [
            path for path in nearby(context, beside) if words.split_of(path) in (None, own_split)
        ]
        for path in dict.fromkeys(table_files(context, folder) + near):
            listing = _listing(context, scope, path, own_split or split)
            if (
                listing
                and listing.has_labels()
                and any(is_inside(at, folder) for at in listing.folders)
            ):
                return {split: listing.spec(within=[folder])}
    if has_classes and column.isdecimal() and int(column) and not context.lead.table:
        context.lead.depth = int(column)
    if spec := folder_spec(context, beside, folder, split):
        return {split: spec}
    paths = shards.shard_files(context, folder)
    groups = words.by_split(paths)
    paths = groups.get(split, []) if len(groups) > 1 else paths
    return shards.describe(context, folder, paths, split) if paths else {}


def _beside_train(context: Context, start: str, place: str | None) -> Description:
    """Splits that are named as such, beside the given training split or above it."""
    scopes = [start, folders.unwrapped(context, start)]
    if place is not None:
        scopes = _folders_above(start, place) if place != start else []
        context.taken.add(place)
    return next(filter(None, (NamedSplits(context, scope).describe() for scope in scopes)), {})


def _searched(context: Context, start: str, has_given: bool) -> Description:
    if has_given and not context.needs_train:  # The rest is of no use, and may raise questions.
        try:
            return search(context, start)
        except UserError:
            return {}
    if (found := search(context, start)) or has_given:
        return found
    inside = folders.with_images(context, start, 3)
    reasons = doubts(context, start)
    # One folder of photos can be scored or searched, though not trained on.
    is_class = len(inside) == 1 and not reasons and not inside[0].lower().endswith(".zip")
    if is_class and not words.is_container(inside[0]) and not words.split_of(inside[0]):
        context.lead.unsplit = True
        return {"train": folders.class_folders(context, start, layout=UNSPLIT)}
    what = "labels for the images" if context.tree.count(start, 1) else "images"
    raise Question(
        f"found no {what} in {context.tree.root / start}{reasons}",
        by_prefix(context, [start, *inside]) + [context.answer("train", start)] * (len(inside) > 1),
        repair="give it a folder for each class, a label file or another layout of docs/data.md",
    )


def _with_subjects(context: Context, start: str, found: Description) -> Description:
    """Class folders need no label file, but one beside them may say whose each image is."""
    train = found.get("train")
    if not train or train.reader != "folders" or train.root != str(context.tree.root):
        return found
    for path in dict.fromkeys([*sorted(context.opened), *nearby(context, start)]):
        with suppress(UserError):
            listing = _listing(context, start, path, "train")
            if listing and (option := listing.subjects()):
                context.reasons.pop(path, None)
                return found | {
                    split: replace(spec, options=spec.options | option)
                    for split, spec in found.items()
                    if (spec.reader, spec.root) == (train.reader, train.root)
                }
    return found


def _check_columns(context: Context, found: Description) -> None:
    data = context.data
    if not found or any(
        spec.reader in ("table", "parquet", "webdataset") for spec in found.values()
    ):
        return
    is_level = context.lead.depth > 1 or data.label_column == "1"
    is_level |= any(spec.reader == "prefixes" for spec in found.values())
    keys = {
        "image_column": data.image_column is not None,
        "label_column": data.label_column is not None and not is_level,
        "group": data.group not in ("auto", "none", "folder")
        and "subjects" not in next(iter(found.values())).options,
    }
    for key in filter(keys.get, keys):
        raise UserError(
            f"data.{key} names a column, but the data has no label file with it", "remove it"
        )


def _kept_apart(found: Description) -> Description:
    """A list may pick its images from among all. Those are then no training images."""

    def places(spec: SplitSpec) -> list[str]:
        return [os.path.realpath(os.path.join(spec.root, path)) for path in spec.paths]

    train = found.get("train")
    if train is None:
        return found
    splits = ["val", "test"]
    # train.txt says what to train on, but trainval.txt holds the validation images too.
    if train.reader == "table" and (words.split_of(train.paths[0]) or "only" in train.options):
        splits = ["val"] if words.joins_splits(train.paths[0]) else []
    without = [
        split
        for split, spec in found.items()
        if split in splits and spec.reader == "table"
        if places(spec)[0] != places(train)[0] or "only" in spec.options
        if any(is_inside(a, b) or is_inside(b, a) for a in places(spec)[1:] for b in places(train))
    ]
    return found | {"train": replace(train, without=without)}
