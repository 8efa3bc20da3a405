"""What a data set holds: counts, image sizes and copies. Needs no torch."""

from collections import Counter
from typing import Any

import numpy as np

from trainer.analysis.sheets import MAX_TILES, Tile
from trainer.data.builtin.imagenet import english_name
from trainer.data.codecs.decode import Unreadable, stored_sides
from trainer.data.contents import among, contents_of, repeats
from trainer.data.index import Index
from trainer.data.storage import read

# The evenly spaced images whose headers are read.
MEASURED = 1000
LISTED_GROUPS = 100
SAMPLES_PER_CLASS = 6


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


class Copies:
    """The images with equal contents, within and between splits."""

    def __init__(self, splits: dict[str, Index]) -> None:
        self.splits = splits
        self.contents = {name: contents_of(index) for name, index in splits.items()}
        everything = np.concatenate(list(self.contents.values()))
        # One entry for each image that repeats an earlier one.
        self.repeated = everything[repeats(everything)]

    def within(self, split: str) -> int:
        return int(repeats(self.contents[split]).sum())

    def of_training_images(self, split: str) -> int:
        if split == "train" or "train" not in self.splits:
            return 0
        return int(among(self.contents[split], self.contents["train"]).sum())

    def with_other_labels(self) -> list[int]:
        """The contents that appear under more than one class."""
        pairs: set[tuple[int, str]] = set()
        for name, index in self.splits.items():
            copied = among(self.contents[name], self.repeated)
            classes = (index.classes[label] for label in index.labels[copied].tolist())
            pairs.update(zip(self.contents[name][copied].tolist(), classes, strict=True))
        counts = Counter(content for content, _ in pairs)
        return sorted(content for content, count in counts.items() if count > 1)

    def groups(self, first: list[int]) -> list[list[dict[str, str]]]:
        """Up to `LISTED_GROUPS` sets of equal images, starting with the contents in `first`."""
        listed = list(dict.fromkeys([*first, *self.repeated.tolist()]))[:LISTED_GROUPS]
        groups: dict[int, list[dict[str, str]]] = {content: [] for content in listed}
        for name, index in self.splits.items():
            contents = self.contents[name]
            for row in np.flatnonzero(among(contents, np.array(listed, np.uint64))).tolist():
                label = index.classes[index.labels[row]]
                image = {"path": index.path(row), "split": name, "class": label}
                groups[int(contents[row])].append(image)
        return list(groups.values())


def sample_tiles(index: Index) -> list[Tile]:
    """Evenly spaced images of each class. The more classes, the fewer of each."""
    counts = np.bincount(index.labels, minlength=len(index.classes))
    by_class = np.split(np.argsort(index.labels, kind="stable"), counts.cumsum()[:-1])
    per_class = max(1, min(SAMPLES_PER_CLASS, MAX_TILES // len(index.classes)))
    tiles = []
    for name, rows in zip(index.classes, by_class, strict=True):
        members = index.select(rows)
        shown = members.spaced(per_class)
        for location, path in zip(members.locations(shown), members.names(shown), strict=True):
            caption = [english_name(name), path.rpartition("/")[2]]
            tiles.append(Tile(location, caption))
    return tiles
