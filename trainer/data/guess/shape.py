"""A label file's dialect, header and image column, told by which cells name images."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from trainer.data.guess import columns, words
from trainer.data.guess.columns import IMAGE, LABEL, is_headed
from trainer.data.guess.labels import is_number
from trainer.data.guess.question import Question
from trainer.data.readers.locator import Locator
from trainer.data.readers.spec import Options
from trainer.data.readers.text import Line, Row, parse
from trainer.data.readers.tree import IMAGE_NAME, MENTIONS_IMAGE

# Titles and the header lie within the first lines. Evenly spaced others show the dialect.
FIRST_LINES = 20
PARSED_LINES = 3000
PROBED_ROWS = 24


def find_shape(
    where: Path, lines: list[Line], locators: list[Locator], image_column: str | None
) -> Options | None:
    """The options that parse the file. None if it names no images."""
    if where.suffix.lower() != ".jsonl":
        lines = lines[:FIRST_LINES] + lines[FIRST_LINES :: 1 + len(lines) // PARSED_LINES]
    tried = []
    for locator, dialect in product(locators, _dialects(where, lines)):
        rows = list(parse(where, lines, dialect))
        tried.append((*_naming_images(rows, locator), dialect, rows, locator))
        if tried[-1][0] >= 0.5:
            break
    share, candidates, dialect, rows, locator = max(tried, key=lambda trial: trial[0])
    if not candidates:
        return None
    # A number in any text may happen to be an image's id, but a file name is no accident.
    names_files = any(IMAGE_NAME.search(_cell(cells, candidates[0])) for _, cells in rows)
    if share < 0.5 and not names_files and words.subject(where.name):
        return None
    first = _first_data_row(rows, candidates[0], locator)
    widths = Counter(len(cells) for _, cells in rows[first:])
    width = max(widths, key=lambda width: (widths[width], width))
    header = _header([cells for _, cells in rows[:first]], width)
    if image_column is None:
        image = _image_column(where, header, rows[first:], candidates)
    else:
        image = columns.position(where, header, "image_column", image_column)
    return {"dialect": dialect, "header": header, "first_line": rows[first][0], "image": image}


def _dialects(where: Path, lines: list[Line]) -> Iterator[str]:
    """Likeliest first. The right one is that in which a column names images."""
    if where.suffix.lower() == ".jsonl":
        yield "jsonl"
        return
    yield from (mark for mark in "\t;,|" if 2 * sum(mark in line for _, line in lines) > len(lines))
    rests = [cells[1].split() for _, cells in parse(where, lines, "path label")]
    yield "path columns" if _are_columns(rests[len(rests) // 4 :]) else "path label"
    yield from ("label path", " ", "\t")


def _are_columns(rows: list[list[str]]) -> bool:
    """Whether what follows the paths is columns, as `3 1 2` is, and not names, as `grade 2` is."""
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
        return False
    cells = list(zip(*rows, strict=True))
    numeric = [all(map(is_number, column)) for column in cells]
    return all(numeric) or (any(numeric) and all(len(set(column)) > 1 for column in cells))


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _naming_images(rows: list[Row], locator: Locator) -> tuple[float, list[int]]:
    """The columns whose cells name the most images, and for what share of the rows they do."""
    probed = [cells for _, cells in rows[:: -max(1, len(rows) // PROBED_ROWS)]]
    shares = []
    for column in range(max(map(len, probed), default=0)):
        cells = {_cell(row, column) for row in probed}
        shares.append(sum(bool(locator.find(cell)) for cell in cells) / len(probed))
    best = max(shares, default=0)
    return best, [at for at, share in enumerate(shares) if share and share >= 0.8 * best]


def _first_data_row(rows: list[Row], image: int, locator: Locator) -> int:
    """Past titles and the header, but not past a row whose image is missing."""
    is_past_header = False
    for at, (_, cells) in enumerate(rows[:FIRST_LINES]):
        name = _cell(cells, image)
        is_past_header |= is_headed(IMAGE, name)
        if not name or is_headed(IMAGE, name):
            continue
        below = [row for _, row in rows[at + 1 :] if row != cells]
        repeats = any(
            cell and any(cell == _cell(row, column) for row in below)
            for column, cell in enumerate(cells)
        )
        may_be_id = is_past_header or re.search(r"\d", name)
        is_like_data = MENTIONS_IMAGE.search(name) or (repeats and may_be_id)
        if locator.find(name) or (is_like_data and not cells[0].startswith("#")):
            return at
    return min(FIRST_LINES, len(rows) - 1)


def _header(above: list[list[str]], width: int) -> list[str]:
    """The last full row above the data. One that heads an image column wins over a row of units."""
    heading = [cells for cells in above if any(is_headed(IMAGE, cell) for cell in cells)]
    for cells in reversed(above + heading):
        named = sum(map(bool, cells))
        # A last column may be empty throughout, and so be left off.
        fits = len(cells) == width or (len(cells) > width and cells in heading)
        if fits and named >= max(min(2, width), width / 2):
            return cells
        if named == 1 and is_headed(IMAGE, cells[0]):
            return (cells + [""] * width)[:width]
    return [""] * width


def _image_column(where: Path, header: list[str], rows: list[Row], candidates: list[int]) -> int:
    def likelihood(column: int) -> tuple[bool, ...]:
        name = header[column]
        return (
            not words.says_masks(name) and not is_headed(LABEL, name),
            bool(IMAGE_NAME.search(_cell(rows[0][1], column))),
            is_headed(IMAGE, name),
            bool(name) or column == 0 == sum(map(bool, header)),
        )

    candidates = [column for column in candidates if column < len(header)] or [0]
    best = max(map(likelihood, candidates))
    tied = [column for column in candidates if likelihood(column) == best]
    if len({tuple(_cell(row, at).rpartition("/")[2] for _, row in rows) for at in tied}) > 1:
        problem = f"{where} has several columns that name images"
        raise Question(problem, columns.answers("image_column", header, tied))
    return max(tied, key=lambda column: len(_cell(rows[0][1], column)))
