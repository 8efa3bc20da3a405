"""The text of a label file -> rows of cells, in each dialect that it may be written in."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial

from trainer.data.layouts.tree import EXTENSION, Tree
from trainer.system.errors import UserError

SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")
# A longer file is judged by its first lines and by evenly spaced ones.
JUDGED_WHOLE = 3000
SAMPLED = 200
FIRST_LINES = 20

Line = tuple[int, str]
Row = tuple[int, list[str]]
Dialect = Callable[[list[Line]], Iterator[Row]]

_PATH_FIRST = re.compile(
    rf"""["']?(.+?{EXTENSION})["']?(?:[\s,;]+(.*))?|"?([^\s"]+)"?\s*(.*)""", re.IGNORECASE
)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def read_lines(tree: Tree, path: str) -> list[Line]:
    """The lines that say anything, with their numbers."""
    try:
        text = io.TextIOWrapper(tree.open(path), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise UserError(f"{tree.root / path} is not UTF-8 text; save it as UTF-8") from None
    lines = enumerate(text.split("\n"), 1)
    return [(number, line) for number, line in lines if line.strip(' \t,;|"')]


class Table:
    def __init__(self, tree: Tree, path: str) -> None:
        self.path = tree.root / path
        self.lines = read_lines(tree, path)
        self.sample = self.lines
        if len(self.lines) > JUDGED_WHOLE:
            step = len(self.lines) // SAMPLED
            self.sample = self.lines[:FIRST_LINES] + self.lines[FIRST_LINES::step]

    def dialects(self) -> Iterator[Dialect]:
        """Likeliest first. The right one is that in which a column names images."""
        if self.path.suffix.lower() == ".jsonl":
            yield self._json_lines
            return
        body = [line for _, line in self.sample[-SAMPLED:]]
        for delimiter in "\t;,|":
            if 2 * sum(delimiter in line for line in body) > len(body):
                yield partial(self._delimited, delimiter=delimiter)
        rests = [cells[1] for _, cells in _path_then_label(self.sample)]
        if not _are_columns(rests[len(rests) // 4 :]):
            yield _path_then_label
        else:
            yield _path_then_columns
        yield _label_then_path
        yield partial(self._delimited, delimiter=" ")
        yield partial(self._delimited, delimiter="\t")

    def _delimited(self, lines: list[Line], delimiter: str) -> Iterator[Row]:
        reader = csv.reader(
            (line + "\n" for _, line in lines), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for cells in reader:
                yield lines[reader.line_num - 1][0], [cell.strip() for cell in cells]
        except csv.Error as error:
            number = lines[reader.line_num - 1][0]
            raise UserError(f"{self.path} line {number} is not CSV: {error}") from None

    def _json_lines(self, lines: list[Line]) -> Iterator[Row]:
        header = list({key: None for line in self.sample for key in self._json_object(*line)})
        yield 0, header
        for number, line in lines:
            values = self._json_object(number, line)
            yield number, [_json_cell(values.get(key)) for key in header]

    def _json_object(self, number: int, line: str) -> dict[str, object]:
        try:
            return dict(json.loads(line).items())
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{self.path} line {number} is not a JSON object") from None


def _json_cell(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else str(value).strip()


def _are_columns(rests: list[str]) -> bool:
    """Whether what follows the paths is columns, as `3 1 2` is, and not names, as `grade 2` is."""
    rows = [rest.split() for rest in rests]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
        return False
    columns = list(zip(*rows, strict=True))
    numeric = [all(map(is_number, column)) for column in columns]
    return all(numeric) or (any(numeric) and all(len(set(column)) > 1 for column in columns))


def _path_then_label(lines: list[Line]) -> Iterator[Row]:
    """Both may hold spaces, so the path ends at its extension if it has one."""
    for number, line in lines:
        if match := _PATH_FIRST.fullmatch(line.strip()):
            label = (match[2] or match[4] or "").rstrip(",; \t")
            if label.count('"') == 2 and label[0] == label[-1] == '"':
                label = label[1:-1]
            yield number, [match[1] or match[3], label]


def _path_then_columns(lines: list[Line]) -> Iterator[Row]:
    for number, (path, rest) in _path_then_label(lines):
        yield number, [path, *(cell.strip('"') for cell in rest.split())]


def _label_then_path(lines: list[Line]) -> Iterator[Row]:
    for number, line in lines:
        yield number, [cell.strip('" ') for cell in line.split(maxsplit=1)]
