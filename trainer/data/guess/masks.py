"""Segmentation masks that may be stored among the photos, as their names suggest."""

import os
import re

from trainer.data.guess import words
from trainer.data.readers.folders import places
from trainer.data.readers.spec import SplitSpec
from trainer.data.readers.tree import Tree

_MARK_WORDS = ("mask", "seg", "gt", "label", "trimap")
# Of two files with one name, the one with the higher number is the likelier mask.
_LOSSLESS = {".bmp": 1, ".tif": 1, ".tiff": 1, ".pgm": 2, ".pbm": 2, ".png": 2, ".gif": 2}
_MARKED = re.compile(
    r"(?P<photo>.+?)(?P<after>[\s_.-]+(mask|segmentation|seg|gt|label|trimap))([\W_]*\d+)?"
    r"|(?P<before>(mask|seg|gt)[\W_]+)(?P<number>.+)",
    re.IGNORECASE,
)


def mask_patterns(tree: Tree, spec: SplitSpec) -> list[str]:
    """Values for `data.exclude` that would leave out what looks like masks in class folders."""
    patterns = set()
    for folder in places(tree, spec) if spec.reader == "folders" else ():
        if tree.is_excluded(folder):
            continue
        inside = tree.subfolders(folder)
        # Beside images/, mask/ holds masks. Elsewhere it may hold people who wear one.
        beside_images = any(map(words.is_container, inside))
        for path in filter(words.says_masks, inside):
            if (beside_images or words.is_doubtful(path)) and tree.count(path, 1):
                patterns.add(f"*/{os.path.basename(path)}")
        patterns |= _twins(tree, folder)
    return sorted(patterns)


def _twins(tree: Tree, folder: str) -> set[str]:
    """Patterns of the files that are named after another, if most of the others have one."""
    names = tree.children(folder).images
    text = "/".join([*names, ""]).lower()
    usual = os.path.splitext(names[0])[1].lower() if names else ""
    has_one_suffix = text.count(usual + "/") >= len(names)
    if has_one_suffix and not any(word in text for word in _MARK_WORDS):
        return set()
    files = [os.path.splitext(name) for name in names if not tree.is_excluded(f"{folder}/{name}")]
    stems = {stem for stem, _ in files}
    ranks = [(stem, _LOSSLESS.get(suffix.lower(), 0)) for stem, suffix in files]
    lowest = dict(sorted(ranks, reverse=True))
    # mask_7.png goes with 7.jpg or with img_7.jpg.
    unmarked = [stem for stem in stems if not _MARKED.fullmatch(stem)]
    endings = {*unmarked, *(stem.partition("_")[2] for stem in unmarked)}
    found = []
    for stem, suffix in files:
        marked = None if words.says_masks(folder) else _MARKED.fullmatch(stem)
        if marked and marked["photo"] in stems:
            found.append(f"*{marked['after']}*{suffix}")
        elif marked and marked["number"] in endings:
            found.append(f"{marked['before']}*{suffix}")
        elif _LOSSLESS.get(suffix.lower(), 0) > lowest[stem]:
            found.append(f"*{suffix}")
    return set(found) if 2 * len(found) > len(files) - len(found) > 0 else set()
