"""Contact sheets: photos in a grid, each with a caption."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from trainer.analysis.fonts import lettering
from trainer.data.codecs.decode import PLAIN, Decoding, Unreadable, open_photo, whole
from trainer.data.storage import Location, read
from trainer.system.console import say

CELL = 192
MARGIN = 8
LINE = 15
FONT_SIZE = 12
MAX_TILES = 420


class Tile(NamedTuple):
    photo: Location
    caption: Sequence[str]


def contact_sheet(
    tiles: Sequence[Tile], columns: int = 6, decoding: Decoding = PLAIN
) -> Image.Image:
    if len(tiles) > MAX_TILES:
        shown = max(1, MAX_TILES // columns) * columns
        say(f"the sheet shows the first {shown} of {len(tiles):,} photos")
        tiles = tiles[:shown]
    columns = max(1, min(columns, len(tiles)))
    rows = -(-len(tiles) // columns)
    lines = max((len(tile.caption) for tile in tiles), default=0)
    width = CELL + MARGIN
    height = CELL + MARGIN + lines * LINE + 2
    sheet = Image.new("RGB", (columns * width + MARGIN, rows * height + MARGIN), "white")
    draw = ImageDraw.Draw(sheet)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        left = column * width + MARGIN
        top = row * height + MARGIN
        sheet.paste(_thumbnail(tile.photo, decoding), (left, top))
        for line, text in enumerate(tile.caption):
            _draw_caption(draw, (left, top + CELL + 2 + line * LINE), text)
    return sheet


def _thumbnail(location: Location, decoding: Decoding) -> Image.Image:
    """An unreadable photo leaves its cell grey."""
    cell = Image.new("RGB", (CELL, CELL), "#eee")
    with suppress(Unreadable):
        photo = Image.fromarray(whole(open_photo(read(location), decoding), CELL))
        width, height = (max(1, round(CELL * side / max(photo.size))) for side in photo.size)
        cell.paste(photo.resize((width, height)), ((CELL - width) // 2, (CELL - height) // 2))
    return cell


def _draw_caption(draw: ImageDraw.ImageDraw, corner: tuple[int, int], caption: str) -> None:
    text, path = lettering(caption)
    font = _font(path)
    if font.getlength(text) > CELL:
        text = text[: CELL // 3]  # no letter is narrower than 3 pixels
        while font.getlength(f"{text}...") > CELL:
            text = text[:-1]
        text += "..."
    draw.text(corner, text, "black", font)


@cache
def _font(path: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, FONT_SIZE)
