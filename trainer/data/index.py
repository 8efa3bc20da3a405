"""The one form that every layout takes: a flat table of where each image is, and its label."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self
from unicodedata import normalize

import numpy as np
import xxhash
from numpy.typing import NDArray

from trainer.data.codecs.decode import Unreadable
from trainer.data.storage import Location, read
from trainer.system.errors import UserError

SPLITS = ("train", "val", "test")

Rows = NDArray[np.int64]
ROW = np.dtype(
    [
        ("name_at", "<i8"),
        ("name_size", "<i4"),
        ("label", "<i4"),
        ("archive", "<i4"),
        ("offset", "<i8"),
        ("size", "<i8"),
        ("checksum", "<u8"),
    ]
)
# How many evenly spaced images `fingerprint` measures, and how many it reads.
MEASURED = 50_000
READ = 256
_ARRAYS = ("table", "text", "subjects")


class Entry(NamedTuple):
    name: str  # for a plain file, its path under the root
    label: str
    archive: str = ""
    offset: int = 0
    size: int = 0
    subject: str = ""  # such as a patient's id


def _subject_key(subject: str) -> int:
    """0 for a missing value, which relates no images."""
    is_missing = subject.lower() in ("", "na", "n/a", "nan", "null", "none", "unknown", "-1")
    return 0 if is_missing else xxhash.xxh3_64_intdigest(ascii(subject).encode())


@dataclass(frozen=True, eq=False)
class Index:
    root: str
    layout: str
    storage: str
    classes: list[str]
    archives: list[str]
    table: np.ndarray
    text: NDArray[np.uint8]
    # What the set's own metadata calls its bare integer labels. None when labels are names.
    numbering: dict[str, str] | None = None
    held_out: bool = False
    notes: list[str] = field(default_factory=list)
    # In parquet files, the column of the images' bytes.
    column: str = ""
    # For a pack's validation split, the hashes of its images that copy training images.
    copies: list[int] | None = None
    # Each row's hashed `Entry.subject`, or 0 if it has none. None if no row has one.
    subjects: NDArray[np.uint64] | None = None
    # Each row's content hash, where they are wanted. A loader fills in any that is 0.
    hashes: NDArray[np.uint64] | None = None

    @classmethod
    def build(
        cls, root: Path, layout: str, entries: Iterable[Entry], storage: str = "file"
    ) -> Self:
        text = bytearray()
        encoding = sys.getfilesystemencoding()
        labels: dict[str, int] = defaultdict(count().__next__)
        archives: dict[str, int] = defaultdict(count().__next__)
        tables = [np.zeros(0, ROW)]
        subjects: list[str] = []
        remaining = iter(entries)
        # A column at a time is faster than an entry at a time.
        while chunk := list(islice(remaining, 512)):
            names, their_labels, places, offsets, sizes, their_subjects = zip(*chunk, strict=True)
            encoded = [name.encode(encoding, "surrogateescape") for name in names]
            rows = np.zeros(len(chunk), ROW)
            rows["name_size"] = list(map(len, encoded))
            rows["label"] = list(map(labels.__getitem__, their_labels))
            rows["archive"] = list(map(archives.__getitem__, places))
            rows["offset"], rows["size"] = offsets, sizes
            text += b"".join(encoded)
            tables.append(rows)
            subjects += their_subjects
        table = np.concatenate(tables)
        table["name_at"] = table["name_size"].cumsum(dtype=np.int64) - table["name_size"]
        letters = np.frombuffer(text, np.uint8)
        index = cls(str(root), layout, storage, list(labels), list(archives), table, letters)
        if any(subjects):
            index = replace(index, subjects=np.array(list(map(_subject_key, subjects)), np.uint64))
        # macOS spells accented folder names in another Unicode form than label files do.
        return index.renamed([normalize("NFC", label) for label in labels])

    def __len__(self) -> int:
        return len(self.table)

    @property
    def labels(self) -> NDArray[np.int32]:
        return self.table["label"]

    def select(self, rows: Rows | NDArray[np.bool_]) -> Self:
        subjects = None if self.subjects is None else self.subjects[rows]
        hashes = None if self.hashes is None else self.hashes[rows]
        return replace(self, table=self.table[rows], subjects=subjects, hashes=hashes)

    def joined(self, files: "Index", labels: np.ndarray) -> Self:
        """With the plain files of another index after its own rows, under these labels."""
        way = os.path.relpath(os.path.realpath(files.root), os.path.realpath(self.root))
        entries = (Entry(os.path.join(way, name), "") for name in files.names())
        more = self.build(Path(self.root), self.layout, entries)
        archives = list(dict.fromkeys([*self.archives, ""]))
        more.table["name_at"] += len(self.text)
        more.table["label"], more.table["archive"] = labels, archives.index("")
        assert self.hashes is not None and files.hashes is not None
        return replace(
            self,
            archives=archives,
            table=np.concatenate([self.table, more.table]),
            text=np.concatenate([self.text, more.text]),
            hashes=np.concatenate([self.hashes, files.hashes]),
            subjects=None,
        )

    def noted(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])

    def renamed(self, names: Sequence[str], classes: list[str] | None = None) -> Self:
        """Call class i `names[i]`, and number the classes by their place in `classes`."""
        classes = sorted(set(names)) if classes is None else classes
        number = {name: at for at, name in enumerate(classes)}
        table = self.table.copy()
        table["label"] = np.array([number.get(name, -1) for name in names], np.int32)[self.labels]
        return replace(self, classes=classes, table=table)

    def names(self, rows: Rows | slice = slice(None)) -> list[str]:
        text = self.text.data
        table = self.table[rows]
        spans = zip(table["name_at"].tolist(), table["name_size"].tolist(), strict=True)
        # Decoding all the names at once is four times as fast, if most of them are wanted.
        if 4 * len(table) > len(self.table) > 1000 and self.text.max() < 128:
            whole = str(text, "ascii")
            return [whole[at : at + size] for at, size in spans]
        return [os.fsdecode(bytes(text[at : at + size])) for at, size in spans]

    def locations(self, rows: Rows) -> list[Location]:
        root = os.path.join(self.root, "")
        if self.storage == "file":
            return [Location("file", root + name) for name in self.names(rows)]
        locations = [
            Location(
                self.storage, root + self.archives[archive], offset, size, checksum, self.column
            )
            for _, _, _, archive, offset, size, checksum in self.table[rows].tolist()
        ]
        if "" in self.archives:  # Some images lie outside the archives.
            return [
                Location("file", root + name) if location.path == root else location
                for location, name in zip(locations, self.names(rows), strict=True)
            ]
        return locations

    def path(self, row: int) -> str:
        """For messages. An image inside a tar, pack or parquet file is `archive:name`."""
        rows = np.array([row])
        name = self.names(rows)[0]
        location = self.locations(rows)[0]
        if location.storage in ("file", "zip"):
            return os.path.join(self.root, name)
        return f"{location.path}:{name}"

    def spaced(self, most: int) -> Rows:
        return np.linspace(0, len(self) - 1, min(most, len(self))).astype(np.int64)

    def fingerprint(self) -> str:
        """Changes with the names, labels or contents of the images, but not with their root."""
        digest = xxhash.xxh3_128(json.dumps(self.classes).encode())
        digest.update(self.text.tobytes())
        for column in ("name_at", "label", "size", "checksum"):
            digest.update(self.table[column].tobytes())
        if self.storage == "file":
            for location in self.locations(self.spaced(MEASURED)):
                with suppress(OSError):
                    digest.update(b"%d," % os.stat(location.path).st_size)
        if self.storage in ("file", "tar"):
            for location in self.locations(self.spaced(READ)):
                with suppress(Unreadable):
                    digest.update(read(location))
        return digest.hexdigest()

    def save(self, file: BinaryIO, extra: object = None) -> None:
        skipped = ("root", "hashes", *_ARRAYS)
        arrays = {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}
        plain = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in skipped}
        description = np.frombuffer(json.dumps([plain, extra]).encode(), np.uint8)
        np.savez(file, description=description, **arrays)

    @classmethod
    def load(cls, path: Path, root: Path) -> tuple[Self, Any]:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                plain, extra = json.loads(stored["description"].tobytes())
                arrays = {name: stored[name] for name in _ARRAYS if name in stored}
                return cls(str(root), **arrays, **plain), extra
        except Exception as error:  # zipfile, NumPy and json each have their own
            raise UserError(f"{path} is missing or damaged ({error})") from None
