"""A pack on disk. docs/data.md describes the files."""

import json
from pathlib import Path
from typing import Any

from trainer.data.index import Index
from trainer.system.errors import UserError

FORMAT = 1
MANIFEST = "pack.json"
KIND = "trainer pack"


def read_manifest(root: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((root / MANIFEST).read_bytes())
        kind, version = manifest["kind"], int(manifest["format"])
    except (OSError, ValueError, KeyError, TypeError):
        kind, version = None, 0
    if kind != KIND:
        raise UserError(f"{root / MANIFEST} is missing, damaged or not a pack's; pack again")
    if version > FORMAT:
        raise UserError(f"{root} is a pack of format {version}; upgrade trainer to read it")
    return manifest


def is_pack(root: Path) -> bool:
    return any((root / name).exists() for name in (MANIFEST, "train.images", "val.images"))


def read(root: Path, split: str) -> Index | None:
    manifest = read_manifest(root)
    if "bytes" not in manifest:
        raise UserError(f"{root} is an unfinished pack; run the same pack command to finish it")
    for name, size in manifest["bytes"].items():
        if not (root / name).is_file() or (root / name).stat().st_size != size:
            raise UserError(
                f"{root / name} is missing or has the wrong size; copy or pack it again"
            )
    if f"{split}.index" not in manifest["bytes"]:
        return None
    return Index.load(root / f"{split}.index", root)[0]
