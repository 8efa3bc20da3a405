"""Segmentation masks that are stored among photos. A name raises the question; pixels settle it."""

import os
import re
import warnings
from contextlib import suppress
from itertools import islice

from PIL import Image

from trainer.data.codecs.decode import FORMATS
from trainer.data.layouts.tree import Tree, join
from trainer.data.layouts.words import says_masks

# When this many suspects, evenly spaced, all agree, the rest are not opened.
SAMPLED = 24
_MARK = re.compile(
    r"[\s_.-]*(mask|segmentation|seg|gt|label|trimap)([\W_]*\d+)?$|^(mask|seg|gt)[\W_]+",
    re.IGNORECASE,
)
_MARK_WORDS = ("mask", "seg", "gt", "label", "trimap")
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".pbm")


def suspects(tree: Tree, folder: str) -> list[str]:
    """The images in `folder` that are named after another one there, as a mask would be."""
    names = tree.children(folder).images
    text = "/".join([*names, ""]).lower()
    suffix = os.path.splitext(names[0])[1].lower() if names else ""
    has_one_suffix = text.count(suffix + "/") == len(names)
    if has_one_suffix and not any(word in text for word in _MARK_WORDS):
        return []
    by_stem: dict[str, list[str]] = {}
    for name in names:
        by_stem.setdefault(name.rpartition(".")[0] or name, []).append(name)
    has_unmarked = any("mask" not in name.lower() for name in names)
    found = []
    for stem, group in by_stem.items():
        unmarked = _MARK.sub("", stem)
        if (unmarked != stem and unmarked in by_stem) or (has_unmarked and "mask" in stem.lower()):
            found += group
        elif len(group) > 1:
            lossless = [name for name in group if name.lower().endswith(_LOSSLESS)]
            if len(lossless) == len(group):
                lossless = [name for name in group if name.lower().endswith((".png", ".gif"))][:1]
            found += lossless
    return [join(folder, name) for name in found]


def confirmed(tree: Tree, paths: list[str]) -> set[str]:
    sample = paths[:: max(1, len(paths) // SAMPLED)]
    verdicts = {_looks_like_mask(tree, path) for path in sample}
    if len(verdicts) == 1:
        return set(paths) if verdicts.pop() else set()
    return {path for path in paths if _looks_like_mask(tree, path)}


def is_mask_folder(tree: Tree, folder: str) -> bool:
    """`mask/` may as well hold photos of people who wear one."""
    if not says_masks(folder):
        return False
    sample = list(islice(tree.images(folder), 8))
    return bool(sample) and all(_looks_like_mask(tree, path) for path in sample)


def _looks_like_mask(tree: Tree, path: str) -> bool:
    """Nearly all black and white, or small class numbers, or a few flat colours on black."""
    with (
        suppress(Exception),  # An unreadable file is reported when it is loaded.
        warnings.catch_warnings(action="ignore"),
        Image.open(tree.open(path), formats=FORMATS) as image,
    ):
        if image.mode.startswith("I"):
            return len(image.convert("I").getcolors(32) or ()) > 0
        colours = [colour for _, colour in image.convert("RGB").getcolors(32) or ()]
        if len(colours) > 1 and (image.mode in ("P", "L") or (0, 0, 0) in colours):
            return True
        levels = image.convert("L").histogram()
        return sum(levels[:8]) + sum(levels[-8:]) >= 0.9 * sum(levels)
    return False
