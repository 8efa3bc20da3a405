"""A cell of a label file -> the image that it names."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from trainer.data.readers.tree import IMAGE_NAME, Tree, folded, join

Parts = tuple[str, ...]


def image_id(name: str) -> str:
    """Without its extension, letter case, or the leading zeros that a spreadsheet drops."""
    name = folded(IMAGE_NAME.sub("", name))
    digits = name.removesuffix(".0")
    return digits.lstrip("0") if digits.isdecimal() else name


class Locator:
    """Follows a path from each of `bases`, and then matches its end under each of `search`."""

    def __init__(self, tree: Tree, scope: str, bases: list[str], search: list[str]) -> None:
        self.tree = tree
        self.scope = scope
        self.bases = bases
        self.search = search
        self._folders = cache(self._find_folders)
        self._names = cache(lambda folder: set(tree.children(folder).images))
        self._ids = cache(self._list_ids)
        self._holders = cache(self._list_holders)
        self._endings = cache(self._list_endings)
        self._parts = cache(lambda folder: _parts(folder[len(scope) :]))

    def find(self, cell: str, row: Sequence[str] = ()) -> list[str]:
        """Every image that fits equally well. Other cells of the `row` may name its folder."""
        head, _, name = cell.replace("\\", "/").rpartition("/")
        for folder in self._folders(head):
            if name in self._names(folder):
                return [join(folder, name)]
        if not name:
            return []
        key = image_id(name)
        folders = [folder for folder in self._folders(head) if key in self._ids(folder)][:1]
        for top in self.search:
            folders = folders or self._under(top, _parts(head), key)
        if len(folders) > 1:
            cells = set(map(folded, row))
            fits = [
                (not self.tree.is_excluded(folder), len(cells.intersection(self._parts(folder))))
                for folder in folders
            ]
            best = max(fits)
            folders = [folder for folder, fit in zip(folders, fits, strict=True) if fit == best]
        return [join(folder, _closest(self._ids(folder)[key], name)) for folder in folders]

    def _find_folders(self, head: str) -> list[str]:
        bases = self.bases
        if os.path.isabs(head) and os.path.isdir(head):
            head, bases = os.path.relpath(head, self.tree.root), [""]
        found = (self.tree.find(base, head) for base in bases)
        folders = [path for path in found if path is not None and self.tree.is_folder(path)]
        return ["" if path == "." else path for path in map(os.path.normpath, folders)]

    def _under(self, top: str, listed: Parts, key: str) -> list[str]:
        """The folders with that image whose path ends in `listed`, or is the end of it."""
        if not listed:
            return self._holders(top).get(key, [])
        endings = self._endings(top)
        folders = list(endings.get(listed, ()))
        for end in (listed[start:] for start in range(1, len(listed) + 1)):
            folders += [folder for folder in endings.get(end, ()) if self._parts(folder) == end]
        return [folder for folder in folders if key in self._ids(folder)]

    def _list_ids(self, folder: str) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.tree.children(folder).images:
            names[image_id(name)].append(name)
        return names

    def _list_holders(self, top: str) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for folder in self.tree.walk(top):
            for key in self._ids(folder):
                folders[key].append(folder)
        return folders

    def _list_endings(self, top: str) -> dict[Parts, list[str]]:
        folders = defaultdict(list)
        for folder in self.tree.walk(top):
            parts = self._parts(folder)
            for start in range(max(1, len(parts))):
                folders[parts[start:]].append(folder)
        return folders


def _parts(folder: str) -> Parts:
    parts = folded(folder).split("/")
    return tuple(part for part in parts if part.strip(".") and not part.endswith(".zip"))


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
