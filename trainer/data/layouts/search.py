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

from trainer.data.layouts import folders, tables, whole_table, words
from trainer.data.layouts.named import Context, NamedSplits, shard_files, shard_source
from trainer.data.layouts.source import Ambiguous, Source, filtered, is_inside, some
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
    if cub := tables.cub_sources(tree, folder):
        return Reading(cub, folder)
    named = NamedSplits(context, folder)
    sources = named.sources()
    _check_for_rivals(context, named, sources)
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
    _check_validation_labels(context, named, sources)
    return Reading(kept_apart(sources), folder)


def kept_apart(sources: dict[str, Source]) -> dict[str, Source]:
    """A list may pick its images from among all. Those are then no training images."""
    train = sources.get("train")
    if train is None or (train.is_table and words.split_of(train.paths[0])):
        return sources
    lists = [
        source
        for split, source in sources.items()
        if split != "train"
        and source.is_table
        and source.paths[0] != train.paths[0]
        and any(is_inside(a, b) or is_inside(b, a) for a in source.paths for b in train.paths)
    ]
    if not lists:
        return sources

    def listed() -> list[str]:
        return [name for source in lists for name in source.read().names()]

    return sources | {"train": filtered(train, listed, keep=False)}


def _check_for_rivals(context: Context, named: NamedSplits, sources: dict[str, Source]) -> None:
    """A lone train/ with subfolders may be a class, when other folders lie beside it."""
    tree = context.tree
    if not sources or any(source.layout != folders.CLASS_FOLDERS for source in sources.values()):
        return
    holders = {split: source.paths[0] for split, source in sources.items()}
    classes = [set(map(words.folded, tree.children(path).folders)) for path in holders.values()]
    if context.given or any(classes[0] & others for others in classes[1:]):
        return
    survey = Survey(context, named.base)
    others = [path for path in survey.kept if not words.split_of(path)]
    if classes[0] & {words.folded(folders.class_name(path)) for path in others}:
        return
    nested = [path for path in others if not tree.children(path).images]
    rivals = others if len(others) > 1 and len(named.folders) == 1 else nested
    size = sum(tree.count(path, 10_000) for path in rivals)
    split, holder = next(iter(holders.items()))
    if rivals and tree.count(holder, 10 * size + 1) <= 10 * size:
        inside = some(tree.children(holder).folders)
        options = context.as_classes(named.base)
        options[context.option(split, holder)] = f"the classes {inside}"
        for path in nested if split != "train" else ():
            if wraps_classes(tree, path):
                options |= context.as_classes(path)
        raise Ambiguous(
            f"{tree.root / holder} may be a split, or a class like {some(rivals)} beside it",
            options,
        )


def _remaining_classes(
    context: Context, named: NamedSplits, sources: dict[str, Source]
) -> Source | None:
    """With only a validation or test split named, the class folders beside it are for training."""
    tree = context.tree
    source = next(iter(sources.values()))
    if source.is_table:
        listing = next(item for item in named.listings if item.path in source.paths)
        common = listing.common_folder()
        if not listing.folder_classes or any(map(words.split_of, common.split("/"))):
            return None
        kept = Survey(context, common).kept
    elif source.layout == folders.CLASS_FOLDERS:
        common = named.base
        kept = [path for path in Survey(context, common).kept if not words.split_of(path)]
        classes = set(map(words.folded, tree.children(source.paths[0]).folders))
        if not classes & {words.folded(folders.class_name(path)) for path in kept}:
            return None
    else:
        return None
    return folders.source(tree, common, {path: folders.class_name(path) for path in kept})


def _check_validation_labels(
    context: Context, named: NamedSplits, sources: dict[str, Source]
) -> None:
    unlabelled = [path for path in named.folders.get("val", []) if context.tree.has_images(path)]
    if "train" in sources and "val" not in {*sources, *context.given} and unlabelled:
        train = context.option("train", sources["train"].paths[0])
        raise Ambiguous(
            f"{context.tree.root / unlabelled[0]} has no class folders, and no label file lists "
            "its images; add either, or leave it unused",
            {train: "a share of the training images is held out"},
        )


def _unnamed(context: Context, named: NamedSplits, depth: int) -> Reading | None:
    """No split and no label file is named here."""
    tree = context.tree
    folder = named.scope
    survey = Survey(context, folder)
    kept = survey.kept
    if not kept and (shards := shard_source(context, folder, shard_files(tree, folder), "train")):
        return Reading({"train": shards}, folder, unsplit=True)
    splits = words.by_split(kept)
    others = [path for path in kept if not words.split_of(path)]
    if len(splits) > 1 and len(others) < 2:
        raise Ambiguous(
            f"{tree.root / folder} has the splits {some(kept)}, but no class folders in them and "
            f"no label file that lists their images{survey.doubts()}; add either, unless they are "
            "classes",
            context.as_classes(folder),
        )
    containers = [path for path in kept if words.is_container(path)]
    if len(kept) < 2 or len(containers) == 1:
        inner = _descend(context, survey, containers or kept, depth)
        if inner or len(kept) < 2:
            return inner
    if by_class := _splits_inside_classes(context, folder, kept):
        return by_class
    if not folders.under_initials(tree, kept):
        _check_for_wrapping(context, survey, containers)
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


def _check_for_wrapping(context: Context, survey: Survey, containers: list[str]) -> None:
    tree = context.tree
    folder = survey.folder
    wrappers = [path for path in survey.kept if wraps_classes(tree, path)]
    if wrappers and not containers:
        has_splits = any(words.are_splits(folders.with_images(tree, path)) for path in wrappers)
        wrapped = sum(map(survey.size, wrappers))
        if not has_splits and 3 * wrapped <= 2 * sum(map(survey.size, survey.kept)):
            return
    if not wrappers and not containers:
        return
    options = context.as_classes(folder)
    if not wrappers:
        raise Ambiguous(
            f"no label file lists the images in {tree.root / containers[0]}{survey.doubts()}; "
            "add one, unless that folder is a class",
            options,
        )
    inner = {path: folders.with_images(tree, path) for path in wrappers}
    below = sorted({folders.class_name(path) for paths in inner.values() for path in paths})
    are_bare = not any(tree.children(path).images for path in survey.kept)
    all_wrap = wrappers == survey.classes and all(len(paths) > 1 for paths in inner.values())
    if all_wrap and are_bare and not any(map(words.split_of, below)):
        settings = f"{context.option('train', folder)} data.label_column=2"
        options[settings] = f"the classes {some(below)}"
    options |= {context.option("root", path): f"only {path}/" for path in wrappers}
    raise Ambiguous(
        f"the folders in {tree.root / folder} may be classes, or may wrap other classes", options
    )
