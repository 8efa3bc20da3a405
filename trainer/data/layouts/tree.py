"""The readers' only way into a data set. It notes all that they look at, for the index cache."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from trainer.data.codecs.decode import FORMATS
from trainer.data.index import Entry, Index
from trainer.data.layouts.words import folded
from trainer.data.storage import MAX_BYTES
from trainer.system.errors import UserError

EXTENSION = r"\.(?:jpe?g|jpe|jfif|mpo|png|webp|avifs?|gif|bmp|tiff?|p[pgbn]m|jp2|hei[cf]|hif)"
IMAGE_NAME = re.compile(EXTENSION + "$", re.IGNORECASE)
MENTIONS_IMAGE = re.compile(EXTENSION + r"\b", re.IGNORECASE)
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}
# A folder that begins with this many other files, as one of annotations does, has no images.
SEARCHED_FILES = 20_000
# Some file systems count time in steps of 2 s: a second change within one would leave no trace.
SETTLE_NANOSECONDS = 2_000_000_000

Stamp = list[int] | None


def stamp(path: str | Path) -> Stamp:
    """A folder's changes when an entry is added, removed or renamed; a file's on any write."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def enclosing_zip(path: Path) -> Path | None:
    """The zip archive that `path` is, or that it leads into."""
    places = (path, *path.parents)
    return next((at for at in places if at.suffix.lower() == ".zip" and at.is_file()), None)


class Children(NamedTuple):
    """The visible names in a folder, sorted."""

    folders: list[str]
    images: list[str]
    others: list[str]


