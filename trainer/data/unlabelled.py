"""`images=` or `data.unlabelled` -> an index of unlabelled images."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trainer.data.index import Entry, Index
from trainer.data.readers.tree import IMAGE_NAME, Tree
from trainer.system.errors import UserError


def open_images(patterns: list[str]) -> Index:
    """From files, folders and globs. An image that several of them name is taken once."""
    return index_of_files(dict.fromkeys(path for item in patterns for path in image_paths(item)))


def open_folder(folder: str) -> Index:
    """The images at any depth of `data.unlabelled`."""
    names = Tree(Path(folder)).images("") if os.path.isdir(folder) else []
    if not names:
        raise UserError(f"data.unlabelled={folder} is not a folder with images in it")
    return Index.build(Path(folder), "files", (Entry(name, "") for name in names))


def index_of_files(paths: Iterable[str]) -> Index:
    entries = (Entry(path, "") for path in paths)
    return replace(Index.build(Path(), "files", entries), root="")


def image_paths(pattern: str) -> list[str]:
    """A file as it is, or the images in a folder or in a glob's matches."""
    is_literal = os.path.lexists(pattern)
    paths: list[str] = []
    for match in [pattern] if is_literal else sorted(glob.glob(pattern, recursive=True)):
        if os.path.isdir(match):
            paths += Tree(Path()).images(match.rstrip("/") or "/")
        elif is_literal or IMAGE_NAME.search(match):
            paths.append(match)
    if not paths:
        problem = "holds no images" if is_literal else "matches nothing"
        raise UserError(f"images={pattern} {problem}")
    return list(dict.fromkeys(paths))  # ** matches a folder, and then all that is in it
