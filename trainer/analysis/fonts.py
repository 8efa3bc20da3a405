"""Finding an installed font that has a text's letters, so that no name is drawn as boxes."""

import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from trainer.system.console import printable, say

_UNUSUAL_STYLES = ("bold", "black", "thin", "light", "italic", "oblique", "serif", "mono")


class Lettering(NamedTuple):
    text: str
    font: str  # the path of its file


@lru_cache(maxsize=4096)
def lettering(text: str) -> Lettering:
    """The text with the font that has most of its letters. Any others become escapes."""
    text = printable(" ".join(unicodedata.normalize("NFC", text).split()))
    if text.isascii():
        return Lettering(text, default_font())
    best_font, fewest_missing = default_font(), set(text)
    for font in _fonts():
        missing = set(text) - _letters_of(font)
        if not missing:
            return Lettering(text, font)
        if len(missing) < len(fewest_missing) and set("\\u0123456789abcdef") <= _letters_of(font):
            best_font, fewest_missing = font, missing
    _advise_a_font()
    letters = (ascii(letter)[1:-1] if letter in fewest_missing else letter for letter in text)
    return Lettering("".join(letters), best_font)


@cache
def default_font() -> str:
    """matplotlib's own, found without the third of a second that importing it takes."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


def _fonts() -> Iterator[str]:
    yield default_font()
    yield from _installed_fonts()


@cache
def _installed_fonts() -> list[str]:
    """Plain styles first. LastResort has every letter, but draws each as a box."""
    from matplotlib.font_manager import findSystemFonts

    names = {path: Path(path).stem.lower() for path in findSystemFonts()}
    paths = sorted(path for path, name in names.items() if "lastresort" not in name)
    return sorted(paths, key=lambda path: sum(style in names[path] for style in _UNUSUAL_STYLES))


@cache
def _letters_of(path: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    # Colour emoji come as bitmaps of one size.
    return frozenset(map(chr, font.get_charmap())) if font.scalable else frozenset()


@cache
def _advise_a_font() -> None:
    say(
        "no installed font has all the letters of some names, so the picture shows their codes; "
        "install one, such as Noto Sans CJK for Chinese, Japanese and Korean"
    )
