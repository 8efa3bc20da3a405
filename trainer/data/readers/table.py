"""A label file: a row for each image."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from trainer.data.index import Entry, Index
from trainer.data.readers.locator import Locator
from trainer.data.readers.spec import Options, SplitSpec, folder_class, name_prefix
from trainer.data.readers.text import NOT_DATA, Line, cleaned, parse, read_lines
from trainer.data.readers.tree import Tree, is_inside
from trainer.system.errors import UserError

# The cells of a one-hot column. Those that say "no value" are no mark either.
MARKS = {"1": True, "true": True} | dict.fromkeys(("0", "false", "", "na", "n/a", "#n/a"), False)
_PARSING = ("dialect", "header", "first_line", "image", "scope", "bases", "search")


class Table(NamedTuple):
    lines: list[int]
    columns: list[list[str]]
    # The image of each row, or "" if it names none.
    paths: list[str]
    folders: list[str]
    # Row -> why it cannot be used.
    errors: dict[int, str]


def read_table(tree: Tree, path: str, options: Options, lines: list[Line] | None = None) -> Table:
    """`lines` are the file's, if the caller has read them."""
    key = repr([path, *(options[name] for name in _PARSING)])
    if key not in tree.parsed:
        tree.parsed[key] = _parse_table(tree, path, options, lines or read_lines(tree, path))
    return tree.parsed[key]


def _parse_table(tree: Tree, path: str, options: Options, lines: list[Line]) -> Table:
    header, image, dialect = options["header"], options["image"], options["dialect"]
    locator = Locator(tree, options["scope"], options["bases"], options["search"])
    where, width = tree.root / path, len(header)
    table = Table([], [], [], [], {})
    all_cells: list[str] = []
    for line, cells in parse(where, lines, dialect):
        is_too_wide = len(cells) > width and any(cells[width:])
        if len(cells) != width:
            cells = (cells + [""] * width)[:width]
        if line < options["first_line"] or cells == header:  # Files that were joined repeat it.
            continue
        found = locator.find(cells[image], cells)
        if not found and NOT_DATA.match(cells[0]):
            continue
        if is_too_wide:
            raise UserError(
                f"{where} line {line} has more than the {width} cells of the other lines",
                "put quotes round a cell that holds the separator",
            )
        if "\n" in "".join(cells) and _holds_rows(cells, dialect, image, locator):
            raise UserError(f"{where} line {line} opens a quote and does not close it")
        if len(found) != 1:
            table.errors[len(table.lines)] = _unmatched(where, line, cells[image], found)
        table.lines.append(line)
        table.paths.append(found[0] if found else "")
        all_cells += cells
    folders = [sys.intern(image.rpartition("/")[0]) for image in table.paths]
    return table._replace(columns=[all_cells[at::width] for at in range(width)], folders=folders)


def _holds_rows(cells: list[str], separator: str, image: int, locator: Locator) -> bool:
    rows = (line.split(separator) for cell in cells for line in cell.split("\n")[1:])
    return any(len(row) > max(1, image) and locator.find(row[image].strip('" ')) for row in rows)


def _unmatched(where: Path, line: int, name: str, found: list[str]) -> str:
    listed = f"{where} line {line} lists {' '.join(name.splitlines()) or 'no image'}"
    if found:
        advice = "list it with its folder, or leave a folder out with data.exclude"
        return f"{listed}, which could be {found[0]} or {found[1]}; {advice}"
    return f"{listed}, which is not in the data set; restore the image or remove the line"


def marked_class(header: list[str], cells: Iterable[str]) -> str | None:
    """The headers of the marked cells, joined by bars. None if a cell is no mark."""
    marks = [MARKS.get(cleaned(cell).lower()) for cell in cells]
    # Roboflow gives images without a class a column of their own.
    names = [name for name, mark in zip(header, marks, strict=True) if mark and name != "Unlabeled"]
    return None if None in marks else "|".join(names)


