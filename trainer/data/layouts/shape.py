"""A label file's dialect, header and image column, told by which cells name images."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile

from trainer.data.layouts import columns, words
from trainer.data.layouts.locator import Locator
from trainer.data.layouts.source import Ambiguous
from trainer.data.layouts.table import FIRST_LINES, Dialect, Row, Table
from trainer.data.layouts.tree import IMAGE_NAME, MENTIONS_IMAGE
from trainer.system.errors import UserError

PROBED_ROWS = 24

Finder = Callable[[str], str | None]


@dataclass(frozen=True)
class Shape:
    table: Table
    dialect: Dialect
    # "" for a column without a name.
    header: list[str]
    image: int
    first_line: int

    def rows(self) -> Iterator[Row]:
        return self._data(self.dialect(self.table.lines), check=True)

    @property
    def sample(self) -> list[list[str]]:
        return [cells for _, cells in self._data(self.dialect(self.table.sample), check=False)]

    def _data(self, rows: Iterator[Row], check: bool) -> Iterator[Row]:
        width = len(self.header)
        for number, cells in dropwhile(lambda row: row[0] < self.first_line, rows):
            if len(cells) != width:
                if check and any(cells[width:]) and not cells[0].startswith("#"):
                    raise UserError(
                        f"{self.table.path} line {number} has more than the {width} cells of the "
                        "other lines; put quotes round a cell that holds the separator"
                    )
                cells = (cells + [""] * width)[:width]
            if cells != self.header:  # Files that were joined repeat it.
                yield number, cells


def find_shape(
    table: Table, locator: Locator, image_column: str | None, thorough: bool
) -> Shape | None:
    """None if the table names no images. `thorough` looks for them at any depth."""
    finders: list[Finder] = [locator.direct]
    if thorough:
        finders.append(
            lambda cell: locator.direct(cell) or next(iter(locator.anywhere(cell)), None)
        )
    best: tuple[float, Dialect, list[Row], list[int], Finder] | None = None
    for find, dialect in ((find, dialect) for find in finders for dialect in table.dialects()):
        rows = list(dialect(table.sample))
        share, candidates = _naming_images(rows, find)
        if candidates and (best is None or share > best[0]):
            best = (share, dialect, rows, candidates, find)
        if share >= 0.5:
            break
    if best is None:
        return None
    share, dialect, rows, candidates, find = best
    # A number in any text may happen to be an image's id, but a file name is no accident.
    names_files = any(IMAGE_NAME.search(_cell(cells, candidates[0])) for _, cells in rows)
    if share < 0.5 and not names_files and not words.is_plain(table.path.name):
        return None
    first = _first_data_row(rows, candidates[0], find)
    widths = Counter(len(cells) for _, cells in rows[first:])
    width = max(widths, key=lambda width: (widths[width], width))
    header = _header([cells for _, cells in rows[:first]], width)
    image = _image_column(table, header, rows[first:], candidates, image_column)
    return Shape(table, dialect, header, image, rows[first][0])


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _naming_images(rows: list[Row], find: Finder) -> tuple[float, list[int]]:
    """The columns whose cells name the most images, and for what share of the rows they do."""
    probed = [cells for _, cells in rows[:: -max(1, len(rows) // PROBED_ROWS)]]
    shares = []
    for column in range(max(map(len, probed), default=0)):
        cells = [_cell(row, column) for row in probed]
        found = {cell for cell in set(cells) if cell and find(cell)}
        shares.append(len(found) / len(probed))
    best = max(shares, default=0)
    return best, [at for at, share in enumerate(shares) if share and share >= 0.8 * best]


def _first_data_row(rows: list[Row], image: int, find: Finder) -> int:
    """Past titles and the header, but not past a row whose image is missing."""
    for at, (_, cells) in enumerate(rows[:FIRST_LINES]):
        name = _cell(cells, image)
        if not name or columns.is_image_name(name):
            continue
        if find(name):
            return at
        below = [row for _, row in rows[at + 1 :]]
        repeats = any(
            cell and any(cell == _cell(row, column) for row in below if row != cells)
            for column, cell in enumerate(cells)
        )
        is_like_data = MENTIONS_IMAGE.search(name) or (repeats and re.search(r"\d", name))
        if is_like_data and not cells[0].startswith("#"):
            return at
    return min(FIRST_LINES, len(rows) - 1)


def _header(above: list[list[str]], width: int) -> list[str]:
    """The last full row above the data. One that heads an image column wins over a row of units."""
    heading = [cells for cells in above if any(map(columns.is_image_name, cells))]
    for cells in reversed(above + heading):
        named = sum(map(bool, cells))
        is_filled = named >= max(min(2, width), width / 2)
        # A last column may be empty throughout, and so be left off.
        is_wider = len(cells) > width and any(map(columns.is_image_name, cells))
        if is_filled and (len(cells) == width or is_wider):
            return cells
        if named == 1 and columns.is_image_name(cells[0]):
            return (cells + [""] * width)[:width]
    return [""] * width


def _image_column(
    table: Table, header: list[str], rows: list[Row], candidates: list[int], wanted: str | None
) -> int:
    if wanted is not None:
        column = columns.position(wanted, header)
        if column is None:
            raise columns.no_such_column(table.path, "image_column", wanted, header)
        return column

    def likelihood(column: int) -> tuple[bool, ...]:
        name = header[column]
        return (
            not words.says_masks(name) and not columns.is_label_name(name),
            bool(IMAGE_NAME.search(_cell(rows[0][1], column))),
            columns.is_image_name(name),
            bool(name) or column == 0 == sum(map(bool, header)),
        )

    candidates = [column for column in candidates if column < len(header)] or [0]
    best = max(map(likelihood, candidates))
    tied = [column for column in candidates if likelihood(column) == best]
    cells = {tuple(_cell(row, at).rpartition("/")[2] for _, row in rows) for at in tied}
    if len(cells) > 1:
        options = {
            columns.column_option("image_column", header, at): _cell(rows[0][1], at) for at in tied
        }
        raise Ambiguous(f"{table.path} has several columns that name images", options)
    return max(tied, key=lambda column: len(_cell(rows[0][1], column)))
