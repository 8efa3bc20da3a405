"""A label file that names images: its columns, its splits, and the index of each."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property

from trainer.data.index import Entry, Index
from trainer.data.layouts import columns, folders, prefixes, words
from trainer.data.layouts.columns import Columns, Label
from trainer.data.layouts.labels import (
    class_key,
    cleaned,
    is_missing,
    merged_spellings,
    noted,
    without_missing,
)
from trainer.data.layouts.locator import Locator
from trainer.data.layouts.shape import Shape
from trainer.data.layouts.source import Source, counted
from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError

# A comment, or the sum that a spreadsheet has in its last row.
_NOT_DATA = re.compile(r"#|```|(grand )?total$", re.IGNORECASE)


class Listing:
    def __init__(
        self, tree: Tree, path: str, shape: Shape, locator: Locator, label_column: str | None
    ) -> None:
        self.tree = tree
        self.path = path
        self.where = tree.root / path
        self.shape = shape
        self.split = locator.split
        self.label_column = label_column
        # The training split's label file, whose choice of column this one follows.
        self.leader: Listing | None = None
        self._locators = {locator.split: locator}
        self.scope = locator.scope
        found = [(cells, self._find(cells, self.split)) for cells in shape.sample]
        self.rows = [cells for cells, paths in found if paths]
        self.paths = [paths[0] for _, paths in found if paths]
        self.columns = Columns(self.where, shape.header, self.rows, shape.image)

    def _find(self, cells: list[str], split: str | None) -> list[str]:
        # train.csv may mark some of train/ for validation, while test/ has files of the same names.
        if (
            split != self.split
            and self._marks_rows_of_train
            and (paths := self._find(cells, "train"))
        ):
            return paths
        if split not in self._locators:
            self._locators[split] = Locator(self.tree, self.scope, self.path, split)
        locator = self._locators[split]
        path = locator.direct(cells[self.shape.image])
        return [path] if path else locator.anywhere(cells[self.shape.image], cells)

    @cached_property
    def _marks_rows_of_train(self) -> bool:
        """Not if one name is listed under two splits, which then have folders of their own."""
        if self.columns.split is None or not words.split_of(self.path) == self.split == "train":
            return False
        listed = {
            (cells[self.shape.image], self._split_of(cells)) for _, cells in self.shape.rows()
        }
        return len(listed) == len({name for name, _ in listed})

    @cached_property
    def folder_classes(self) -> list[str] | None:
        """For each sampled row, the class that its folder suggests."""
        places = [os.path.dirname(path) for path in self.paths]
        classes = folders.classes_of(places)
        return [classes[place] for place in places] if classes else None

    @cached_property
    def label(self) -> Label | None:
        header = self.shape.header
        leader = self.leader
        if leader and leader.label and len(leader.label.columns) == 1:
            name = leader.shape.header[leader.label.columns[0]]
            if name and name in header:
                return Label((header.index(name),))
            if name and all(header) and set(header) < set(leader.shape.header):
                return None
            if not any(header) and header == leader.shape.header and self.columns.others:
                return leader.label if self.shape.image == leader.shape.image else None
        if self.label_column is None:
            # Beside a table that marks its labels, one that does not holds other facts.
            is_declared = leader and leader.columns.declares_label()
            if (
                is_declared
                and len(header) > 2
                and all(header)
                and not self.columns.declares_label()
            ):
                return None
            return self.columns.label(self.folder_classes, self.paths)
        column = columns.position(self.label_column, header)
        if column is None and self.columns.others:
            raise columns.no_such_column(self.where, "label_column", self.label_column, header)
        if column == self.shape.image:
            raise UserError(
                f"column {self.label_column} of {self.where} names the images; "
                "data.label_column counts from 1"
            )
        return None if column is None else Label((column,))

    def has_labels(self) -> bool:
        if self.label is None:
            return False
        values = self.columns.values[self.label.columns[0]]
        return len(self.label.columns) > 1 or not all(map(is_missing, values))

    def has_own_values(self) -> bool:
        """Whether the would-be labels hardly repeat, as sizes, checksums and class names do not."""
        if not self.label or len(self.label.columns) > 1:
            return False
        values = self.columns.values[self.label.columns[0]]
        return len(set(values)) > 0.8 * len(values)

    def agrees_with_folders(self) -> bool:
        """Whether the images are in class folders, and this file has nothing to add to them."""
        if not self.folder_classes or self.label_column:
            return False
        agreeing = self.columns.agreeing(self.folder_classes)
        if any(map(columns.is_label_name, self.shape.header)) or not agreeing:
            if self.label is None or not self.has_labels():
                return True
            return columns.same_groups(self.sampled_labels(), self.folder_classes)
        return True

    def sampled_labels(self) -> list[str]:
        if self.label is None:
            return self.folder_classes or []
        return [self._label_of(cells) or "" for cells in self.rows]

    def common_folder(self) -> str:
        return os.path.commonpath([os.path.dirname(path) for path in self.paths])

    def image_folders(self, paths: list[str] | None = None) -> list[str]:
        """The fewest folders that hold the sampled images, other than the scope itself."""
        places = {os.path.dirname(path) for path in paths or self.paths}
        common = os.path.commonpath(list(places))
        if common != self.scope:
            return [common]
        depth = len(common.split("/")) + 1 if common else 1
        tops = sorted({"/".join(place.split("/")[:depth]) for place in places})
        # A sample may have missed some of many folders.
        return [common] if len(tops) > 10 else tops

    def sources(self) -> dict[str | None, Source]:
        """By split: as a column says, or else the images' folders. None stands for no split."""
        if (column := self.columns.split) is not None:
            named = {self.columns.split_named(value) for value in self.columns.values[column]}
            return {split: self.source(split, by_column=True) for split in named if split}
        places = {os.path.dirname(path)[len(self.scope) :].strip("/") for path in self.paths}
        parts = [place.split("/") for place in places]
        for depth in range(min(map(len, parts))):
            names = sorted({path[depth] for path in parts})
            groups = words.by_split(names)
            if sum(map(len, groups.values())) == len(names):
                at = depth + (len(self.scope.split("/")) if self.scope else 0)
                return {split: self._in_folders(at, groups[split]) for split in groups}
            if len(names) > 1:
                break
        return {None: self.source(None)}

    def _in_folders(self, depth: int, names: list[str]) -> Source:
        return self.source(self.split, lambda path: path.split("/")[depth] in names)

    def source(
        self, split: str | None, keep: Callable[[str], bool] | None = None, by_column: bool = False
    ) -> Source:
        layout = f"label file {self.path}"
        paths = self.paths
        if by_column:
            rows = [cells for cells in self.rows if self._split_of(cells) == split]
            paths = [path for cells in rows for path in self._find(cells, split)[:1]]
        used = self.image_folders(list(filter(keep, paths)))

        def read() -> Index:
            rows = self._located(split, by_column)
            kept = (row for row in rows if keep(row[2])) if keep else rows
            return self._index(layout, kept, split, counts_unlisted=not by_column)

        return Source(layout, (self.path, *used), read, is_table=True)

    def listed(self) -> list[str]:
        return [path for _, _, path in self._located(self.split, by_column=False)]

    @cached_property
    def _split_of(self) -> Callable[[list[str]], str | None]:
        column = self.columns.split or 0
        named = cache(self.columns.split_named)
        return lambda cells: named(cells[column])

    def _located(self, split: str | None, by_column: bool) -> Iterator[tuple[int, list[str], str]]:
        for number, cells in self.shape.rows():
            if by_column and self._split_of(cells) != split:
                if self._split_of(cells) is None:
                    raise UserError(
                        f"{self.where} line {number} is in no known split; "
                        "write train, val or test there, or remove the line"
                    )
                continue
            paths = self._find(cells, split)
            name = cells[self.shape.image]
            if len(paths) == 1:
                yield number, cells, paths[0]
            elif paths:
                raise UserError(
                    f"{self.where} line {number} lists {name}, which could be {paths[0]} or "
                    f"{paths[1]}; list it with its folder"
                )
            elif not _NOT_DATA.match(cells[0]):
                place = self.tree.root / self.image_folders()[0]
                raise UserError(
                    f"{self.where} line {number} lists {name or 'no image'}, which is not in "
                    f"{place}; restore the image or remove the line"
                )

    def _label_of(self, cells: list[str]) -> str | None:
        assert self.label
        if len(self.label.columns) > 1:
            return self.columns.one_hot_class(self.label, cells)
        return cells[self.label.columns[0]]

    def _labelled(self, rows: Iterator[tuple[int, list[str], str]]) -> Iterator[Entry]:
        if self.label is None:
            paths = [path for _, _, path in rows]
            classes = folders.classes_of(map(os.path.dirname, paths))
            if classes is None:
                raise UserError(f"{self.where} has no label column, and lists no class folders")
            yield from (Entry(path, classes[os.path.dirname(path)]) for path in paths)
            return
        clean = cache(cleaned)
        seen: dict[str, str] = {}
        for number, cells, path in rows:
            cell = self._label_of(cells)
            if cell is None or (cell.startswith(("[", "{")) and "," in cell):
                raise UserError(
                    f"{self.where} line {number} does not give one class; an image has one here"
                )
            label = clean(cell)
            before = seen.setdefault(path, label)
            if before != label and class_key(before) != class_key(label):
                if not is_missing(before) and not is_missing(label):
                    raise UserError(
                        f"{self.where} line {number} gives {path} a second label; keep one"
                    )
                seen[path] = before if is_missing(label) else label
            yield Entry(path, label)

    def _index(
        self,
        layout: str,
        rows: Iterator[tuple[int, list[str], str]],
        split: str | None,
        counts_unlisted: bool,
    ) -> Index:
        # Folder -> the labels of its listed images.
        found: dict[str, set[str]] = {}
        listed = 0

        def entries() -> Iterator[Entry]:
            nonlocal listed
            for entry in self._labelled(rows):
                found.setdefault(entry.name.rpartition("/")[0], set()).add(entry.label)
                listed += 1
                yield entry

        index = self.tree.index(layout, entries())
        if self.label:
            index = without_missing(index)
        index = merged_spellings(index)
        if self.label and len(self.label.columns) == 1 and len(self.columns.others) > 1:
            column = self.label.columns[0]
            name = self.shape.header[column] or column + 1
            index = noted(index, f"the labels are column {name}; data.label_column picks another")
        # Where the splits share their folders, the other images are the other splits'.
        is_own = split is None or all(words.split_of(path) for path in self.image_folders())
        unlisted = sum(len(self.tree.children(folder).images) for folder in found) - listed
        if counts_unlisted and is_own and unlisted > 0:
            index = noted(
                index, f"{self.path} does not list {counted(unlisted, 'image')} beside its own"
            )
        return replace(index, numbering=self._numbering(index, found, split))

    def _numbering(
        self, index: Index, found: dict[str, set[str]], split: str | None
    ) -> dict[str, str]:
        """When each number has a folder or a file name to itself, that names the class."""
        names: dict[str, set[str]] = {label: set() for label in index.classes}
        if self.label and self.label.named_by_files:
            for path, label in zip(index.names(), index.labels.tolist(), strict=True):
                names[index.classes[label]].add(prefixes.prefix(path))
        else:
            bases = self._locators.get(split, self._locators[self.split]).bases
            classes = folders.classes_of(found) or {}
            for folder, labels in found.items():
                # Under initial letters, a class may take up several levels.
                name = (
                    classes[folder]
                    if "/" in classes.get(folder, "")
                    else folders.class_name(folder)
                )
                for label in labels & names.keys():
                    names[label].add("" if folder in bases else name)
        own = {label: min(group) for label, group in names.items() if len(group) == 1}
        are_distinct = len(set(own.values()) - {""}) == len(names) > 1
        return own if are_distinct and all(map(str.isdecimal, own)) else {}
