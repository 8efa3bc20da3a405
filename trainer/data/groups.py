"""Related images, which must stay on one side of a split."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainer.data import duplicates
from trainer.data.classes import class_key
from trainer.data.codecs.decode import Decoding
from trainer.data.contents import Contents, first_rows, hash_names
from trainer.data.index import Index, Rows
from trainer.data.wording import counted
from trainer.system.errors import UserError

# With fewer subfolders in a class, they may be breeds, and not clips or patients.
FEWEST_SUBFOLDERS = 10
# Near-duplicates that chain into more than this share of a class are only images that look alike.
LARGEST_SHARE, SMALL_GROUP = 0.25, 12
# Such a chain is broken at each of these similarities in turn, and then into single images.
_STRICTER = (0.95, duplicates.SAME, 0.995, np.inf)
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]{20,32}\.\w+$")


class Groups(NamedTuple):
    # A number for each image, which it shares with those related to it.
    numbers: Rows
    lines: list[str]


def find_groups(index: Index, setting: str, decoding: Decoding | None) -> Groups:
    """`setting` is `data.group`. Without a `decoding`, near-duplicates are not looked for."""
    if setting not in ("auto", "none", "folder") and index.subjects is None:
        raise UserError(f"{index.root} has no values for data.group={setting}", "remove it")
    kinds: dict[str, Rows] = {}
    lines = []
    if setting != "none":
        if b".rf." in index.text.tobytes():
            matches = map(_ROBOFLOW.search, index.names())
            sources = [match[1] if match else "" for match in matches]
            kinds["are Roboflow's copies of one photo"] = first_rows(_keys(sources))
        # Every class must have subfolders, so one class can spare a look at all the names.
        sample = index.select(index.labels == index.labels[0])
        if setting == "folder" or _subfolders(sample)[1] > 1:
            subfolders, fewest = _subfolders(index)
            if setting == "folder" or fewest >= FEWEST_SUBFOLDERS:
                kinds["share a subfolder"] = first_rows(_keys(subfolders))
            elif fewest > 1:
                lines.append(
                    "groups: data.group=folder would keep each subfolder of a class together"
                )
        if index.subjects is not None:
            kinds["share a patient, a video or the like"] = first_rows(index.subjects)
    if setting != "none" and decoding:
        pairs = duplicates.similar_pairs(index, index, decoding)
        kinds["are near-duplicates"], loosened = near_duplicates(index.labels, pairs)
        if loosened:
            lines.append(
                f"groups: {loosened:,} images look so alike that only the closest stay together"
            )
    lines += _describe(kinds)
    rows = np.arange(len(index))
    links = [rows if index.hashes is None else first_rows(index.hashes), *kinds.values()]
    return Groups(components(len(rows), np.tile(rows, len(links)), np.concatenate(links)), lines)


def near_duplicates(labels: np.ndarray, pairs: np.ndarray) -> tuple[Rows, int]:
    """The first row of each image's group, and how many images were in chains that were broken."""
    sizes = np.bincount(labels)
    # A class is never one group, so that some of it can be held out.
    allowed = np.minimum(np.maximum(SMALL_GROUP, LARGEST_SHARE * sizes), sizes - 1)[labels]
    loosened = 0
    for threshold in (*_STRICTER, np.inf):
        numbers = components(len(labels), pairs["row"], pairs["other"])
        limits = np.ones(len(labels))
        np.maximum.at(limits, numbers, allowed)
        is_chained = (np.bincount(numbers, minlength=len(labels)) > limits)[numbers]
        if not is_chained.any():
            break
        loosened = loosened or int(is_chained.sum())
        pairs = pairs[~is_chained[pairs["row"]] | (pairs["similarity"] >= threshold)]
    return first_rows(numbers.astype(np.uint64) + np.uint64(1)), loosened


def components(count: int, rows: Rows, others: Rows) -> Rows:
    """A number for each of `count` items, which it shares with all that links lead to."""
    linked = rows != others
    if not linked.any():  # SciPy is slow to import.
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(linked.sum()), (rows[linked], others[linked])), (count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def _keys(names: list[str]) -> Contents:
    return hash_names(names) * np.array(list(map(bool, names)))


def _subfolders(index: Index) -> tuple[list[str], int]:
    """Each image's subfolder of its class, or ""; and the fewest subfolders that a class has.

    Subfolders of one name count as one, since a patient may have images in two classes.
    """
    folders = (name.rpartition("/")[0] for name in index.names())
    places = list(zip(index.labels.tolist(), folders, strict=True))
    by_class = defaultdict(list)
    for label, folder in set(places):
        by_class[label].append(folder)
    inside: dict[tuple[int, str], str] = {}
    counts = []
    for label, own in by_class.items():
        top = os.path.commonpath(own)
        is_named = class_key(os.path.basename(top)) == class_key(index.classes[label])
        if len(own) == 1 and not is_named:
            top = os.path.dirname(top)
        found = {(label, at): at[len(top) :].strip("/").partition("/")[0] for at in own}
        inside |= found
        counts.append(len(set(found.values()) - {""}))
    # Shards, and the folders that a label file's classes share, say nothing of the subject.
    is_shared = len({folder for _, folder in inside}) < len(inside)
    says_nothing = is_shared or index.storage in ("tar", "parquet")
    return [inside[place] for place in places], 0 if says_nothing else min(counts)


def _describe(kinds: dict[str, Rows]) -> Iterator[str]:
    for kind, firsts in kinds.items():
        sizes = np.bincount(firsts)
        if len(sizes := sizes[sizes > 1]):
            together = f"{sizes.sum():,} images in {counted(len(sizes), 'group')} {kind}"
            yield f"groups: {together}; each stays on one side (data.group)"
