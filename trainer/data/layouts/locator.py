"""A cell of a label file -> the image that it names."""

import os
from collections.abc import Sequence
from functools import cache, cached_property

from trainer.data.layouts import words
from trainer.data.layouts.tree import IMAGE_NAME, Tree, join
from trainer.data.layouts.words import folded

# Where more folders hold a name, as when each class numbers its files, a row's path is looked up.
FEW_FOLDERS = 8


def _image_id(name: str) -> str:
    """Without its extension, letter case, or the leading zeros that a spreadsheet drops."""
    name = folded(IMAGE_NAME.sub("", name))
    digits = name.removesuffix(".0")
    return digits.lstrip("0") if digits.isdecimal() else name


class Locator:
    """Looks for the images of one split under `scope`; with no split, for those of any."""

    def __init__(self, tree: Tree, scope: str, table: str, split: str | None) -> None:
        self.tree = tree
        self.scope = scope
        self.split = split
        beside = os.path.dirname(table)
        own = words.by_split(tree.subfolders(scope)).get(split or "", [])
        if beside in own:
            own = [beside]
        elif len(own) > 1:
            own = [path for path in own if words.qualifiers(path) in ([], words.qualifiers(table))]
        bases = [*own, scope if os.path.isabs(table) else beside, scope, tree.find("images", scope)]
        self.bases = [base for base in dict.fromkeys(bases) if base is not None]
        self._folders = cache(self._find_folders)
        self._exact = cache(lambda folder: set(tree.children(folder).images))
        self._by_id = cache(self._list_ids)
        self._parts = cache(self._split_folder)
        self._ending_in = cache(lambda listed: self._that_end_in(listed, self._searched))

    def direct(self, cell: str) -> str | None:
        """The image at that path, from the split's folder, the table's, the scope or images/."""
        head, _, name = cell.replace("\\", "/").rpartition("/")
        folders = self._folders(head)
        for folder in folders:
            if name in self._exact(folder):
                return join(folder, name)
        for folder in folders:
            if name and (names := self._by_id(folder).get(_image_id(name))):
                return join(folder, _closest(names, name))
        return None

    def _find_folders(self, head: str) -> list[str]:
        bases = self.bases
        if os.path.isabs(head) and os.path.isdir(head):
            head = os.path.relpath(head, self.tree.root)
            bases = [""]
        found = (self.tree.find(head, base) for base in bases)
        folders = [path for path in found if path is not None and self.tree.is_folder(path)]
        return [_normal(path) for path in folders]

    def _list_ids(self, folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.tree.children(folder).images:
            names.setdefault(_image_id(name), []).append(name)
        return names

    def anywhere(self, cell: str, row: Sequence[str] = ()) -> list[str]:
        """The images of that name at any depth. Other cells of the `row` may name their folder."""
        *parts, name = [folded(part) for part in cell.replace("\\", "/").split("/")]
        listed = tuple(part for part in parts if part not in ("", ".", ".."))
        key = _image_id(name)
        folders = self._everywhere.get(key, []) if name else []
        if listed and len(folders) > FEW_FOLDERS:
            folders = [folder for folder in self._ending_in(listed) if key in self._by_id(folder)]
        else:
            folders = self._that_end_in(listed, folders)
        if len(folders) > 1:
            cells = set(map(folded, row))
            scores = [self._preference(folder, cells) for folder in folders]
            best = max(scores)
            folders = [path for path, score in zip(folders, scores, strict=True) if score == best]
        return [join(folder, _closest(self._by_id(folder)[key], name)) for folder in folders]

    def _that_end_in(self, listed: tuple[str, ...], folders: list[str]) -> list[str]:
        return [
            folder
            for folder in folders
            if all(a == b for a, b in zip(listed[::-1], self._parts(folder)[::-1], strict=False))
        ]

    def _split_folder(self, folder: str) -> list[str]:
        parts = folded(folder[len(self.scope) :]).split("/")
        return [part for part in parts if part and not part.endswith(".zip")]

    def _preference(self, folder: str, cells: set[str]) -> tuple[bool, bool, int]:
        return (
            not any(map(words.says_masks, self._parts(folder))),
            self._split_of(folder) == (self.split or "train"),
            len(cells.intersection(self._parts(folder))),
        )

    def _split_of(self, folder: str) -> str | None:
        parts = folder[len(self.scope) :].split("/")
        return next(filter(None, map(words.split_of, parts)), None)

    @cached_property
    def _searched(self) -> list[str]:
        folders = [path for path in self.tree.walk(self.scope) if self.tree.children(path).images]
        # Files are often numbered alike in every split, so a split with a folder keeps to it.
        own = [path for path in folders if self.split and self._split_of(path) == self.split]
        if len({self._split_of(path) for path in folders} - {None}) > 1:
            return own or folders
        return folders

    @cached_property
    def _everywhere(self) -> dict[str, list[str]]:
        places: dict[str, list[str]] = {}
        for folder in self._searched:
            for key in self._by_id(folder):
                places.setdefault(key, []).append(folder)
        return places


def _normal(folder: str) -> str:
    """`meta/../images` is `images`."""
    normal = os.path.normpath(folder) if ".." in folder else folder
    return "" if normal == "." else normal


def _closest(names: list[str], cell: str) -> str:
    """Of files with one id, the one that is spelt as listed; else a PNG is likeliest the mask."""
    return min(
        names,
        key=lambda name: (
            folded(name) != folded(cell),
            not folded(name).startswith(folded(cell)),
            name.lower().endswith(".png"),
        ),
    )
