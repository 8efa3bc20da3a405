"""Writing a pack, so that an interruption at any moment costs only the last few images."""

import json
import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainer.data.codecs import jpeg
from trainer.data.codecs.decode import Unreadable, encode_raw, open_photo, whole
from trainer.data.index import Index
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.data.loading.workers import Workers
from trainer.data.pack import pack_format
from trainer.data.storage import Location, read
from trainer.data.transforms.crops import shrink
from trainer.system.console import progress, say
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, exclusive, write_text

JOURNAL = np.dtype([("size", "<i8"), ("checksum", "<u8"), ("unreadable", "<i8")])
CHUNK, SIZE_SAMPLE = 16, 48
# A longer photo would overflow JPEG's size fields.
MAX_SIDE = 65_500


@dataclass(frozen=True)
class Encoding:
    short_side: int
    format: str
    quality: int
    shrink_val: bool

    def record(self, data: jpeg.Bytes, split: str) -> bytes:
        photo = open_photo(data)
        pixels = whole(photo, self.short_side)  # also proves that the image decodes
        scale = min(1, self.short_side / min(photo.height, photo.width))
        height, width = round(photo.height * scale), round(photo.width * scale)
        if (split == "val" and not self.shrink_val) or max(height, width) > MAX_SIDE:
            return bytes(data)
        if pixels.shape[:2] != (height, width):
            pixels = shrink(pixels, height, width)
        if self.format == "raw":
            return encode_raw(pixels)
        tiled = jpeg.encode_tiled(pixels, self.quality)
        # Encoding a small photo again can only lose detail, so it has to save space.
        return bytes(data) if scale == 1 and len(data) <= len(tiled) else tiled


def _encode(encoding: Encoding, split: str, locations: list[Location]) -> list[tuple[bytes, str]]:
    """Each image's record, or no bytes and the reason."""
    records = []
    for location in locations:
        try:
            records.append((encoding.record(read(location), split), ""))
        except Unreadable as error:
            records.append((b"", str(error)))
    return records


