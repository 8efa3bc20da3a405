"""A label file that is not one split's own, such as labels.csv."""

import os
from dataclasses import replace

from trainer.data.layouts import tables, words
from trainer.data.layouts.listing import Listing
from trainer.data.layouts.named import Context, NamedSplits
from trainer.data.layouts.source import Ambiguous, Source, filtered, is_inside, some


def find(named: NamedSplits, sources: dict[str, Source]) -> Listing | None:
    """`sources` are the splits found so far. Refuses a file that contradicts class folders."""
    context = named.context
    if "train" in sources and sources["train"].is_table:
        return None
    in_folders = {split: source for split, source in sources.items() if not source.is_table}
    candidates = [
        listing
        for listing in named.listings
        if listing.split is None or (listing.split in in_folders and listing.split != "test")
        if _is_needed(context, listing, in_folders)
    ]
    plain = [item for item in candidates if words.words(item.path) in (["labels"], ["metadata"])]
    claiming = [item for item in candidates if _claims_labels(context, item)]
    candidates = plain or claiming or candidates
    if len(candidates) > 1:
        options = {
            context.option("train", item.path): f"the labels in {item.path}" for item in candidates
        }
        raise Ambiguous(f"{context.tree.root / named.scope} has several label files", options)
    return candidates[0] if candidates else None


def _is_needed(context: Context, listing: Listing, in_folders: dict[str, Source]) -> bool:
    used = [path for source in in_folders.values() for path in source.paths]
    is_labelled = any(is_inside(path, place) for path in listing.paths for place in used)
    adds_splits = listing.columns.split is not None and not is_labelled
    is_output = words.says_unlabelled(listing.path) or words.is_project_folder(listing.path)
    is_labelled_by_folders = is_labelled or (
        is_output and bool(listing.folder_classes) and not adds_splits
    )
    if is_labelled_by_folders and not _claims_labels(context, listing):
        reason = "the class folders label its images"
    elif not _claims_labels(context, listing) and not adds_splits and listing.has_own_values():
        reason = "it has no column of labels"
    elif listing.agrees_with_folders() and not adds_splits:
        reason = "it adds nothing to the class folders"
    elif listing.folder_classes and not adds_splits and not context.data.label_column:
        raise _contradiction(context, listing, in_folders)
    elif listing.has_labels() or (adds_splits and listing.folder_classes):
        return True
    else:
        reason = "it has no column of labels"
    context.reasons[listing.path] = reason
    return False


def _claims_labels(context: Context, listing: Listing) -> bool:
    is_chosen = context.data.label_column is not None
    return is_chosen or tables.claims_labels(listing.path, listing.shape.header)


def _contradiction(context: Context, listing: Listing, in_folders: dict[str, Source]) -> Ambiguous:
    split = listing.split or "train"
    holder = in_folders[split].paths[0] if split in in_folders else listing.common_folder()
    inside = some([os.path.basename(path) for path in context.tree.subfolders(holder)])
    options = {
        context.option(split, listing.path): "the labels in that file",
        context.option(split, holder): f"the classes {inside}",
    }
    return Ambiguous(f"{listing.where} and the folders give the images different classes", options)


def splits(named: NamedSplits, whole: Listing) -> dict[str, Source]:
    """The file's own splits, or those of lists that give images but no labels."""
    own = {split: source for split, source in whole.sources().items() if split}
    if len(own) > 1:
        return own
    for split in words.SPLITS:
        lists = [item for item in named.listings if item.split == split]
        if len(lists) == 1 and not lists[0].has_labels() and _picks_from(lists[0], whole):
            source = filtered(whole.source(None), lists[0].listed, keep=True)
            own[split] = replace(source, paths=(lists[0].path, *source.paths))
    return own


def _picks_from(part: Listing, whole: Listing) -> bool:
    in_same_folders = any(is_inside(part.paths[0], place) for place in whole.image_folders())
    return in_same_folders and part.paths[0] in whole.listed()
