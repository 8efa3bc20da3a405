"""The only way into a data set's folders. It notes all that is looked at, for the cache."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from PIL import Image

from trainer.data.codecs.decode import FORMATS
from trainer.data.index import Entry, Index
from trainer.data.readers.spec import SplitSpec
from trainer.data.storage import MAX_BYTES, Stamp, stamp
from trainer.data.wording import counted
from trainer.system.errors import UserError

EXTENSION = r"\.(?:jpe?g|jpe|jfif|mpo|png|webp|avifs?|gif|bmp|tiff?|p[pgbn]m|jp2|hei[cf]|hif)"
IMAGE_NAME = re.compile(EXTENSION + "$", re.IGNORECASE)
MENTIONS_IMAGE = re.compile(EXTENSION + r"\b", re.IGNORECASE)
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}
_ENCRYPTED_FLAG, _UTF8_FLAG = 1, 0x800


def folded(name: str) -> str:
    """The same for two spellings that differ in letter case or Unicode form."""
    return normalize("NFC", name).lower()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def is_inside(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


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

    def __init__(
        self, root: Path, stamps: dict[str, Stamp] | None = None, exclude: Sequence[str] = ()
    ) -> None:
        self.root = root
        self.stamps = {} if stamps is None else stamps
        self.exclude = list(exclude)
        self.archives: dict[str, zipfile.ZipFile] = {}
        # Parsed label files, which the guess and then a reader need.
        self.parsed: dict[str, Any] = {}
        self._literals = set(exclude)
        self._globs = list(filter(has_magic, exclude))
        self._children: dict[str, Children] = {}
        self._spelt: dict[str, dict[str, str]] = {}
        self._zipped: dict[str, tuple[str, zipfile.ZipInfo]] = {}

    def watch(self, path: str) -> Path:
        full = self.root / path
        self.stamps.setdefault(str(full), stamp(full))
        return full

    def is_excluded(self, path: str) -> bool:
        """A glob without a slash matches a name at any depth, and so does `*/name`."""
        if not path or not self.exclude:
            return False
        folder, _, name = path.rpartition("/")
        texts = {True: (path, f"/{path}"), False: (name,)}
        matches = (fnmatchcase(text, glob) for glob in self._globs for text in texts["/" in glob])
        return path in self._literals or any(matches) or self.is_excluded(folder)

    def children(self, folder: str) -> Children:
        if folder not in self._children:
            try:
                self._children[folder] = self._sorted(folder, *self._list(folder))
            except OSError as error:
                if self.is_excluded(folder):
                    return Children([], [], [])
                raise UserError(f"cannot read {self.root / folder}: {error.strerror}") from None
        return self._children[folder]

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        folders, files = [], []
        with os.scandir(self.watch(folder)) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if self.archives and join(folder, entry.name) in self.archives:
                    folders.append(entry.name)
                elif entry.is_file(follow_symlinks=False):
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
        paths = (join(folder, name) for name in self.children(folder).folders)
        return [path for path in paths if not self.is_excluded(path)]

    def files(self, folder: str, *suffixes: str) -> list[str]:
        names = self.children(folder).others
        paths = (join(folder, name) for name in names if name.lower().endswith(suffixes))
        return [path for path in paths if not self.is_excluded(path)]

    def find(self, folder: str, *paths: str) -> str | None:
        """The first of `paths` that is under `folder` in any letter case, as it is spelt there."""
        found = (self._respelt(folder, path) for path in paths)
        return next((path for path in found if path is not None), None)

    def _respelt(self, folder: str, path: str) -> str | None:
        for part in path.split("/"):
            if part in ("", "."):
                continue
            if not self.is_folder(folder):
                return None
            if not (part.startswith(".") and os.path.exists(self.watch(join(folder, part)))):
                if folder not in self._spelt:
                    names = self.children(folder).folders + self.children(folder).others
                    self._spelt[folder] = {folded(name): name for name in names}
                    self._spelt[folder] |= {name: name for name in names}
                part = self._spelt[folder].get(part) or self._spelt[folder].get(folded(part), "")
                if not part:
                    return None
            folder = join(folder, part)
        return folder

    def exists(self, path: str) -> bool:
        return self.is_zipped(path) or self.is_folder(path) or os.path.lexists(self.root / path)

    def is_folder(self, path: str) -> bool:
        return path in self._children or (self.root / path).is_dir()

    def walk(self, folder: str, above: frozenset[Path] = frozenset()) -> Iterator[str]:
        """`folder` and every folder under it, through links, but never round a loop of them."""
        real = (self.root / folder).resolve()
        if real not in above:
            yield folder
            above |= {real, *real.parents}
            for name in self.children(folder).folders:
                yield from self.walk(join(folder, name), above)

    def images(self, folder: str) -> Iterator[str]:
        for place in self.walk(folder):
            prefix = os.path.join(place, "")
            for name in self.children(place).images:
                yield prefix + name

    def count(self, folder: str, limit: int | None = None) -> int:
        """How many images under `folder` are not excluded, up to `limit`. A locked one has none."""
        wanted = (path for path in self.images(folder) if not self.is_excluded(path))
        try:
            return sum(1 for _ in islice(wanted, limit))
        except UserError:
            return 0

    def mount(self, archive: str) -> None:
        """From now on, treat a zip archive as a folder."""
        if archive in self.archives:
            return
        path = self.watch(archive)
        try:
            self.archives[archive] = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
            raise UserError(f"{path} is truncated or damaged", "download it again") from None
        contents: dict[str, tuple[set[str], set[str]]] = {archive: (set(), set())}
        for name, member in visible_members(self.archives[archive]):
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if member.flag_bits & _ENCRYPTED_FLAG or not is_plain:
                raise UserError(f"{path} is encrypted or not compressed by deflate", "unzip it")
            folder, parts = archive, name.split("/")
            for part in parts[:-1]:
                contents[folder][0].add(part)
                folder = f"{folder}/{part}"
                contents.setdefault(folder, (set(), set()))
            contents[folder][1].add(parts[-1])
            self._zipped[f"{archive}/{name}"] = (archive, member)
        for folder, (folders, files) in contents.items():
            self._children[folder] = self._sorted(folder, folders, files)
        self._children.pop(os.path.dirname(archive), None)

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
                return io.BytesIO(self.archives[archive].read(member))
            return io.BytesIO(self.watch(path).read_bytes())
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"cannot read {self.root / path}: {error}") from None

    def index(self, layout: str, entries: Iterable[Entry], storage: str = "file") -> Index:
        """The index of the entries that are not excluded."""
        notes = []
        if self.exclude:
            found = list(entries)
            entries = [entry for entry in found if not self.is_excluded(entry.name)]
            excluded = len(found) - len(entries)
            if excluded or self._globs:  # A count of 0 shows that a pattern was mistyped.
                notes.append(f"data.exclude leaves out {counted(excluded, 'image')}")
        if storage == "file" and self._zipped:
            return self._zip_index(layout, entries).noted(*notes)
        return Index.build(self.root, layout, entries, storage).noted(*notes)

    def _zip_index(self, layout: str, entries: Iterable[Entry]) -> Index:
        placed, checksums = [], []
        for entry in entries:
            archive, member = self._zipped.get(entry.name, ("", None))
            if member:
                # With its true size, a member over the limit is refused before it is inflated.
                size = member.file_size if member.file_size > MAX_BYTES else member.compress_size
                entry = entry._replace(archive=archive, offset=member.header_offset, size=size)
            placed.append(entry)
            checksums.append(member.CRC if member else 0)
        index = Index.build(self.root, layout, placed)
        index.table["checksum"] = checksums
        return replace(index, storage="zip") if any(index.archives) else index


def visible_members(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Each file that is not hidden, with its path."""
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _UTF8_FLAG:  # `zip` and macOS write UTF-8 without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        if parts and not member.is_dir() and not any(map(is_hidden, parts)):
            yield "/".join(parts), member


class Trees:
    """The trees of one command, so that no folder is listed twice."""

    def __init__(self) -> None:
        self.stamps: dict[str, Stamp] = {}
        self._trees: dict[tuple[str, ...], Tree] = {}

    def open(self, root: str | Path, archives: Sequence[str], exclude: Sequence[str]) -> Tree:
        tree = self._trees.setdefault((str(root), *exclude), Tree(Path(root), self.stamps, exclude))
        for archive in archives:
            tree.mount(archive)
        return tree

    def of(self, spec: SplitSpec) -> Tree:
        return self.open(spec.root, spec.archives, spec.exclude)
