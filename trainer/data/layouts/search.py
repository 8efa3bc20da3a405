"""The rule that finds a data set: take the one reading that a folder allows, or refuse.

In each folder, from the root down, the readings are tried in this order:

1. splits that are named by folders, label files or shards;
2. one label file for all the images;
3. class folders;
4. the one subfolder that holds the data.

A reading is refused when something beside it suggests another, and the refusal gives the setting
that selects each.
"""

from dataclasses import dataclass

from trainer.data.layouts import folders, matlab, refusals, tables, whole_table, words
from trainer.data.layouts.apart import kept_apart
from trainer.data.layouts.named import Context, NamedSplits, shard_files, shard_source
from trainer.data.layouts.source import Ambiguous, Source, is_inside, some
from trainer.data.layouts.survey import Survey, open_zips, wraps_classes

DEEPEST = 8


@dataclass(frozen=True)
class Reading:
    sources: dict[str, Source]
    # The folder that it was found in.
    scope: str
    unsplit: bool = False


def search(context: Context, folder: str, depth: int = 0) -> Reading | None:
    tree = context.tree
    if depth > DEEPEST:
        return None
    open_zips(context, folder)
    if known := tables.cub_sources(tree, folder) or matlab.sources(tree, folder):
        return Reading(known, folder)
    named = NamedSplits(context, folder)
    sources = named.sources()
    if sources and "train" not in sources:
        training = _wrapped_training(named, sources) or _unmarked_training(named, sources)
        sources = training | sources
    refusals.check_lone_split(named, sources)
    whole = whole_table.find(named, sources)
    if whole:
        listed = whole_table.splits(named, whole)
        # A chosen column overrules class folders.
        sources = sources | listed if context.data.label_column else listed | sources
    if not sources:
        if whole:
            return Reading({"train": whole.source(None)}, folder, unsplit=True)
        return _unnamed(context, named, depth)
    if "train" not in sources:
        rest = whole.sources().get(None) if whole else _remaining_classes(context, named, sources)
        sources = sources | {"train": rest} if rest else sources
    refusals.check_validation_labels(named, sources)
    return Reading(kept_apart(sources, dict.fromkeys(sources, tree.root)), folder)


def _wrapped_training(named: NamedSplits, sources: dict[str, Source]) -> dict[str, Source]:
    """As in data/train/ and data/val/ beside test/."""
    context = named.context
    used = [path for source in sources.values() for path in source.paths]
    wrappers = [
        path
        for path in context.tree.subfolders(named.scope)
        if not any(is_inside(path, place) for place in used)
        if (training := words.by_split(context.tree.subfolders(path)).get("train"))
        if not any(is_inside(place, inner) for place in used for inner in training)
    ]
    return NamedSplits(context, wrappers[0]).sources() if len(wrappers) == 1 else {}


def _unmarked_training(named: NamedSplits, sources: dict[str, Source]) -> dict[str, Source]:
    """rps/ beside rps-test-set/, or images/ beside test/, when both have the same classes."""
    context = named.context
    tree = context.tree
    split, source = next(iter(sources.items()))
    if source.layout != folders.CLASS_FOLDERS:
        return {}
    marked = named.folders[split][0]
    classes = set(map(words.folded, tree.children(source.paths[0]).folders))
    holders = [
        holder
        for path in Survey(context, named.base).kept
        if not words.split_of(path) and words.subject(path) == words.subject(marked)
        if (holder := folders.holder_of_classes(tree, path))
        if classes <= set(map(words.folded, tree.children(holder).folders))
    ]
    return {"train": folders.source(tree, holders[0])} if len(holders) == 1 else {}


def _remaining_classes(
    context: Context, named: NamedSplits, sources: dict[str, Source]
) -> Source | None:
    """With only a validation or test split named, the class folders beside it are for training."""
    tree = context.tree
    source = next(iter(sources.values()))
    listing = next((item for item in named.listings if item.path in source.paths), None)
    if listing and not any(map(words.split_of, listing.common_folder().split("/"))):
        if not listing.folder_classes:
            return None
        common = listing.common_folder()
        kept = Survey(context, common).kept
    elif listing or source.layout == folders.CLASS_FOLDERS:
        common = named.base
        kept = [path for path in Survey(context, common).kept if not words.split_of(path)]
        classes = listing.sampled_labels() if listing else tree.children(source.paths[0]).folders
        names = {words.folded(folders.class_name(path)) for path in kept}
        if names.isdisjoint(map(words.folded, classes)):
            return None
    else:
        return None
    return folders.source(tree, common, {path: folders.class_name(path) for path in kept})


def _unnamed(context: Context, named: NamedSplits, depth: int) -> Reading | None:
    """No split and no label file is named here."""
    tree = context.tree
    folder = named.scope
    survey = Survey(context, folder)
    kept = survey.kept
    if not kept and (shards := shard_source(context, folder, shard_files(tree, folder), "train")):
        return Reading({"train": shards}, folder, unsplit=True)
    refusals.check_unlabelled_splits(survey)
    containers = [path for path in kept if words.is_container(path)]
    if len(kept) < 2 or len(containers) == 1:
        inner = _descend(context, survey, containers or kept, depth)
        if inner or len(kept) < 2:
            return inner
    if by_class := _splits_inside_classes(context, folder, kept):
        return by_class
    if not folders.under_initials(tree, kept):
        refusals.check_wrapping(survey)
    refusals.check_unexplained(survey)
    classes = {path: folders.class_name(path) for path in survey.classes}
    source = folders.source(tree, folder, classes, folders.UNSPLIT)
    return Reading({"train": source}, folder, unsplit=True)


def _descend(context: Context, survey: Survey, preferred: list[str], depth: int) -> Reading | None:
    """Into the folder that holds the data, unless most of the images lie outside it."""
    tree = context.tree
    spare = sorted(survey.project_folders, key=survey.size, reverse=True)[:1]
    for path in preferred + spare:
        reading = search(context, path, depth + 1)
        if reading is None:
            continue
        beside = [other for other in survey.kept + survey.project_folders if other != path]
        rivals = [other for other in beside if other in survey.kept and wraps_classes(tree, other)]
        outside = sum(map(survey.size, beside))
        if rivals or (beside and outside > survey.size(path, outside + 1)):
            roots = [path, *(other for other in beside if wraps_classes(tree, other))]
            options = {context.option("root", root): f"only {root}/" for root in roots}
            raise Ambiguous(
                f"{tree.root / survey.folder} has images in {some(beside)} as well as in {path}",
                options | context.as_classes(survey.folder),
            )
        return reading
    return None


def _splits_inside_classes(context: Context, folder: str, kept: list[str]) -> Reading | None:
    """CLASS/train/ and CLASS/test/."""
    tree = context.tree
    classes: dict[str, dict[str, str]] = {}
    for path in kept:
        inner = folders.with_images(tree, path)
        if not inner or tree.children(path).images or not all(map(words.split_of, inner)):
            return None
        if any(len(folders.with_images(tree, place, 2)) > 1 for place in inner):
            return None
        if any(tables.table_files(tree, place) for place in (path, *inner)):
            return None
        for split, places in words.by_split(inner).items():
            classes.setdefault(split, {}).update(dict.fromkeys(places, folders.class_name(path)))
    layout = "splits inside class folders"
    sources = {
        split: folders.source(tree, folder, found, layout) for split, found in classes.items()
    }
    return Reading(sources, folder)