def chosen_rows(tree: Tree, table: Table, options: Options) -> list[int]:
    rows = list(range(len(table.paths)))
    if "where" in options:
        column, values = options["where"]
        rows = [row for row in rows if table.columns[column][row] in values]
    if "within" in options:
        is_within = cache(lambda folder: any(is_inside(folder, at) for at in options["within"]))
        # A row whose image is missing stays, to be reported.
        rows = [row for row in rows if not table.paths[row] or is_within(table.folders[row])]
    if "only" in options:
        picked = set(read_table(tree, *options["only"]).paths)
        rows = [row for row in rows if table.paths[row] in picked]
    return rows


def labels(table: Table, options: Options) -> list[str | None]:
    """Each row's label: from one column, from one-hot columns, or from the image's path."""
    columns = options["label"]
    if columns == "prefix":
        return list(map(name_prefix, table.paths))
    if not columns:
        return list(map(cache(lambda at: folder_class(at, options["levels"])), table.folders))
    if len(columns) == 1:
        return list(map(cache(cleaned), table.columns[columns[0]]))
    header = [options["header"][at] for at in columns]
    rows = zip(*(table.columns[at] for at in columns), strict=True)
    return list(map(cache(lambda cells: marked_class(header, cells)), rows))


def read(tree: Tree, spec: SplitSpec) -> Index:
    path, options = spec.paths[0], spec.options
    table = read_table(tree, path, options)
    rows = chosen_rows(tree, table, options)
    errors = [table.errors[row] for row in rows if row in table.errors]
    if "only" in options:
        errors += read_table(tree, *options["only"]).errors.values()
    if errors:
        raise UserError(errors[0])
    paths = [table.paths[row] for row in rows]
    classes = _one_label_each(tree.root / path, table, rows, options)
    subjects = table.columns[options["group"]] if "group" in options else [""] * len(table.paths)
    blank = repeat(""), repeat(0), repeat(0)
    entries = map(Entry, paths, classes, *blank, map(subjects.__getitem__, rows))
    index = tree.index(f"label file {path}", entries)
    placed = set(zip(map(table.folders.__getitem__, rows), classes, strict=True))
    kept = [(folder, label) for folder, label in placed if not tree.is_excluded(folder)]
    return replace(index, numbering=_numbering(kept, options))


def _one_label_each(where: Path, table: Table, rows: list[int], options: Options) -> list[str]:
    """With the option `combine`, the labels that several rows give one image are one class."""
    cells = labels(table, options)
    first: dict[str, str] = {}
    several: dict[str, set[str]] = {}
    for row in rows:
        path, label = table.paths[row], cells[row]
        if label is None:
            raise UserError(f"{where} line {table.lines[row]} has a mark other than 0 or 1")
        before = first.setdefault(path, label) if label else label
        if before != label and before.lower() != label.lower():
            if not options.get("combine"):
                raise UserError(
                    f"{where} line {table.lines[row]} gives {path} a second label, and multi-label "
                    "data cannot be trained on",
                    "keep one, or pass data.labels=exact to make each combination a class",
                )
            several.setdefault(path, {before}).add(label)
    combined = {path: "|".join(sorted(own)) for path, own in several.items()}
    return [combined.get(table.paths[row], cells[row] or "") for row in rows]


def _numbering(placed: list[tuple[str, str]], options: Options) -> dict[str, str]:
    """From pairs of a folder and a label. When each integer label has its own, that names it."""
    # Under initial letters, a class may take up several levels.
    levels = options["levels"] if options["levels"] and not options["levels"][1] else [-1, None]
    names = defaultdict(set)
    for folder, label in placed:
        if label.isdecimal():
            names[label].add("" if folder in options["bases"] else folder_class(folder, levels))
    own = {label: min(found) for label, found in names.items() if len(found) == 1}
    return own if len(set(own.values()) - {""}) == len(names) > 1 else {}
