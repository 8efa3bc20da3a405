"""The files that commands write for people. None ever replaces a checkpoint or a user's image."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from trainer.system.errors import UserError
from trainer.system.files import atomic_write, write_text

_MARK = "Software", "trainer"


def check_output(path: Path, *suffixes: str) -> str:
    """Call before the work. Returns the path's suffix, which chooses the format."""
    suffix = path.suffix.lower()
    if suffix not in suffixes or path.is_dir():
        raise UserError(f"output={path} must be a file ending in {' or '.join(suffixes)}")
    if suffix == ".png" and path.exists() and not _is_our_picture(path):
        raise UserError(f"{path} is an image that trainer did not draw; change output=")
    return suffix


def _is_our_picture(path: Path) -> bool:
    with suppress(Exception), Image.open(path, formats=["PNG"]) as image:
        return image.info.get(_MARK[0]) == _MARK[1]
    return False


def write_picture(path: Path, picture: Image.Image) -> None:
    mark = PngImagePlugin.PngInfo()
    mark.add_text(*_MARK)
    with atomic_write(path) as file:
        picture.save(file, "PNG", pnginfo=mark, compress_level=3)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    writer.writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    write_text(path, text.getvalue())


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even in quotes."""
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r")
        else cell
    )
