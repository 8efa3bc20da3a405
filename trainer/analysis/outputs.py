"""The files that commands write for people. None replaces a file that trainer did not write.

A picture carries a mark. Tables and JSON have no room for one, so they count as trainer's own only
if they have a command's exact fields, and writing their values again gives the same bytes.
"""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from trainer.system.errors import UserError
from trainer.system.files import atomic_write, write_text

Recogniser = Callable[[Path], bool]
Row = dict[str, Any]

_MARK_KEY = "Software"
_MARK = "trainer"


def check_output(path: Path, *suffixes: str, own: Mapping[str, Recogniser] | None = None) -> str:
    """Call before the work. Returns the path's suffix, which chooses the format.

    `own` tells the command's .csv and .json files from others. Without it, none is replaced.
    Weights are left to `export`.
    """
    suffix = path.suffix.lower()
    if suffix not in suffixes or path.is_dir():
        raise UserError(f"output={path} must be a file ending in {' or '.join(suffixes)}")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"cannot write {path}: {folder} is not a folder that you can write to")
    if suffix in (".onnx", ".safetensors") or not os.path.lexists(path):
        return suffix
    is_own = {".png": _is_our_picture, **(own or {})}.get(suffix)
    if not (is_own and path.is_file() and is_own(path)):
        raise not_ours(path)
    return suffix


def not_ours(path: Path) -> UserError:
    return UserError(
        f"{path} exists, and is not as this command wrote it", "move it away or change output="
    )


def _is_our_picture(path: Path) -> bool:
    # Pillow raises many types on a damaged file.
    with suppress(Exception), Image.open(path, formats=["PNG"]) as image:
        return image.info.get(_MARK_KEY) == _MARK
    return False


def own_table(path: Path, header: Sequence[str]) -> list[Row] | None:
    """The rows of a file that `write_csv` could have written with this header."""
    first_line = _csv_text(header, []).encode()
    with suppress(OSError, ValueError, csv.Error), path.open("rb") as file:
        if file.read(len(first_line)) != first_line:
            return None
        text = file.read().decode()
        # This dialect reads every bare cell as a float, and the default one keeps its spelling.
        typed = csv.reader(io.StringIO(text, newline=""), quoting=csv.QUOTE_NONNUMERIC)
        spelt = csv.reader(io.StringIO(text, newline=""))
        rows = [list(map(_cell, *pair)) for pair in zip(typed, spelt, strict=True)]
        if _csv_text(header, rows).encode() == first_line + text.encode():
            return [dict(zip(header, row, strict=True)) for row in rows]
    return None


def _cell(value: str | float, spelling: str) -> object:
    return int(spelling) if isinstance(value, float) and spelling.isdecimal() else value


def own_records(path: Path, keys: Sequence[str]) -> list[Row] | None:
    """The objects of a JSON list that `write_json` could have written with these keys."""
    opening = _json_text([{keys[0]: None}]).partition("null")[0].encode()
    with suppress(OSError, ValueError, TypeError, RecursionError), path.open("rb") as file:
        if file.read(len(opening)) != opening:
            return None
        text = (opening + file.read()).decode()
        records = json.loads(text)
        if _json_text(records) == text and all(list(item) == list(keys) for item in records):
            return records
    return None


def write_picture(path: Path, picture: Image.Image) -> None:
    mark = PngImagePlugin.PngInfo()
    mark.add_text(_MARK_KEY, _MARK)
    with atomic_write(path) as file:
        picture.save(file, "PNG", pnginfo=mark, compress_level=3)


def write_json(path: Path, value: object) -> None:
    write_text(path, _json_text(value))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, _csv_text(header, rows))


def _json_text(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    for row in rows:
        writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even in quotes."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell
