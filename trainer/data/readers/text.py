"""The text of a label file -> rows of cells."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from trainer.data.readers.tree import EXTENSION, Tree
from trainer.system.errors import UserError

Line = tuple[int, str]
Row = tuple[int, list[str]]

# A comment, or the sum that a spreadsheet has in its last row.
NOT_DATA = re.compile(r"#|```|(grand )?total$", re.IGNORECASE)
_PATH_FIRST = re.compile(
    rf"""["']?(.+?{EXTENSION})["']?(?:[\s,;]+(.*))?|"?([^\s"]+)"?\s*(.*)""", re.IGNORECASE
)
_DECIMAL = re.compile(r"-?\d{1,15}([.,]0+|(\.\d+)?e[+-]\d\d)", re.IGNORECASE)
_BOXES = re.compile(r"^(\D.*?)(\s+-?\d+){4}.*")


def cleaned(label: str) -> str:
    """Without the decimals that a spreadsheet gives an integer, or the boxes of a detection set."""
    label = _BOXES.sub(r"\1", label).rstrip("\0").strip()
    if _DECIMAL.fullmatch(label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return normalize("NFKC", label) if label.isdecimal() else label


def read_lines(tree: Tree, path: str) -> list[Line]:
    """The lines that say anything, with their numbers."""
    try:
        text = io.TextIOWrapper(tree.open(path), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise UserError(f"{tree.root / path} is not UTF-8 text", "save it as UTF-8") from None
    lines = enumerate(text.split("\n"), 1)
    return [(number, line) for number, line in lines if line.strip(' \t,;|"')]


def parse(where: Path, lines: list[Line], dialect: str) -> Iterator[Row]:
    """`dialect` is a separator, "jsonl", "path label", "path columns" or "label path"."""
    if dialect == "jsonl":
        return _json_lines(where, lines)
    if dialect == "label path":
        return ((at, [cell.strip('" ') for cell in line.split(maxsplit=1)]) for at, line in lines)
    if dialect == "path columns":
        rows = _path_then_label(lines)
        return ((at, [path, *rest.replace('"', "").split()]) for at, (path, rest) in rows)
    if dialect == "path label":
        return _path_then_label(lines)
    return (
        (at, [cell.strip() for cell in cells]) for at, cells in separated(where, lines, dialect)
    )


def json_cell(value: object) -> str:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    return "" if value is None else str(value).strip()


def separated(
    where: Path, lines: list[Line], separator: str, strict: bool = False
) -> Iterator[Row]:
    """A row has the number of its first line. `strict` keeps spaces, and refuses stray quotes."""
    texts = (line + "\n" for _, line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=not strict, strict=strict)
    start = 0
    try:
        for cells in reader:
            yield lines[start][0], cells
            start = reader.line_num
    except csv.Error as error:
        problem = f"{where} line {lines[start][0]} is not CSV ({error})"
        raise UserError(problem, "look for a quote that is not closed") from None


def _json_lines(where: Path, lines: list[Line]) -> Iterator[Row]:
    objects = {}
    for number, line in lines:
        try:
            objects[number] = dict(json.loads(line).items())
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{where} line {number} is not a JSON object") from None
    header = list({key: None for values in objects.values() for key in values})
    yield 0, header
    for number, values in objects.items():
        yield number, [json_cell(values.get(key)) for key in header]


def _path_then_label(lines: list[Line]) -> Iterator[Row]:
    """Both may hold spaces, so the path ends at its extension if it has one."""
    for number, line in lines:
        if match := _PATH_FIRST.fullmatch(line.strip()):
            label = (match[2] or match[4] or "").rstrip(",; \t")
            if label.count('"') == 2 and label[0] == label[-1] == '"':
                label = label[1:-1]
            yield number, [match[1] or match[3], label]
        else:
            yield number, [line.strip(), ""]