class Tree:
    """Paths are relative to `root`, with "/" between their parts; "" is the root itself."""

    def __init__(self, root: Path, stamps: dict[str, Stamp] | None = None) -> None:
        self.root = root
        self.stamps = {} if stamps is None else stamps
        self._children: dict[str, Children] = {}
        self._spelt: dict[str, dict[str, str]] = {}
        self._zipped: dict[str, tuple[str, zipfile.ZipInfo]] = {}
        self._archives: dict[str, zipfile.ZipFile] = {}

    def watch(self, path: str) -> Path:
        full = self.root / path
        self.stamps.setdefault(str(full), stamp(full))
        return full

    def children(self, folder: str) -> Children:
        if folder not in self._children:
            try:
                self._children[folder] = self._sorted(folder, *self._list(folder))
            except OSError as error:
                raise UserError(f"cannot read {self.root / folder}: {error.strerror}") from None
        return self._children[folder]

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        folders, files = [], []
        with os.scandir(self.watch(folder)) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.name)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                elif entry.is_symlink():
                    if not IMAGE_NAME.search(entry.name):
                        self.watch(join(folder, entry.name))  # It may become a folder.
                    # A dangling link is a file, so that a lost image is reported as unreadable.
                    if not os.path.isdir(entry):
                        files.append(entry.name)
                    elif not (self.root / folder).resolve().is_relative_to(Path(entry).resolve()):
                        folders.append(entry.name)
        return folders, files

    def _sorted(self, folder: str, folders: Iterable[str], files: Iterable[str]) -> Children:
        images, others = [], []
        for name in sorted(files):
            if IMAGE_NAME.search(name) or ("." not in name and self._is_image(join(folder, name))):
                images.append(name)
            else:
                others.append(name)
        return Children(sorted(folders), images, others)

    def _is_image(self, path: str) -> bool:
        if not self.is_zipped(path):
            with suppress(Exception), Image.open(self.root / path, formats=FORMATS):
                return True
            self.watch(path)
        return False

    def subfolders(self, folder: str) -> list[str]:
        return [join(folder, name) for name in self.children(folder).folders]

    def files(self, folder: str, *suffixes: str) -> list[str]:
        names = self.children(folder).others
        return [join(folder, name) for name in names if name.lower().endswith(suffixes)]

    def find(self, path: str, folder: str = "") -> str | None:
        """`path` under `folder` as it is spelt on disk, whatever its letter case."""
        for part in path.split("/"):
            if part in ("", "."):
                continue
            if not self.is_folder(folder):
                return None
            if not (part.startswith(".") and os.path.exists(self.watch(join(folder, part)))):
                spellings = self._spellings(folder)
                part = spellings.get(part) or spellings.get(folded(part), "")
                if not part:
                    return None
            folder = join(folder, part)
        return folder

    def _spellings(self, folder: str) -> dict[str, str]:
        if folder not in self._spelt:
            children = self.children(folder)
            names = children.folders + children.others
            self._spelt[folder] = {folded(name): name for name in names}
            self._spelt[folder] |= {name: name for name in names}
        return self._spelt[folder]

    def find_any(self, *paths: str, folder: str = "") -> str | None:
        return next((found for path in paths if (found := self.find(path, folder))), None)

    def is_folder(self, path: str) -> bool:
        return path in self._children or (self.root / path).is_dir()

    def walk(self, folder: str, above: frozenset[Path] = frozenset()) -> Iterator[str]:
        """`folder` and every folder under it, through links, but never round a loop of them."""
        real = (self.root / folder).resolve()
        if real not in above:
            yield folder
            for subfolder in self.subfolders(folder):
                yield from self.walk(subfolder, above | {real, *real.parents})

    def images(self, folder: str) -> Iterator[str]:
        for place in self.walk(folder):
            prefix = os.path.join(place, "")
            for name in self.children(place).images:
                yield prefix + name

    def count(self, folder: str, limit: int | None = None) -> int:
        """How many images are under `folder`, up to `limit`. One that is locked has none."""
        try:
            return sum(1 for _ in islice(self.images(folder), limit))
        except UserError:
            return 0

    def has_images(self, folder: str) -> bool:
        others = 0
        with suppress(UserError):
            for place in self.walk(folder):
                children = self.children(place)
                others += len(children.others)
                if children.images or others > SEARCHED_FILES:
                    return bool(children.images)
        return False

    def mount(self, archive: str) -> None:
        """From now on, treat a zip archive as a folder."""
        if archive in self._archives:
            return
        path = self.watch(archive)
        try:
            self._archives[archive] = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
            raise UserError(f"{path} is truncated or damaged; download it again") from None
        contents: dict[str, tuple[set[str], set[str]]] = {archive: (set(), set())}
        for member in self._archives[archive].infolist():
            parts = [part for part in re.split(r"[/\\]", member.filename) if part not in ("", ".")]
            if member.is_dir() or not parts or any(map(is_hidden, parts)):
                continue
            is_encrypted = member.flag_bits & 1
            if is_encrypted or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise UserError(f"{path} is encrypted or not compressed by deflate; unzip it")
            folder = archive
            for part in parts[:-1]:
                contents[folder][0].add(part)
                folder = f"{folder}/{part}"
                contents.setdefault(folder, (set(), set()))
            contents[folder][1].add(parts[-1])
            self._zipped[f"{folder}/{parts[-1]}"] = (archive, member)
        for folder, (folders, files) in contents.items():
            self._children[folder] = self._sorted(folder, folders, files)
        parent, _, name = archive.rpartition("/")
        if parent in self._children:
            folders_beside, images, others = self._children[parent]
            others = [other for other in others if other != name]
            self._children[parent] = Children(sorted([*folders_beside, name]), images, others)

    def is_zipped(self, path: str) -> bool:
        return path in self._zipped

    def size(self, path: str) -> int:
        if path in self._zipped:
            return self._zipped[path][1].file_size
        with suppress(OSError):
            return self.watch(path).stat().st_size
        return 0

    def open(self, path: str) -> io.BytesIO:
        if self.size(path) > MAX_BYTES:
            raise UserError(f"{self.root / path} is larger than the limit of {MAX_BYTES >> 30} GiB")
        try:
            if path in self._zipped:
                archive, member = self._zipped[path]
                return io.BytesIO(self._archives[archive].read(member))
            return io.BytesIO(self.watch(path).read_bytes())
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"cannot read {self.root / path}: {error}") from None

    def index(self, layout: str, entries: Iterable[Entry]) -> Index:
        """The index of images that are plain files or members of mounted archives."""
        if not self._zipped:
            return Index.build(self.root, layout, entries)
        placed, checksums = [], []
        for entry in entries:
            archive, member = self._zipped.get(entry.name, ("", None))
            place = (member.header_offset, member.compress_size) if member else (0, 0)
            placed.append(Entry(entry.name, entry.label, archive, *place))
            checksums.append(member.CRC if member else 0)
        index = Index.build(self.root, layout, placed)
        index.table["checksum"] = checksums
        return replace(index, storage="zip") if any(index.archives) else index


def open_tree(path: Path, stamps: dict[str, Stamp]) -> tuple[Tree, str]:
    """A tree that holds `path`, which is a folder or leads into a zip archive, and its place."""
    archive = enclosing_zip(path)
    if archive is None:
        return Tree(path, stamps), ""
    tree = Tree(archive.parent, stamps)
    tree.mount(archive.name)
    return tree, path.relative_to(archive.parent).as_posix()
