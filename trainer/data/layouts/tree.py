"""The readers' only way into a data set. It notes all that they look at, for the index cache."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from unicodedata import normalize

from PIL import Image

from trainer.data.codecs.decode import FORMATS
from trainer.system.errors import UserError

# HEIC is here so that such photos are reported as unreadable and not passed over.
EXTENSION = r"\.(?:jpe?g|jpe|jfif|mpo|png|webp|avifs?|gif|bmp|tiff?|p[pgbn]m|jp2|hei[cf])"
IMAGE_NAME = re.compile(EXTENSION + "$", re.IGNORECASE)
SPLIT_NAMES = {
    "train": ("train", "training", "ILSVRC2012_img_train"),
    "val": ("val", "valid", "validation", "ILSVRC2012_img_val"),
}
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}

Stamp = list[int] | None


def stamp(path: str | Path) -> Stamp:
    """A folder's changes when an entry is added, removed or renamed; a file's on any write."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def folded(name: str) -> str:
    """The same for two spellings that differ in letter case or Unicode form."""
    return normalize("NFC", name).lower()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines of a label file that say anything, with their numbers."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    lines = enumerate(text.split("\n"), 1)
    return [(number, line.strip()) for number, line in lines if line.strip(' \t,;"')]


class Tree:
    """Paths are relative to `root`, with "/" between their parts; "" is the root itself."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.stamps: dict[str, Stamp] = {}
        self.notes: list[str] = []
        self.strays: list[str] = []
        self._spellings = cache(self._list_spellings)

    def watch(self, path: str) -> Path:
        self.stamps.setdefault(path, stamp(self.root / path))
        return self.root / path

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of the visible folders and files in `folder`. A dangling link is a file."""
        folders, files = [], []
        with os.scandir(self.watch(folder)) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_dir():
                    folders.append(entry.name)
                elif entry.is_file() or not os.path.exists(entry):
                    files.append(entry.name)
                    if entry.is_symlink() and not IMAGE_NAME.search(entry.name):
                        self.watch(os.path.join(folder, entry.name))  # may become a folder
        return sorted(folders), sorted(files)

    def _list_spellings(self, folder: str) -> dict[str, str]:
        names: list[str] = []
        with suppress(NotADirectoryError, FileNotFoundError):
            names = sorted(os.listdir(self.watch(folder)))
        return {folded(name): name for name in names} | {name: name for name in names}

    def find(self, path: str, folder: str = "") -> str | None:
        """`path` under `folder` as it is spelt on disk, whatever its letter case."""
        for part in path.split("/"):
            if part not in ("", "."):
                names = self._spellings(folder)
                name = part if part == ".." else names.get(part) or names.get(folded(part))
                if name is None:
                    return None
                folder = f"{folder}/{name}" if folder else name
        return folder

    def find_any(self, *paths: str) -> str | None:
        return next((found for path in paths if (found := self.find(path))), None)

    def split_folder(self, split: str) -> str | None:
        """The folder that holds a split, also inside Kaggle's tree."""
        base = self.find_any("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC") or ""
        wanted = {name.lower() for name in SPLIT_NAMES[split]}
        found = [name for name in self.children(base)[0] if name.lower() in wanted]
        if len(found) > 1:
            raise UserError(f"{self.root / base} has both {found[0]}/ and {found[1]}/; keep one")
        return os.path.join(base, found[0]) if found else None

    def shards(self, split: str, suffix: str) -> list[str]:
        """Files such as `set-train-0001.tar` or `data/train/0001.parquet`."""
        word = re.compile(rf"(^|[^a-z])({'|'.join(SPLIT_NAMES[split][:3])})([^a-z]|$)", re.I)
        for base in ("", self.find("data")):
            if base is not None and (self.root / base).is_dir():
                folders, files = self.children(base)
                paths = [name for name in files if name.endswith(suffix) and word.search(name)]
                for folder in filter(word.fullmatch, folders):
                    names = self.children(os.path.join(base, folder))[1]
                    paths += [f"{folder}/{name}" for name in names if name.endswith(suffix)]
                if paths:
                    return [os.path.join(base, path) for path in paths]
        return []

    def images(self, folder: str, above: frozenset[Path] = frozenset()) -> Iterator[str]:
        """Every image under `folder`, through links, but never round a loop of them."""
        real = (self.root / folder).resolve()
        if real in above:
            return
        folders, files = self.children(folder)
        prefix = os.path.join(folder, "")
        for name in files:
            if IMAGE_NAME.search(name) or ("." not in name and self._is_image(prefix + name)):
                yield prefix + name
            else:
                self.strays.append(prefix + name)
        for name in folders:
            yield from self.images(prefix + name, above | {real, *real.parents})

    def _is_image(self, path: str) -> bool:
        with suppress(Exception), Image.open(self.root / path, formats=FORMATS):
            return True
        return False
