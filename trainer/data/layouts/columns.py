"""Which column of a table holds the labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trainer.data.layouts import prefixes, words
from trainer.data.layouts.labels import class_key, cleaned, is_missing
from trainer.data.layouts.source import Ambiguous, option, some
from trainer.data.layouts.table import is_number
from trainer.system.errors import UserError

_LABEL = re.compile(
    r"(labels?|class(es)?|cls|category|target|y|diagnosis|dx|breed|species)"
    r"(name|id|idx|index|label|number)?|groundtruth|truelabel"
)
_IMAGE = re.compile(r"(image|img|file|photo|picture)?(s|id|name|path|file|filename|filepath)?")
_SPLIT = re.compile(r"(data)?(split|set|subset)|partition|phase|usage|stage|mode|fold")
_NOT_LABEL = re.compile(
    r"width|height|(roi|bbox)?[xy](min|max|\d)|text|caption|url|unnamed\d|index"
)
# Columns of true and false, with the split that true stands for.
_FLAG_COLUMNS = {
    "isvalid": "val",
    "isval": "val",
    "istest": "test",
    "istrain": "train",
    "istraining": "train",
}
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


def _flag(cell: str) -> bool | None:
    """None if the cell is no mark."""
    return False if is_missing(cell) else _FLAGS.get(cleaned(cell).lower())


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_label_name(name: str) -> bool:
    return bool(_LABEL.fullmatch(_squeezed(name)))


def is_no_label_name(name: str) -> bool:
    return bool(_NOT_LABEL.fullmatch(_squeezed(name)))


def is_image_name(name: str) -> bool:
    return bool(_squeezed(name) and _IMAGE.fullmatch(_squeezed(name)))


def position(wanted: str, header: Sequence[str]) -> int | None:
    """The column that a setting means, by its name or by its number from 1."""
    for names in (list(header), [name.lower() for name in header]):
        for spelling in (wanted, wanted.lower()):
            if spelling in names:
                return names.index(spelling)
    return int(wanted) - 1 if wanted.isdecimal() and 1 <= int(wanted) <= len(header) else None


def no_such_column(where: object, key: str, wanted: str, header: Sequence[str]) -> UserError:
    names = f"{some(header, 12)}, or " if all(header) else ""
    return UserError(
        f"{where} has no column {wanted}; set data.{key} to {names}a number from 1 to {len(header)}"
    )


def column_option(key: str, header: Sequence[str], column: int) -> str:
    """A number needs no quoting, whatever the header holds."""
    is_simple = re.fullmatch(r"[A-Za-z_][\w.-]*", header[column], re.ASCII)
    return option(key, header[column] if is_simple else column + 1)


def same_groups(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns sort the rows into the same classes, under whatever names."""
    pairs = {
        (class_key(a), class_key(b))
        for a, b in zip(first, second, strict=True)
        if not is_missing(a) and not is_missing(b)
    }
    return 0 < len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


@dataclass(frozen=True)
class Label:
    """One column, or several one-hot columns whose headers are the classes."""

    columns: tuple[int, ...]
    # The file names begin with the names of the column's numbers.
    named_by_files: bool = False


class Columns:
    """A sample of a table. `header` has "" for a column without a name."""

    def __init__(self, where: object, header: list[str], rows: list[list[str]], image: int) -> None:
        self.where = where
        self.header = header
        self.values = [[cleaned(row[at]) for row in rows] for at in range(len(header))]
        others = [at for at in range(len(header)) if at != image and any(self.values[at])]
        self.split = next((at for at in others if self._is_split(at)), None)
        self.others = [at for at in others if at != self.split]

    def _is_split(self, column: int) -> bool:
        values = sorted(set(self.values[column]) - {""})
        name = _squeezed(self.header[column])
        if name in _FLAG_COLUMNS:
            return None not in map(_flag, values)
        if _SPLIT.fullmatch(name):
            return any(map(words.split_of, values))
        return not is_label_name(name) and words.are_splits(values)

    def split_named(self, value: str) -> str | None:
        """The split that a value of the split column stands for."""
        assert self.split is not None
        flagged = _FLAG_COLUMNS.get(_squeezed(self.header[self.split]))
        if not flagged:
            groups = words.by_split({value, *self.values[self.split]})
            return next((split for split, names in groups.items() if value in names), None)
        if _flag(value):
            return flagged
        return "test" if flagged == "train" else "train"

    def agreeing(self, classes: Sequence[str]) -> list[int]:
        return [at for at in self.others if same_groups(self.values[at], classes)]

    def label(self, folders: Sequence[str] | None, paths: Sequence[str]) -> Label | None:
        """None if no column holds labels. `folders` are the classes that the paths suggest."""
        headed = [at for at in self.others if self.header[at].lower() == "label"]
        if headed:
            return Label((headed[0],))
        if one_hot := self._one_hot():
            return one_hot
        named = [at for at in self.others if is_label_name(self.header[at])]
        candidates = named or self._plausible()
        if not candidates:
            return None
        by_folders = [at for at in self.agreeing(folders) if at in candidates] if folders else []
        candidates = by_folders or candidates
        if all(same_groups(self.values[at], self.values[candidates[0]]) for at in candidates[1:]):
            return Label((min(candidates, key=self._is_numeric),))
        by_files = self.agreeing([prefixes.prefix(path) for path in paths])
        if by_files and not any(self.header):
            return Label((by_files[0],), named_by_files=True)
        options = {
            column_option("label_column", self.header, at): some(sorted(set(self.values[at])))
            for at in candidates
        }
        raise Ambiguous(f"{self.where} has several columns that could be the label", options)

    def declares_label(self) -> bool:
        return any(is_label_name(self.header[at]) for at in self.others) or bool(self._one_hot())

    def _is_numeric(self, column: int) -> bool:
        return all(is_number(value) or is_missing(value) for value in self.values[column])

    def _one_hot(self) -> Label | None:
        flags = [at for at in self.others if self.header[at] and self._holds_marks(at)]
        rest = [self.header[at] for at in self.others if at not in flags]
        if len(flags) < 2 or any(map(is_label_name, rest)):
            return None
        rows = zip(*(self.values[at] for at in flags), strict=True)
        marks = [sum(bool(_flag(value)) for value in row) for row in rows]
        is_one_hot = max(marks) == 1 and 2 * sum(marks) > len(marks)
        return Label(tuple(flags)) if is_one_hot else None

    def _holds_marks(self, column: int) -> bool:
        """A stray cell is reported when its row is read, and must not hide the whole class."""
        values = self.values[column]
        strays = sum(_flag(value) is None for value in values)
        return strays <= len(values) // 20 or (strays == 1 and len(values) > 3)

    def _plausible(self) -> list[int]:
        """Not row numbers, sizes, boxes, captions, or the same value throughout."""
        others = self.others
        if not any(self.header):
            if len(others) == 1:
                return others
            if len(others) > 4 and all(map(self._is_numeric, others[-4:])):
                others = others[:-4]
        others = [at for at in others if not is_no_label_name(self.header[at])]
        if len(self.header) == 2:
            return others
        rows = len(self.values[0])
        return [at for at in others if 1 < len(set(self.values[at])) < rows]

    def one_hot_class(self, label: Label, cells: list[str]) -> str | None:
        """None if the row marks several classes, or holds something other than marks."""
        flags = [_flag(cells[at]) for at in label.columns]
        if None in flags or flags.count(True) > 1:
            return None
        name = self.header[label.columns[flags.index(True)]] if any(flags) else ""
        # Roboflow gives images without a class a column of their own.
        return "" if name == "Unlabeled" else name
