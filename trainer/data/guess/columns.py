"""What the columns of a label file or of shards hold. Each is judged by all of its rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property

from trainer.config.data import DataConfig
from trainer.data.classes import class_key
from trainer.data.guess import words
from trainer.data.guess.labels import is_missing, is_number
from trainer.data.guess.question import Answer, Question
from trainer.data.readers.table import MARKS, marked_class
from trainer.data.readers.text import cleaned
from trainer.data.wording import some
from trainer.system.errors import UserError

# Headers, in lower case and without punctuation.
LABEL = re.compile(
    r"(output)?(labels?|class(es)?|cls|category|target|y|diagnosis|dx|breed|species)"
    r"(name|id|idx|index|label|number|txt)?|groundtruth|truelabel"
)
IMAGE = re.compile(r"(?=.)(image|img|file|photo|picture)?(s|id|name|path|file|filename|filepath)?")
_SPLIT = re.compile(r"(data)?(split|set|subset)|partition|phase|usage|stage|mode|fold")
_NOT_LABEL = re.compile(
    r"width|height|(roi|bbox)?[xy](min|max|\d)|text|txt|caption|url|unnamed\d|index(level\d)?"
)
_SUBJECT = re.compile(
    r"(patient|subject|person|participant|individual|lesion|study|case|slide|specimen|video|clip"
    r"|sequence|seq|session|scene)(id|uid|name|no|number)?|(group|animal|plant|user)id"
)
# Columns of true and false, with the split that true stands for.
_FLAGS = {"isvalid": "val", "isval": "val", "istest": "test"}
_FLAGS |= {"istrain": "train", "istraining": "train"}
# A column with fewer values cannot give a held-out share of about a tenth.
FEWEST_SUBJECTS = 10


def is_headed(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(_squeezed(name)))


def is_split_header(name: str) -> bool:
    return is_headed(_SPLIT, name) or _squeezed(name) in _FLAGS


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def position(where: object, header: Sequence[str], key: str, wanted: str) -> int:
    """The column that a setting means, by its name or by its number from 1."""
    for names, spelling in ((header, wanted), ([name.lower() for name in header], wanted.lower())):
        if spelling in names:
            return names.index(spelling)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(header):
        return int(wanted) - 1
    listed = f"{some(header, 12)}, or " if all(header) else ""
    raise UserError(
        f"{where} has no column {wanted}",
        f"set data.{key} to {listed}a number from 1 to {len(header)}",
    )


def answers(key: str, header: Sequence[str], columns: Sequence[int]) -> list[Answer]:
    """A number needs no quoting, whatever the header holds."""
    simple = [re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII) for name in header]
    return [{key: header[at] if simple[at] else str(at + 1)} for at in columns]


def same_groups(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns sort the rows into the same classes, under whatever names."""
    cells = [tuple(map(cleaned, pair)) for pair in set(zip(first, second, strict=True))]
    pairs = {tuple(map(class_key, pair)) for pair in cells if not any(map(is_missing, pair))}
    return 0 < len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


