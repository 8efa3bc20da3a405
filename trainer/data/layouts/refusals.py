"""The cases in which folders must not simply be taken for splits or for classes."""

from collections import Counter
from itertools import combinations
from statistics import median

from trainer.data.layouts import folders, prefixes, tables, words
from trainer.data.layouts.named import Context, NamedSplits
from trainer.data.layouts.source import Ambiguous, Source, some
from trainer.data.layouts.survey import Survey, wraps_classes
from trainer.data.layouts.tree import MENTIONS_IMAGE
from trainer.data.layouts.unused import doubts, unread_tables

# Folders that wrap others cast doubt on the classes when they hold more than this of the images.
WRAPPED_SHARE = 0.6
# Beside one that holds more than this alone, the other folders may be strays.
LONE_SHARE = 0.75


def by_prefix(context: Context, paths: list[str]) -> dict[str, str]:
    """The option that labels the first of these flat folders by its files' names, if one can."""
    for path in paths:
        if classes := prefixes.classes(context.tree, path):
            settings = f"{context.option('train', path)} data.label_column={prefixes.SETTING}"
            return {settings: f"the classes {some(classes)}, from the files' names"}
    return {}


def check_lone_split(named: NamedSplits, sources: dict[str, Source]) -> None:
    """A train/ with subfolders may be a class, when no other split has the same subfolders."""
    context = named.context
    tree = context.tree
    if not sources or any(source.layout != folders.CLASS_FOLDERS for source in sources.values()):
        return
    holders = {split: source.paths[0] for split, source in sources.items()}
    classes = [set(map(words.folded, tree.children(path).folders)) for path in holders.values()]
    if context.given or any(classes[0] & others for others in classes[1:]):
        return
    others = [path for path in Survey(context, named.base).kept if not words.split_of(path)]
    if classes[0] & {words.folded(folders.class_name(path)) for path in others}:
        return
    nested = [path for path in others if not tree.children(path).images]
    rivals = others if len(others) > 1 and len(named.folders) == 1 else nested
    # Folders with under a tenth of its images are strays.
    limit = 10 * sum(tree.count(path, 10_000) for path in rivals)
    split, holder = next(iter(holders.items()))
    if not rivals or tree.count(holder, limit + 1) > limit:
        return
    options = context.as_classes(named.base)
    options[context.option(split, holder)] = f"the classes {some(tree.children(holder).folders)}"
    for path in nested if split != "train" else ():
        if wraps_classes(tree, path):
            options |= context.as_classes(path)
    raise Ambiguous(
        f"{tree.root / holder} may be a split, or a class like {some(rivals)} beside it", options
    )


def check_validation_labels(named: NamedSplits, sources: dict[str, Source]) -> None:
    context = named.context
    unlabelled = [path for path in named.folders.get("val", []) if context.tree.has_images(path)]
    if "train" in sources and "val" not in {*sources, *context.given} and unlabelled:
        train = context.option("train", sources["train"].paths[0])
        raise Ambiguous(
            f"{context.tree.root / unlabelled[0]} has no class folders, and no label file lists "
            "its images",
            {train: "it stays unused, and training images are held out"},
            repair="add either",
        )


def check_unlabelled_splits(survey: Survey) -> None:
    """bullet_train/ and test_tube/ may be classes, but cars_train/ and cars_test/ are splits."""
    context = survey.context
    groups = words.by_split(survey.kept)
    if len(groups) < 2:
        return
    splits = [path for split in words.SPLITS for path in groups.get(split, [])]
    others = [path for path in survey.kept if path not in splits]
    subjects = [{tuple(words.subject(path)) for path in paths} for paths in groups.values()]
    are_paired = any(first & second for first, second in combinations(subjects, 2))
    may_be_classes = others and not are_paired
    if may_be_classes and max(map(survey.size, splits)) <= 3 * median(map(survey.size, others)):
        return
    raise Ambiguous(
        f"{context.tree.root / survey.folder} has the splits {some(splits)}, but no class folders "
        f"in them and no label file that lists their images{doubts(context, survey.folder)}",
        by_prefix(context, splits[:1]) | context.as_classes(survey.folder),
        repair="add either",
    )


