"""Finding the label files near a folder, and describing the splits that one gives."""

import os
import re
from functools import cached_property
from itertools import compress
from typing import Any

from trainer.data.guess import folders, words
from trainer.data.guess.columns import LABEL, Columns, is_headed, is_split_header, same_groups
from trainer.data.guess.context import Context
from trainer.data.guess.labels import is_missing
from trainer.data.guess.numbering import NAMES_FILES
from trainer.data.guess.question import Question
from trainer.data.guess.shape import find_shape
from trainer.data.readers import table
from trainer.data.readers.locator import Locator
from trainer.data.readers.spec import Options, SplitSpec, name_prefix
from trainer.data.readers.text import read_lines
from trainer.data.readers.tree import is_inside, join
from trainer.system.errors import UserError

SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")
# A folder with more text files than this has one for each image.
MOST_TABLES = 60
# Among more images than this, only a file that calls itself a label file is looked into deeply.
SEARCHED_IMAGES = 20_000
# A larger file is read only if its name or a setting says that it holds labels.
GUESSED_BYTES = 200 << 20
_NO_TABLE = re.compile(
    r"readme|licen[cs]e|copyright|citation|credits|attribution|requirements|changelog|submission"
    r"|^loc_|^ilsvrc20\d\d_.*ground_truth|^(words|wnids|val_annotations)\.txt|^"
    + "|^".join(NAMES_FILES),
    re.IGNORECASE,
)
_OUTPUT = re.compile(r"pred(ict|s?\b)|result|output", re.IGNORECASE)
TABLE_FOLDER = re.compile(r"meta|annot|label|split|list|imagesets|csv|truth", re.IGNORECASE)


def table_files(context: Context, folder: str) -> list[str]:
    paths = context.files(folder, *SUFFIXES)
    if len(paths) > MOST_TABLES:
        paths = [path for path in paths if words.split_of(path) or words.says_labels(path)]
    paths = [path for path in paths if not _NO_TABLE.search(os.path.basename(path))]
    return paths if len(paths) <= MOST_TABLES else []


def nearby(context: Context, scope: str) -> list[str]:
    """The text files in `scope`, in folders such as meta/, and in its split folders."""
    paths = table_files(context, scope)
    for folder in context.subfolders(scope):
        name = words.stem(folder)
        # data/ may hold just the lists, or a whole set, which is then read from inside.
        holds_lists = name.lower() == "data" and not context.tree.count(folder, 1)
        if words.split_of(folder) or TABLE_FOLDER.search(name) or holds_lists:
            paths += table_files(context, folder)
            inner = context.subfolders(folder)
            if len(inner) == 1 and words.split_of(inner[0]):
                paths += table_files(context, inner[0])
    return paths


def is_named_for_labels(path: str) -> bool:
    return (words.says_labels(path) or words.names_split(path)) and not is_output(path)


def is_output(path: str) -> bool:
    return bool(_OUTPUT.search(words.stem(path)))


def open_listing(context: Context, scope: str, path: str, split: str | None) -> "Listing | None":
    """None if the file names no images under `scope`."""
    tree, data = context.tree, context.data
    is_named = bool(split or data.label_column) or is_named_for_labels(path)
    if not is_named and tree.size(path) > GUESSED_BYTES:
        raise UserError("it is too large to read unasked", "give it as data.train to use it")
    lines = read_lines(tree, path)
    places = _places(context, scope, path, [split])
    first_cells = re.split(r'[,;\t"]', lines[0][1]) if lines else []
    is_named |= any(is_headed(LABEL, cell) for cell in first_cells)
    # Following paths is quick, while a search lists every image.
    locators = [Locator(tree, scope, places["bases"], [])]
    if is_named or tree.count(scope, SEARCHED_IMAGES) < SEARCHED_IMAGES:
        locators.append(Locator(tree, **places))
    shape = find_shape(tree.root / path, lines, locators, data.image_column)
    if shape is None:
        return None
    try:
        table.read_table(tree, path, shape | places, lines)
    except UserError as error:
        # Without the file, its labels or its validation rows would be lost.
        if is_named or any(map(is_split_header, shape["header"])):
            raise Question(str(error), [context.excluding([path])], repair="mend it") from None
        raise
    listing = Listing(context, path, split, shape | places)
    return listing if listing.folders else None


def _places(context: Context, scope: str, path: str, splits: list[str | None]) -> Options:
    """Where a table's images are looked for. Each split may number its files alike."""
    beside = scope if os.path.isabs(path) else os.path.dirname(path)
    inside = context.tree.subfolders(scope)
    own = []
    for split in filter(None, splits):
        own += _split_folders(context, scope, path, split)
    if not own:  # As `Labels of Batch 1.csv` is named after `Batch 1/`.
        own = [folder for folder in inside if _phrase(folder) in _phrase(path)]
        own = [folder for folder in own if words.subject(folder) and context.tree.count(folder, 1)]
    images = [context.tree.find(folder, "images") for folder in (*own, scope)]
    bases = list(dict.fromkeys([*own, beside, scope, *filter(None, images)]))
    if len(splits) > 1 or not own:
        own = [*own, *_split_folders(context, scope, path, "train"), scope]
    return {"scope": scope, "bases": bases, "search": own}


def _phrase(name: str) -> str:
    return f" {' '.join(words.words(name))} "


