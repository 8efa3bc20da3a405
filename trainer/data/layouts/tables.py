"""Finding the label files in a folder, and what they make of its images."""

import os
import re

from trainer.config.data import DataConfig
from trainer.data.index import Entry
from trainer.data.layouts import columns, folders, ilsvrc, words
from trainer.data.layouts.listing import Listing
from trainer.data.layouts.locator import Locator
from trainer.data.layouts.shape import find_shape
from trainer.data.layouts.source import Source
from trainer.data.layouts.table import SUFFIXES, Table, read_lines
from trainer.data.layouts.tree import Tree
from trainer.system.errors import UserError

NAMES_FILES = (
    "classes.txt",
    "classnames.txt",
    "class_names.txt",
    "names.txt",
    "synsets.txt",
    "synset_words.txt",
    "LOC_synset_mapping.txt",
)
# A folder with more text files than this has one for each image.
MOST_TABLES = 60
# Among more images than this, only a file that calls itself a label file is looked into deeply.
SEARCHED_IMAGES = 20_000
# A larger file is read only if its name or a setting says that it holds labels.
GUESSED_BYTES = 200 << 20
_NO_TABLE = re.compile(
    r"readme|licen[cs]e|copyright|citation|credits|attribution|requirements|changelog|submission"
    r"|^loc_|^ilsvrc20\d\d_.*ground_truth|^(words|wnids)\.txt",
    re.IGNORECASE,
)
_TABLE_FOLDER = re.compile(r"meta|annot|label|split|list|imagesets|csv|truth|^data$", re.IGNORECASE)


def is_table_folder(folder: str) -> bool:
    return bool(_TABLE_FOLDER.search(os.path.basename(folder)))


def table_files(tree: Tree, folder: str) -> list[str]:
    paths = tree.files(folder, *SUFFIXES)
    if len(paths) > MOST_TABLES:
        paths = [path for path in paths if words.split_of(path) or words.says_labels(path)]
    skipped = {name.lower() for name in (*NAMES_FILES, ilsvrc.TINY_TABLE)}
    names = {path: os.path.basename(path).lower() for path in paths}
    kept = [
        path for path in paths if names[path] not in skipped and not _NO_TABLE.search(names[path])
    ]
    return kept if len(kept) <= MOST_TABLES else []


def nearby(tree: Tree, scope: str) -> list[str]:
    """The text files in `scope`, in folders such as meta/, and in its split folders."""
    paths = table_files(tree, scope)
    for folder in tree.subfolders(scope):
        if words.split_of(folder):
            paths += table_files(tree, folder)
            inner = tree.subfolders(folder)
            if len(inner) == 1 and words.split_of(inner[0]):
                paths += table_files(tree, inner[0])
        elif is_table_folder(folder) and not _is_data_set(tree, folder):
            paths += table_files(tree, folder)
    return paths


def _is_data_set(tree: Tree, folder: str) -> bool:
    """`data/` may hold just the lists, or a whole set, which is then read from inside."""
    is_data = os.path.basename(folder).lower() == "data"
    return is_data and (tree.has_images(folder) or bool(tree.files(folder, ".zip")))


def claims_labels(path: str, header: list[str]) -> bool:
    """Whether a file's name or header says that it holds labels."""
    if words.says_unlabelled(path) or words.is_project_folder(path):
        return False
    is_named = words.says_labels(path) or words.names_split(path)
    return is_named or any(map(columns.is_label_name, header))


def open_listing(
    tree: Tree, scope: str, path: str, split: str | None, data: DataConfig
) -> Listing | None:
    """None if the file names no images under `scope`."""
    is_named = split is not None or claims_labels(path, []) or data.label_column is not None
    if not is_named and tree.size(path) > GUESSED_BYTES:
        raise UserError("it is too large to read unasked; give it as data.train to use it")
    table = Table(tree, path)
    first_line = re.split(r"[,;\t\"]", table.lines[0][1]) if table.lines else []
    is_thorough = (
        claims_labels(path, first_line) or tree.count(scope, SEARCHED_IMAGES) < SEARCHED_IMAGES
    )
    locator = Locator(tree, scope, path, split)
    shape = find_shape(table, locator, data.image_column, is_thorough)
    if shape is None:
        return None
    listing = Listing(tree, path, shape, locator, data.label_column)
    return listing if listing.paths and not _names_classes(listing) else None


def _names_classes(listing: Listing) -> bool:
    """`0 cat` and `1 dog` name two classes, though there be a 0.jpg and a 1.jpg."""
    numbers = [cells[listing.shape.image] for cells in listing.shape.sample]
    if listing.split or not all(map(str.isdecimal, numbers)):
        return False
    if listing.tree.count(listing.scope, 2 * len(numbers)) < 2 * len(numbers):
        return False
    others = [listing.columns.values[at] for at in listing.columns.others]
    is_whole = listing.shape.table.sample is listing.shape.table.lines
    return is_whole and all(len(set(values)) == len(values) for values in others)


def cub_sources(tree: Tree, scope: str) -> dict[str, Source]:
    """CUB-200 and NABirds number their images in one file, and split the numbers in another."""
    images = tree.find("images.txt", scope)
    flags = tree.find("train_test_split.txt", scope)
    holder = tree.find("images", scope)
    if not images or not flags or not holder:
        return {}
    layout = "class folders and train_test_split.txt"

    def entries(wanted: str) -> list[Entry]:
        locator = Locator(tree, scope, images, None)
        flag_of = {line.split()[0]: line.split()[-1] for _, line in read_lines(tree, flags)}
        found = []
        for number, line in read_lines(tree, images):
            key, _, name = line.strip().partition(" ")
            path = locator.direct(name)
            if path is None or flag_of.get(key) not in ("0", "1"):
                raise UserError(
                    f"{tree.root / images} line {number} lists an image that is not in {holder}/ "
                    f"or has no 0 or 1 in {flags}"
                )
            if flag_of[key] == wanted:
                found.append(Entry(path, folders.class_name(os.path.dirname(path))))
        return found

    paths = (flags, images, holder)
    return {
        "train": Source(layout, paths, lambda: tree.index(layout, entries("1"))),
        "test": Source(layout, paths, lambda: tree.index(layout, entries("0"))),
    }
