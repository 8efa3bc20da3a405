"""Contact sheets: photos in a grid, each with a caption."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from trainer.data.codecs.decode import Unreadable, open_photo, whole
from trainer.data.storage import Location, read
from trainer.system.console import printable, say

CELL, MARGIN, LINE = 192, 8, 15
MAX_TILES = 420
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


class Tile(NamedTuple):
    photo: Location
    caption: Sequence[str]


@cache
def font() -> Font:
    # Pillow's own font has few letters beyond ASCII.
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, 12)
    return ImageFont.load_default(12)


def fitted(text: str, width: int) -> str:
    text = printable(text)
    if font().getlength(text) <= width:
        return text
    text = text[: width // 3]
    while font().getlength(text + "...") > width:
        text = text[:-1]
    return text + "..."


def contact_sheet(tiles: Sequence[Tile], columns: int = 6) -> Image.Image:
    if len(tiles) > MAX_TILES:
        shown = max(1, MAX_TILES // columns) * columns
        say(f"the sheet shows the first {shown} of {len(tiles):,} photos")
        tiles = tiles[:shown]
    columns = max(1, min(columns, len(tiles)))
    lines = max((len(tile.caption) for tile in tiles), default=0)
    width, height = CELL + MARGIN, CELL + MARGIN + lines * LINE + 2
    size = columns * width + MARGIN, -(-len(tiles) // columns) * height + MARGIN
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for number, tile in enumerate(tiles):
        left, top = number % columns * width + MARGIN, number // columns * height + MARGIN
        with suppress(Unreadable):
            photo = Image.fromarray(whole(open_photo(read(tile.photo)), CELL))
            if max(photo.size) < CELL * min(photo.size):  # or it would shrink to nothing
                sheet.paste(ImageOps.pad(photo, (CELL, CELL), color="#eee"), (left, top))
        for row, text in enumerate(tile.caption):
            draw.text((left, top + CELL + 2 + row * LINE), fitted(text, CELL), "black", font())
    return sheet
