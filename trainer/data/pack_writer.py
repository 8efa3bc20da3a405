"""Writing a pack, so that an interruption at any moment costs only the last few images."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainer.data import contents
from trainer.data.index import Index, Rows
from trainer.data.loading.unreadable import UnreadableFiles
from trainer.data.loading.workers import Workers
from trainer.data.pack import pack_format
from trainer.data.pack.encoding import Encoding, encode_all
from trainer.system.console import progress, say
from trainer.system.errors import UserError
from trainer.system.files import atomic_write, exclusive, write_text, writing

JOURNAL = np.dtype([("size", "<i8"), ("checksum", "<u8"), ("unreadable", "<i8")])
CHUNK = 16
SIZE_SAMPLE = 48

Manifest = dict[str, Any]


class PackWriter:
    def __init__(self, folder: Path, encoding: Encoding, workers: Workers, limit: float) -> None:
        self.folder = folder
        self.encoding = encoding
        self.workers = workers
        self.limit = limit

    def write(self, splits: dict[str, Index]) -> Manifest:
        """Returns the manifest."""
        self._existing()  # before the lock file is made in what may be a user's folder
        manifest: Manifest = {
            "kind": pack_format.KIND,
            "format": pack_format.FORMAT,
            "settings": self.encoding.settings(),
            **self.encoding.decoding._asdict(),
            "source": {split: contents.content_fingerprint(splits[split]) for split in splits},
        }
        with exclusive(self.folder):
            if existing := self._existing():
                if existing.get("source") != manifest["source"]:
                    is_old = existing["format"] < pack_format.FORMAT
                    other = "an earlier version's reading" if is_old else "other data"
                    raise self._in_the_way(f"of {other}, or of files that have changed since")
                if pack_format.is_finished(existing):
                    for split in splits:
                        pack_format.read(self.folder, split)
                    say(f"{self.folder} is already complete")
                    return existing
            return self._write_all(manifest, splits)

    def _write_all(self, manifest: Manifest, splits: dict[str, Index]) -> Manifest:
        self._check_space(splits)
        self._save(manifest)
        skipped = {split: self._write_split(split, index) for split, index in splits.items()}
        paths = [
            self.folder / f"{split}.{kind}"
            for split in splits
            for kind in ("images", "index", "sources")
        ]
        manifest |= {
            "images": {split: len(splits[split]) - len(skipped[split]) for split in splits},
            "unreadable": [path for paths in skipped.values() for path in paths],
            "bytes": {path.name: path.stat().st_size for path in paths if path.exists()},
        }
        self._save(manifest)
        for split in splits:
            (self.folder / f"{split}.journal").unlink()
        return manifest

    def _save(self, manifest: Manifest) -> None:
        write_text(self.folder / pack_format.MANIFEST, json.dumps(manifest, indent=2) + "\n")

    def _existing(self) -> Manifest | None:
        """Refuses a folder that holds anything but a pack with these settings."""
        if not (self.folder / pack_format.MANIFEST).exists():
            names = os.listdir(self.folder) if self.folder.is_dir() else []
            others = [name for name in names if not name.startswith(".") and name != "lost+found"]
            if others:
                raise UserError(
                    f"{self.folder} already holds {min(others)}", "pack into an empty folder"
                )
            return None
        existing = pack_format.read_manifest(self.folder)
        is_alike = pack_format.stored_decoding(self.folder).alpha == self.encoding.decoding.alpha
        if existing.get("settings") != self.encoding.settings() or not is_alike:
            raise self._in_the_way("with other settings")
        return existing

    def _in_the_way(self, what: str) -> UserError:
        return UserError(f"{self.folder} holds a pack {what}", "delete it or change output=")

    def _check_space(self, splits: dict[str, Index]) -> None:
        expected = 0.0
        for split, index in splits.items():
            # Small sets are sampled less: the estimate must not cost as much as the pack.
            sample = index.locations(index.spaced(min(SIZE_SAMPLE, 4 + len(index) // 50)))
            calls = ((self.encoding, split, [location]) for location in sample)
            sizes = [len(record) for [(record, _)] in self.workers.map(encode_all, calls)]
            expected += len(index) * np.mean(sizes)
        written = sum(path.stat().st_size for path in self.folder.glob("*.images"))
        free = shutil.disk_usage(self.folder).free
        say(f"the pack will take about {format_bytes(expected)}; {format_bytes(free)} are free")
        if 1.1 * expected - written > free:
            raise UserError(
                f"the pack needs about {format_bytes(expected)}, and {self.folder} has "
                f"{format_bytes(free)} free",
                "make room or lower short_side",
            )

    def _write_split(self, split: str, source: Index) -> list[str]:
        """Append records, noting each in a journal. Returns the paths of the unreadable images."""
        images = self.folder / f"{split}.images"
        journal = self.folder / f"{split}.journal"
        unreadable = UnreadableFiles(source, self.limit)
        done = _whole_entries(images, journal)
        done = done[: self._first_readable(split, source, np.flatnonzero(done["unreadable"]))]
        os.truncate(images, done["size"].sum())
        os.truncate(journal, done.nbytes)
        unreadable.add(dict.fromkeys(np.flatnonzero(done["unreadable"]).tolist(), "unreadable"))
        starts = range(len(done), len(source), CHUNK)
        chunks = (np.arange(start, min(start + CHUNK, len(source))) for start in starts)
        calls = ((self.encoding, split, source.locations(rows)) for rows in chunks)
        with (
            writing(images),
            images.open("ab") as data,
            journal.open("ab") as log,
            progress(f"pack {split}", len(source), initial=len(done)) as bar,
        ):
            for start, results in zip(starts, self.workers.map(encode_all, calls), strict=True):
                unreadable.add({row: why for row, (_, why) in enumerate(results, start) if why})
                data.writelines(record for record, _ in results)
                entries = [
                    (len(record), xxhash.xxh3_64_intdigest(record), bool(why))
                    for record, why in results
                ]
                log.write(np.array(entries, JOURNAL).tobytes())
                data.flush()
                log.flush()
                bar.update(len(results))
            os.fsync(data.fileno())
        self._write_index(split, source, np.fromfile(journal, JOURNAL))
        return unreadable.paths()

    def _first_readable(self, split: str, source: Index, failed: Rows) -> int | None:
        """A drive that went away for a while must not cost the pack its images."""
        calls = ((self.encoding, split, [location]) for location in source.locations(failed))
        retried = zip(failed.tolist(), self.workers.map(encode_all, calls), strict=True)
        return min((row for row, [(_, why)] in retried if not why), default=None)

    def _write_index(self, split: str, source: Index, journal: np.ndarray) -> None:
        table = source.table.copy()
        table["archive"] = 0
        table["size"] = journal["size"]
        table["checksum"] = journal["checksum"]
        table["offset"] = journal["size"].cumsum() - journal["size"]
        if contents.is_known(source):
            with atomic_write(self.folder / f"{split}.sources") as file:
                pack_format.save_source_digests(file, table, contents.known(source))
        form = f"{self.encoding.format}, short side {self.encoding.short_side}"
        packed = replace(
            source,
            layout=f"pack, {'original files' if self.encoding.keeps_bytes(split) else form}",
            storage="pack",
            archives=[f"{split}.images"],
            table=table,
            numbering=None,
            notes=["held out from the training images"] if source.held_out else [],
        )
        # An unreadable validation image keeps its row, so that every score still reports it.
        if split == "train":
            packed = packed.select(journal["unreadable"] == 0)
        with atomic_write(self.folder / f"{split}.index") as file:
            packed.save(file)


def _whole_entries(images: Path, journal: Path) -> np.ndarray:
    """The journal, up to the last record that reached the disk whole."""
    with images.open("a+b") as data, journal.open("a+b") as log:
        data.seek(0)
        log.seek(0)
        logged = log.read()
        entries = np.frombuffer(logged, JOURNAL, len(logged) // JOURNAL.itemsize)
        whole = 0
        for size, checksum, _ in entries.tolist():
            if xxhash.xxh3_64_intdigest(data.read(size)) != checksum:
                break
            whole += 1
    return entries[:whole]


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
