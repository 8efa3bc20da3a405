"""ILSVRC2012's 1000 classes: sorted WordNet IDs (wnids), and their English names."""

from pathlib import Path

_TABLE = Path(__file__).with_name("imagenet_classes.tsv").read_text(encoding="utf-8")
ENGLISH = dict(line.split("\t") for line in _TABLE.splitlines())
WNIDS = list(ENGLISH)


def display_name(name: str) -> str:
    return f"{ENGLISH[name]} ({name})" if name in ENGLISH else name