class PackWriter:
    def __init__(self, folder: Path, encoding: Encoding, workers: Workers, limit: float) -> None:
        self.folder, self.encoding, self.workers, self.limit = folder, encoding, workers, limit

    def write(self, splits: dict[str, Index]) -> dict[str, Any]:
        """Returns the manifest of the finished pack."""
        manifest: dict[str, Any] = {
            "kind": pack_format.KIND,
            "format": pack_format.FORMAT,
            "settings": asdict(self.encoding),
            "source": {split: index.fingerprint() for split, index in splits.items()},
        }
        self._existing(manifest)  # before the lock file is made in what may be the user's folder
        with exclusive(self.folder):
            if "bytes" in (existing := self._existing(manifest)):
                for split in splits:
                    pack_format.read(self.folder, split)
                say(f"{self.folder} is already complete")
                return existing
            self._check_space(splits)
            self._save(manifest)
            skipped = {split: self._write_split(split, index) for split, index in splits.items()}
            names = [f"{split}.{kind}" for split in splits for kind in ("images", "index")]
            manifest |= {
                "images": {split: len(splits[split]) - len(skipped[split]) for split in splits},
                "unreadable": [path for paths in skipped.values() for path in paths],
                "bytes": {name: (self.folder / name).stat().st_size for name in names},
            }
            self._save(manifest)
            for split in splits:
                (self.folder / f"{split}.journal").unlink()
        return manifest

    def _save(self, manifest: dict[str, Any]) -> None:
        write_text(self.folder / pack_format.MANIFEST, json.dumps(manifest, indent=2) + "\n")

    def _existing(self, manifest: dict[str, Any]) -> dict[str, Any]:
        if not (self.folder / pack_format.MANIFEST).exists():
            names = os.listdir(self.folder) if self.folder.exists() else []
            if others := sorted(n for n in names if not n.startswith(".") and n != "lost+found"):
                raise UserError(
                    f"{self.folder} already holds {others[0]}; pack into an empty folder"
                )
            return {}
        existing = pack_format.read_manifest(self.folder)
        for key, what in (("settings", "with other settings"), ("source", "of other data")):
            if existing.get(key) != manifest[key]:
                raise UserError(f"{self.folder} holds a pack {what}; delete it or change output=")
        return existing

    def _check_space(self, splits: dict[str, Index]) -> None:
        expected = 0.0
        for split, index in splits.items():
            # Small sets are sampled less: the estimate must not cost as much as the pack.
            sample = index.locations(index.spaced(min(SIZE_SAMPLE, 4 + len(index) // 50)))
            results = self.workers.map(_encode, ((self.encoding, split, [one]) for one in sample))
            expected += len(index) * np.mean([len(record) for [(record, _)] in results])
        written = sum(path.stat().st_size for path in self.folder.glob("*.images"))
        free = shutil.disk_usage(self.folder).free
        say(f"the pack will take about {format_bytes(expected)}; {format_bytes(free)} are free")
        if 1.1 * expected - written > free:
            raise UserError(
                f"the pack needs about {format_bytes(expected)}, and {self.folder} has "
                f"{format_bytes(free)} free; make room or lower short_side"
            )

    def _write_split(self, split: str, index: Index) -> list[str]:
        """Append records, noting each in a journal. Returns the paths of the unreadable images."""
        images, journal = self.folder / f"{split}.images", self.folder / f"{split}.journal"
        unreadable = UnreadableFiles(index, self.limit)
        done = _recover(images, journal)
        unreadable.add(dict.fromkeys(np.flatnonzero(done["unreadable"]).tolist(), "unreadable"))
        starts = range(len(done), len(index), CHUNK)
        chunks = (np.arange(start, min(start + CHUNK, len(index))) for start in starts)
        calls = ((self.encoding, split, index.locations(rows)) for rows in chunks)
        with (
            images.open("ab") as data,
            journal.open("ab") as log,
            progress(f"pack {split}", len(index), initial=len(done)) as bar,
        ):
            for start, results in zip(starts, self.workers.map(_encode, calls), strict=True):
                unreadable.add({row: why for row, (_, why) in enumerate(results, start) if why})
                data.writelines(record for record, _ in results)
                notes = [(len(r), xxhash.xxh3_64_intdigest(r), bool(why)) for r, why in results]
                log.write(np.array(notes, JOURNAL).tobytes())
                data.flush()
                log.flush()
                bar.update(len(results))
            os.fsync(data.fileno())
        with atomic_write(self.folder / f"{split}.index") as file:
            self._index(split, index, np.fromfile(journal, JOURNAL)).save(file)
        return unreadable.paths()

    def _index(self, split: str, source: Index, journal: np.ndarray) -> Index:
        table = source.table.copy()
        table["archive"], table["size"], table["checksum"] = 0, journal["size"], journal["checksum"]
        table["offset"] = journal["size"].cumsum() - journal["size"]
        # An unreadable validation image keeps its row, so that every score still reports it.
        table = table[journal["unreadable"] == 0] if split == "train" else table
        kept = split == "val" and not self.encoding.shrink_val
        form = f"{self.encoding.format}, short side {self.encoding.short_side}"
        return replace(
            source,
            layout=f"pack, {'original files' if kept else form}",
            storage="pack",
            archives=[f"{split}.images"],
            table=table,
            numbering=None,
            notes=["held out from the training images"] if source.held_out else [],
        )


def _recover(images: Path, journal: Path) -> np.ndarray:
    """Cut both files back to the last record that reached the disk whole."""
    with images.open("a+b") as data, journal.open("a+b") as log:
        data.seek(0)
        log.seek(0)
        raw = log.read()
        entries, good = np.frombuffer(raw, JOURNAL, len(raw) // JOURNAL.itemsize), 0
        for size, checksum, _ in entries.tolist():
            if xxhash.xxh3_64_intdigest(data.read(size)) != checksum:
                break
            good += 1
        data.truncate(int(entries["size"][:good].sum()))
        log.truncate(good * JOURNAL.itemsize)
    return entries[:good]


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
