"""What a data set holds: counts, image sizes, copies and near-duplicates. Needs no torch."""

from typing import Any

import numpy as np

from trainer.analysis.sheets import MAX_TILES, Tile
from trainer.data import contents, duplicates
from trainer.data.builtin.imagenet import english_name
from trainer.data.codecs.decode import Decoding, Unreadable, stored_sides
from trainer.data.groups import near_duplicates
from trainer.data.index import Index, Rows
from trainer.data.storage import read

# The evenly spaced images whose headers are read.
MEASURED = 1000
LISTED_GROUPS = 100
SAMPLES_PER_CLASS = 6
# The sheet shows this many pairs of copies, and as many of near-duplicates.
SHOWN_PAIRS = 15


def class_counts(index: Index) -> dict[str, int]:
    counts = np.bincount(index.labels, minlength=len(index.classes))
    return dict(zip(index.classes, counts.tolist(), strict=True))


def image_sizes(index: Index) -> dict[str, Any]:
    """Sizes as stored, before any EXIF orientation."""
    rows = index.spaced(MEASURED)
    sizes = []
    unreadable = []
    for row, location in zip(rows.tolist(), index.locations(rows), strict=True):
        try:
            height, width = stored_sides(read(location))
            sizes.append((width, height))
        except Unreadable as error:
            unreadable.append(f"{index.path(row)}: {error}")
    sizes.sort(key=lambda size: size[0] * size[1])
    result: dict[str, Any] = {"measured": len(rows), "unreadable": unreadable}
    if sizes:
        result["smallest"] = list(sizes[0])
        result["median"] = list(sizes[len(sizes) // 2])
        result["largest"] = list(sizes[-1])
    return result


class Repeats:
    """Copies and near-duplicates, within and between splits. Rows count through all the splits."""

    def __init__(self, splits: dict[str, Index], decoding: Decoding) -> None:
        self.splits = {name: contents.with_hashes(index) for name, index in splits.items()}
        self.ends = np.cumsum(list(map(len, splits.values())))
        self.classes = np.concatenate(
            [np.array(one.classes)[one.labels] for one in splits.values()]
        )
        self.hashes = np.concatenate(list(map(contents.known, self.splits.values())))
        # For each image, the first that it is a copy of.
        self.originals = contents.first_rows(self.hashes)
        is_first = ~contents.repeats(self.hashes)
        pairs = []
        for (name, index), end in zip(self.splits.items(), self.ends, strict=True):
            start = end - len(index)
            pairs.append(_shifted(duplicates.similar_pairs(index, index, decoding), start, start))
            if name != "train" and (train := self.splits.get("train")):
                across = duplicates.similar_pairs(index, train, decoding)
                pairs.append(_shifted(across, start, 0))
                resaved = duplicates.copy_pairs(index, train, across)
                self.originals[start + resaved["row"]] = self.originals[resaved["other"]]
        labels = np.unique(self.classes, return_inverse=True)[1]
        alike = near_duplicates(labels, np.concatenate(pairs))[0]
        # Likewise the first that it resembles. Equal files count only as copies.
        self.alike = np.where(is_first, alike, np.arange(len(alike)))

    def within(self, split: str) -> int:
        return int(contents.repeats(contents.known(self.splits[split])).sum())

    def of_training_images(self, split: str) -> int:
        if split == "train" or "train" not in self.splits:
            return 0
        end = self.ends[list(self.splits).index(split)]
        return int((self.originals[end - len(self.splits[split]) : end] < self.ends[0]).sum())

    def conflicts(self, firsts: Rows) -> Rows:
        """The first rows of the groups that have more than one class."""
        return np.unique(firsts[self.classes != self.classes[firsts]])

    def groups(self, firsts: Rows) -> list[Rows]:
        """Up to `LISTED_GROUPS` groups of rows, those with conflicting labels first."""
        listed = dict.fromkeys([*self.conflicts(firsts), *firsts[later_rows(firsts)]])
        return [np.flatnonzero(firsts == first) for first in list(listed)[:LISTED_GROUPS]]

    def image(self, row: int) -> dict[str, str]:
        split, index, place = self._find(row)
        return {"path": index.path(place), "split": split, "class": str(self.classes[row])}

    def tiles(self) -> list[Tile]:
        """Pairs of copies and of near-duplicates, side by side."""
        tiles = []
        for kind, firsts in (("copy", self.originals), ("near-duplicate", self.alike)):
            for number, group in enumerate(self.groups(firsts)[:SHOWN_PAIRS], 1):
                for row in group[:2].tolist():
                    split, index, place = self._find(row)
                    caption = [f"{kind} {number}", f"{split}: {english_name(self.classes[row])}"]
                    tiles.append(Tile(index.locations(np.array([place]))[0], caption))
        return tiles

    def _find(self, row: int) -> tuple[str, Index, int]:
        at = int(np.searchsorted(self.ends, row, side="right"))
        split, index = list(self.splits.items())[at]
        return split, index, row - int(self.ends[at]) + len(index)


def later_rows(firsts: Rows) -> Rows:
    return np.flatnonzero(firsts != np.arange(len(firsts)))


def _shifted(pairs: np.ndarray, rows: int, others: int) -> np.ndarray:
    pairs = pairs.copy()
    pairs["row"] += rows
    pairs["other"] += others
    return pairs


def sample_tiles(index: Index) -> list[Tile]:
    """Evenly spaced images of each class. The more classes, the fewer of each."""
    counts = np.bincount(index.labels, minlength=len(index.classes))
    by_class = np.split(np.argsort(index.labels, kind="stable"), counts.cumsum()[:-1])
    per_class = max(1, min(SAMPLES_PER_CLASS, (MAX_TILES - 4 * SHOWN_PAIRS) // len(index.classes)))
    tiles = []
    for name, rows in zip(index.classes, by_class, strict=True):
        members = index.select(rows)
        shown = members.spaced(per_class)
        for location, path in zip(members.locations(shown), members.names(shown), strict=True):
            caption = [english_name(name), path.rpartition("/")[2]]
            tiles.append(Tile(location, caption))
    return tiles
