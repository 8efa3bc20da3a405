"""ILSVRC2012's 1000 classes: sorted WordNet IDs (wnids), and their English names."""

import re
from pathlib import Path

_TABLE = Path(__file__).with_name("imagenet_classes.tsv").read_text(encoding="utf-8")
ENGLISH = dict(line.split("\t") for line in _TABLE.splitlines())
WNIDS = list(ENGLISH)


def wnid_of(name: str) -> str | None:
    """The wnid that a name such as `n02085620-Chihuahua` starts with."""
    match = re.match(r"n\d{8}(?![a-zA-Z\d])", name)
    return match[0] if match else None


def english_name(name: str) -> str:
    """A wnid in English. Any other name stays as it is."""
    return ENGLISH.get(name, name)


def display_name(name: str) -> str:
    return f"{ENGLISH[name]} ({name})" if name in ENGLISH else name
