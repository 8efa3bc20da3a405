"""A pack on disk. docs/packs.md describes the files."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trainer.data.codecs.decode import FULL_RANGE, Decoding
from trainer.data.index import SPLITS, Index
from trainer.data.storage import forget_open_files
from trainer.system.errors import UserError

FORMAT = 3
MANIFEST = "pack.json"
KIND = "trainer pack"
# Pillow's deepest samples are signed 32-bit integers.
LARGEST_WHITE_LEVEL = 2**31 - 1
_REPAIR = "delete the pack and pack again"


def read_manifest(root: Path) -> dict[str, Any]:
    damaged = UserError(f"{root / MANIFEST} is missing, damaged or not a pack's", _REPAIR)
    try:
        manifest = json.loads((root / MANIFEST).read_bytes())
        kind = manifest["kind"]
        version = int(manifest["format"])
    except (OSError, ValueError, KeyError, TypeError):
        raise damaged from None
    if kind != KIND:
        raise damaged
    if version > FORMAT:
        raise UserError(f"{root} is a pack of format {version}", "upgrade trainer to read it")
    return manifest


def is_pack(root: Path) -> bool:
    names = [MANIFEST, *(f"{split}.images" for split in SPLITS)]
    return any((root / name).exists() for name in names)


def is_finished(manifest: dict[str, Any]) -> bool:
    return "bytes" in manifest


def read(root: Path, split: str) -> Index | None:
    manifest = read_manifest(root)
    if not is_finished(manifest):
        raise UserError(f"{root} is an unfinished pack", "run the same pack command to finish it")
    for name, size in manifest["bytes"].items():
        if not (root / name).is_file() or (root / name).stat().st_size != size:
            raise UserError(
                f"{root / name} is missing or has the wrong size", f"copy it again, or {_REPAIR}"
            )
    if f"{split}.index" not in manifest["bytes"]:
        return None
    forget_open_files()  # this process may have read another pack at the same path
    return Index.load(root / f"{split}.index", root)[0]


def stored_decoding(root: Path) -> Decoding:
    """How the pack's training images were decoded, and so how its other images must be."""
    manifest = read_manifest(root)
    level = _stored_number(root, manifest.get("white_level", FULL_RANGE), LARGEST_WHITE_LEVEL)
    if (alpha := manifest.get("alpha", "white")) not in ("white", "black", "ignore"):
        raise UserError(f"{root / MANIFEST} is damaged", _REPAIR)
    return Decoding(level, alpha)


def stored_quality(index: Index) -> int:
    root = Path(index.root)
    return _stored_number(root, read_manifest(root).get("settings", {}).get("quality"), 100)


def _stored_number(root: Path, value: object, largest: int) -> int:
    if not isinstance(value, int) or not 0 < value <= largest:
        raise UserError(f"{root / MANIFEST} is damaged", _REPAIR)
    return value


def save_source_digests(file: BinaryIO, table: np.ndarray, digests: NDArray[np.uint64]) -> None:
    """Keyed by each record's offset, so that any selection of the rows finds its own."""
    has_bytes = table["size"] > 0
    np.savez(file, offsets=table["offset"][has_bytes], digests=digests[has_bytes])


def source_digests(index: Index) -> NDArray[np.uint64] | None:
    """The hash of the file that each row was made from; 0 if it was unreadable.

    None if the pack does not say.
    """
    path = Path(index.root, index.archives[0]).with_suffix(".sources")
    if path.name not in read_manifest(Path(index.root)).get("bytes", ()):
        return None
    has_bytes = index.table["size"] > 0
    found = np.zeros(len(index), np.uint64)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            places = np.searchsorted(stored["offsets"], index.table["offset"][has_bytes])
            found[has_bytes] = stored["digests"][places]
    except Exception as error:  # zipfile and NumPy each have their own
        raise UserError(f"{path} is missing or damaged ({error})", _REPAIR) from None
    return found