def _wrap_other_classes(survey: Survey, inner: dict[str, list[str]]) -> bool:
    """Subfolders alone are no sign of it: cat/siamese/ and dog/pug/ are cats and dogs.

    `inner` has the subfolders of each folder that may be a wrapper.
    """
    tree = survey.tree
    if any(map(words.are_splits, inner.values())) or any(map(words.is_container, inner)):
        return True
    sizes = list(map(survey.size, inner))
    total = sum(map(survey.size, survey.kept))
    if sum(sizes) <= WRAPPED_SHARE * total:
        return False
    names = Counter(
        words.folded(folders.class_name(path)) for paths in inner.values() for path in paths
    )
    repeated = sum(count for count in names.values() if count > 1)
    is_lone = len(inner) == 1 or max(sizes) > LONE_SHARE * total
    if is_lone or 2 * repeated >= names.total():
        return True
    return any(
        len(paths) < 2  # It holds label files or shards.
        or len(words.by_split(paths)) > 1
        or words.says_data_set(path)
        or words.is_batch(path)
        or folders.under_initials(tree, [path])
        for path, paths in inner.items()
    )


def check_wrapping(survey: Survey) -> None:
    context = survey.context
    tree = context.tree
    wrappers = [path for path in survey.kept if wraps_classes(tree, path)]
    holders = {path: folders.unwrapped(tree, path) for path in wrappers}
    inner = {path: folders.with_images(tree, holder) for path, holder in holders.items()}
    if not wrappers or not _wrap_other_classes(survey, inner):
        return
    options = context.as_classes(survey.folder)
    below = sorted({folders.class_name(path) for paths in inner.values() for path in paths})
    all_wrap = wrappers == survey.kept and all(len(paths) > 1 for paths in inner.values())
    are_bare = not any(tree.children(path).images for path in (*wrappers, *holders.values()))
    levels = {2 + holder.count("/") - path.count("/") for path, holder in holders.items()}
    if all_wrap and are_bare and len(levels) == 1 and not any(map(words.split_of, below)):
        settings = f"{context.option('train', survey.folder)} data.label_column={levels.pop()}"
        options[settings] = f"the classes {some(below)}"
    options |= {context.option("root", path): f"only {path}/" for path in wrappers}
    raise Ambiguous(
        f"the folders in {tree.root / survey.folder} may be classes, or may wrap other classes",
        options,
    )


def check_unexplained(survey: Survey) -> None:
    """Class folders must account for most of the images, and for every label file beside them."""
    context = survey.context
    tree = context.tree
    folder = survey.folder
    containers = [path for path in survey.kept if words.is_container(path)]
    loose = len(tree.children(folder).images)
    if containers:
        problem = f"no label file lists the images in {tree.root / containers[0]}"
    elif loose > 20 and loose > 2 * sum(map(survey.size, survey.kept)):
        problem = f"most of the images in {tree.root / folder} are in no class folder"
    elif _has_unread_labels(context, folder):
        problem = f"{tree.root / folder} has a label file that was not read"
    else:
        return
    options = by_prefix(context, containers) | context.as_classes(folder)
    raise Ambiguous(problem + doubts(context, folder), options)


def _has_unread_labels(context: Context, folder: str) -> bool:
    """Such as labels.xlsx. A short file beside class folders only describes the classes."""
    tree = context.tree
    foreign = [path for path in unread_tables(tree, folder) if tables.claims_labels(path, [])]
    names = {tuple(words.words(path)) for path in tree.subfolders(folder)}
    for path in foreign:
        # COVID.metadata.xlsx beside COVID/ is about that class alone.
        if tuple(words.words(folders.class_name(path).partition(".")[0])) in names:
            continue
        if not path.lower().endswith(".json"):
            return True
        if MENTIONS_IMAGE.search(tree.open(path).read(100_000).decode(errors="replace")):
            return True
    unmatched = context.unmatched.intersection(tables.nearby(tree, folder))
    lengths = [tree.open(path).read().count(b"\n") for path in unmatched]
    classes = len(tree.subfolders(folder))
    return any(length > classes + 2 and 2 * length > tree.count(folder) for length in lengths)


def nothing_found(context: Context, folder: str) -> Ambiguous:
    tree = context.tree
    inside = folders.with_images(tree, folder, 3)
    flat = [path for path in (folder, *inside) if tree.children(path).images]
    options = by_prefix(context, flat)
    if len(inside) > 1:
        options |= context.as_classes(folder)
    what = "labels for the images" if tree.has_images(folder) else "images"
    return Ambiguous(
        f"found no {what} in {tree.root / folder}{doubts(context, folder)}",
        options,
        repair="give it a folder for each class, a label file or another layout of docs/data.md",
    )