class Columns:
    """`header` has "" for a column without a name. `cells` is asked only for what is needed."""

    def __init__(
        self,
        where: object,
        header: list[str],
        cells: Callable[[int], Sequence[str]],
        images: Collection[int],
    ) -> None:
        self.where = where
        self.header = header
        self.cells = cache(cells)
        self.values = cache(lambda at: set(map(cleaned, set(self.cells(at)))) - {""})
        self.free = [at for at in range(len(header)) if at not in images]

    @cached_property
    def split(self) -> int | None:
        return next(filter(self._is_split, self.free), None)

    @cached_property
    def others(self) -> list[int]:
        return [at for at in self.free if at != self.split and self.values(at)]

    def _is_split(self, column: int) -> bool:
        name, values = self.header[column], self.values(column)
        if _squeezed(name) in _FLAGS:
            return bool(values) and all(value.lower() in MARKS for value in values)
        if is_headed(LABEL, name) or len(values) > 10:
            return False
        named = words.by_split(values)
        if is_headed(_SPLIT, name):
            return bool(named)
        counts = Counter(self.cells(column))
        in_splits = sum(count for cell, count in counts.items() if words.split_of(cell))
        return len(named) > 1 and in_splits > 0.8 * counts.total()

    def splits(self) -> dict[str, list[str]]:
        """Split -> the cells of the split column that stand for it."""
        if self.split is None:
            return {}
        cells = sorted(set(self.cells(self.split)))
        found = words.by_split(cells)
        if marked := _FLAGS.get(_squeezed(self.header[self.split])):
            for cell in cells:
                other = "test" if marked == "train" else "train"
                found.setdefault(marked if MARKS[cleaned(cell).lower()] else other, []).append(cell)
        for cell in set(cells).difference(*found.values()):
            raise UserError(
                f"{self.where} has {cell!r} in column {self.header[self.split] or self.split + 1}, "
                "which is no split",
                "write train, val or test there, or remove those rows",
            )
        return found

    def label(
        self, data: DataConfig, declared: Sequence[int] = (), folders: Sequence[str] = ()
    ) -> list[int]:
        """One column, several one-hot ones, or none. `folders` are the classes by the paths."""
        if data.label_column is not None:
            column = position(self.where, self.header, "label_column", data.label_column)
            if column not in self.free:
                raise UserError(
                    f"column {data.label_column} of {self.where} holds images or other data",
                    "data.label_column counts from 1",
                )
            return [column]
        for at in self.free:
            if self.header[at].lower() in ("label", "cls"):
                return [at]
        if not declared and self.one_hot:
            self._check_one_mark(data)
            return self.one_hot
        candidates = list(declared) or self.headed(LABEL) or self._plausible(data, bool(folders))
        if folders:
            candidates = [at for at in self.agreeing(folders) if at in candidates] or candidates
        if all(same_groups(self.cells(at), self.cells(candidates[0])) for at in candidates[1:]):
            return sorted(candidates, key=self._is_numeric)[:1]
        raise Question(
            f"{self.where} has several columns that could be the label",
            answers("label_column", self.header, candidates),
        )

    def headed(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at in self.others if is_headed(pattern, self.header[at])]

    def agreeing(self, classes: Sequence[str]) -> list[int]:
        return [at for at in self.others if same_groups(self.cells(at), classes)]

    def _is_numeric(self, column: int) -> bool:
        return all(is_number(value) or is_missing(value) for value in self.values(column))

    @cached_property
    def one_hot(self) -> list[int]:
        """Columns of 0 and 1, whose headers are classes, if they mark most rows or one twice."""
        flags = [at for at in self.others if self.header[at] and self._holds_marks(at)]
        if len(flags) < 2 or not set(self.headed(LABEL)) <= set(flags):
            return []
        rows = self._marked_rows(flags)
        mark_most = 2 * sum(map(bool, rows)) > len(rows)
        return flags if mark_most or any("|" in marked for marked in rows) else []

    def _holds_marks(self, column: int) -> bool:
        """A stray cell is reported when its row is read, and must not hide the whole class."""
        counts = Counter(self.cells(column))
        strays = sum(count for cell, count in counts.items() if cleaned(cell).lower() not in MARKS)
        return strays <= counts.total() // 20 or strays == 1 < counts.total() - 2

    def _marked_rows(self, flags: list[int]) -> list[str]:
        """For each row, the numbers of the columns that it marks."""
        numbers = list(map(str, flags))
        marked = cache(lambda cells: marked_class(numbers, cells) or "")
        return list(map(marked, zip(*map(self.cells, flags), strict=True)))

    def _check_one_mark(self, data: DataConfig) -> None:
        for row, marked in enumerate(self._marked_rows(self.one_hot)):
            if "|" in marked and data.labels != "exact":
                names = " and ".join(self.header[int(at)] for at in marked.split("|"))
                raise Question(
                    f"{self.where} looks like multi-label, and an image can have only one class "
                    f"here: row {row + 1:,} ({self.cells(0)[row]}) marks {names}",
                    [{"labels": "exact"}, *answers("label_column", self.header, self.others)],
                )

    def _plausible(self, data: DataConfig, has_folders: bool) -> list[int]:
        """Not row numbers, sizes, boxes, captions, subjects, or the same value throughout."""
        others = [at for at in self.others if at not in self.headed(_NOT_LABEL)]
        subjects = [
            at for at in others if at in self.headed(_SUBJECT) or self.header[at] == data.group
        ]
        if has_folders:
            others = [at for at in others if at not in subjects]
        if len(self.header) == 2 or (len(others) == 1 and not any(self.header)):
            return others
        if not any(self.header) and len(others) > 4 and all(map(self._is_numeric, others[-4:])):
            others = others[:-4]
        repeating = [at for at in others if 1 < len(self.values(at)) < len(self.cells(at))]
        # Measurements come last, so that they are refused by name.
        measured = [at for at in others if self._is_numeric(at) and "." in "".join(self.values(at))]
        return [at for at in repeating if at not in subjects] or repeating or measured

    def group(
        self, data: DataConfig, labels: Callable[[], Sequence[str]], notes: list[str]
    ) -> int | None:
        """The column whose equal cells must stay on one side of a split."""
        if data.group not in ("auto", "none", "folder"):
            return position(self.where, self.header, "group", data.group)
        named = [at for at in self.free if is_headed(_SUBJECT, self.header[at])]
        # A patient holds studies and lesions, so the column with the fewest values goes first.
        for at in sorted(named, key=lambda at: len(self.values(at))):
            count = len(self.values(at))
            is_label = same_groups(self.cells(at), labels())
            if data.group == "none" or is_label or count in (0, 1, len(self.cells(at))):
                continue
            if count >= FEWEST_SUBJECTS:
                return at
            [answer] = answers("group", self.header, [at])
            notes.append(
                f"column {self.header[at]} has only {count} values, so it groups nothing; "
                f"data.group={answer['group']} keeps each on one side of the split"
            )
        return None