def _split_folders(context: Context, scope: str, path: str, split: str) -> list[str]:
    inside = context.tree.subfolders(scope)
    if not any(map(words.split_of, inside)) and len(inside) < 10:
        inside = [inner for folder in inside for inner in context.tree.subfolders(folder)]
    own = words.by_split(inside).get(split, [])
    own = [folder for folder in own if context.tree.count(folder, 1)]
    holding = [folder for folder in own if is_inside(path, folder)]
    alike = [folder for folder in own if words.qualifiers(folder) in ([], words.qualifiers(path))]
    return holding or alike or own


class Listing:
    """A label file that names images. `split` is the one that its name or place says."""

    def __init__(self, context: Context, path: str, split: str | None, options: Options) -> None:
        self.context = context
        self.path = path
        self.split = split
        self.table = table.read_table(context.tree, path, options)
        self.folders = set(compress(self.table.folders, self.table.paths))
        self.options: Options = options | {"levels": folders.class_levels(self.folders)}
        where, cells = context.tree.root / path, self.table.columns.__getitem__
        self.columns = Columns(where, options["header"], cells, [options["image"]])

    @cached_property
    def folder_classes(self) -> list[str]:
        """For each row, the class that its folder suggests. Empty if they suggest none."""
        return self._labels([]) if self.options["levels"] else []

    def _labels(self, label: Any) -> list[str]:
        return [cell or "" for cell in table.labels(self.table, self.options | {"label": label})]

    @cached_property
    def label(self) -> Any:
        """The option `label`: its columns, or "prefix". Empty if it has none."""
        columns, header, lead = self.columns, self.columns.header, self.context.lead.table
        theirs = lead.options if lead else {}
        if not any(header) and header == theirs.get("header") and columns.others:
            return theirs["label"] if self.options["image"] == theirs["image"] else []
        if len(theirs.get("label", ())) == 1 and (name := theirs["header"][theirs["label"][0]]):
            if name in header:
                return [header.index(name)]
            # It holds the same facts as the training split's file, but for the label.
            if all(header) and set(header) < set(theirs["header"]):
                return []
        if not columns.others:
            return []
        if len(columns.others) > 1 and not any(header) and not self.context.data.label_column:
            prefixes = list(map(name_prefix, self.table.paths))
            by_folders = self.folder_classes and columns.agreeing(self.folder_classes)
            if columns.agreeing(prefixes) and not by_folders:
                return "prefix"  # As in Oxford Pets, a column numbers the files' names.
        return columns.label(self.context.data, folders=self.folder_classes)

    @cached_property
    def labels(self) -> list[str]:
        return self._labels(self.label) if self.label else []

    def has_labels(self) -> bool:
        return not all(map(is_missing, self.labels))

    def declares_labels(self) -> bool:
        return bool(self.columns.headed(LABEL) or self.columns.one_hot)

    def claims_labels(self) -> bool:
        """Whether a setting, its name or its header says that it holds the labels."""
        is_headed_so = bool(self.columns.headed(LABEL)) and not is_output(self.path)
        return (
            bool(self.context.data.label_column) or is_named_for_labels(self.path) or is_headed_so
        )

    def contradicts_folders(self) -> bool:
        if not self.columns.headed(LABEL) and self.columns.agreeing(self.folder_classes):
            return False
        # Sizes, checksums and the names of numbered classes hardly repeat.
        are_labels = self.declares_labels() or len(set(self.labels)) <= 0.8 * len(self.labels)
        return (
            self.has_labels() and are_labels and not same_groups(self.labels, self.folder_classes)
        )

    def subjects(self) -> Options | None:
        """The option with which class folders take their images' subjects from this file."""
        data, notes = self.context.data, self.context.notes
        group = (
            self.columns.group(data, lambda: self._labels([]), notes)
            if self.folder_classes
            else None
        )
        return None if group is None else {"subjects": [self.path, self.options, group]}

    def spec(self, **options: Any) -> SplitSpec:
        context, label = self.context, self.label if self.has_labels() else []
        options = self.options | {"label": label} | options
        if context.data.labels == "exact":
            options["combine"] = True
        chosen = [] if label == "prefix" else label
        if len(chosen) == 1 and len(self.columns.others) > 1 and not context.lead.table:
            name = self.columns.header[chosen[0]] or chosen[0] + 1
            context.notes.append(f"the labels are column {name}; data.label_column picks another")
        lead = context.lead.table.options if context.lead.table else None
        if lead is None or lead["header"] == options["header"]:
            group = self.columns.group(context.data, lambda: self._labels(label), context.notes)
            options |= {} if group is None else {"group": group}
        places = options.get("within") or sorted(self.folders)
        if len(places) > 10:
            places = [os.path.commonpath(places)]
        return context.spec("table", [self.path, *places], **options)

    def splits(self) -> dict[str, SplitSpec]:
        """The splits that a column marks, or else that the images' folders name."""
        if marked := self.columns.splits():
            return {split: self._marked(split, cells) for split, cells in marked.items()}
        scope = self.options["scope"]
        parts = [folder[len(scope) :].strip("/").split("/") for folder in self.folders]
        for depth in range(1, 1 + min(map(len, parts))):
            tops = sorted({join(scope, "/".join(path[:depth])) for path in parts})
            if all(map(words.split_of, tops)) and scope not in tops:
                return {split: self.spec(within=at) for split, at in words.by_split(tops).items()}
            if len(tops) > 1:
                break
        return {}

    def _marked(self, split: str, cells: list[str]) -> SplitSpec:
        """train.csv may mark some of train/ for validation, while test/ has the same names."""
        names = self.table.columns[self.options["image"]]
        is_within_train = self.split == "train" and len(set(names)) == len(names)
        homes = ["train" if is_within_train else None, split]
        places = _places(self.context, self.options["scope"], self.path, homes)
        return self.spec(where=[self.columns.split, cells], **places)
