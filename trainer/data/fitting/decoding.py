"""How a training set's files become RGB: its white level, and what is done with transparency."""

from contextlib import suppress
from pathlib import Path

from trainer.data.codecs.decode import Decoding, Unreadable, transparent_pixels
from trainer.data.fitting.white_level import measure_white_level, rows_to_measure
from trainer.data.index import Index
from trainer.data.pack.pack_format import stored_decoding
from trainer.data.storage import read
from trainer.system.errors import UserError

SAMPLE = 48
# Laying images over white is refused when it would lose more than this share of them.
LOST_SHARE = 0.25
# An opacity or a colour within this many levels of 255 counts as full.
NEARLY = 8


def measure_decoding(train: Index, alpha: str = "auto") -> Decoding:
    """`alpha` is `data.alpha`. A pack was decoded when it was made."""
    if train.storage == "pack":
        stored = stored_decoding(Path(train.root))
        if alpha not in ("auto", stored.alpha):
            raise UserError(
                f"{train.root} was packed with data.alpha={stored.alpha}", "pack it again"
            )
        return stored
    if alpha == "auto":
        _check_transparency(train)
    return Decoding(measure_white_level(train), "white" if alpha == "auto" else alpha)


def _check_transparency(train: Index) -> None:
    candidates = rows_to_measure(train)
    rows = candidates[:SAMPLE]
    lost: dict[str, list[int]] = {"black": [], "ignore": []}
    for row, location in zip(rows.tolist(), train.locations(rows), strict=True):
        with suppress(Unreadable):
            pixels = transparent_pixels(bytes(read(location)))
            if pixels is None or pixels[..., 3].min() == 255:
                continue
            if pixels[..., 3].max() < 255 - NEARLY:
                lost["ignore"].append(row)
            elif pixels[pixels[..., 3] > NEARLY, :3].min() >= 255 - NEARLY:
                lost["black"].append(row)
    answer = max(lost, key=lambda name: len(lost[name]))
    if len(lost[answer]) > LOST_SHARE * min(SAMPLE, len(train)):
        problems = {
            "black": "are white on a transparent ground, so over white they decode to one colour",
            "ignore": "have an alpha band that is nowhere opaque, so they decode nearly white",
        }
        raise UserError(
            f"images such as {train.path(lost[answer][0])} {problems[answer]}",
            "pass "
            "data.alpha=black (lay them over black) or data.alpha=ignore (drop the alpha band) or "
            "data.alpha=white (as they are)",
        )
