"""Predictions as lines of text, a table, JSON or a sheet of captioned photos."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainer.analysis.outputs import (
    check_output,
    own_records,
    own_table,
    write_csv,
    write_json,
    write_picture,
)
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.data.builtin.imagenet import english_name
from trainer.data.codecs.decode import PLAIN, Decoding
from trainer.data.storage import Location
from trainer.evaluation.predictor import Prediction

HEADER = ("path", "rank", "class", "name", "probability")
CAPTION_LINES = 5


def check_file(path: Path) -> str:
    own = {".csv": _is_our_table, ".json": _is_our_json}
    return check_output(path, ".csv", ".json", ".png", own=own)


def write(path: Path, predictions: list[Prediction], decoding: Decoding = PLAIN) -> None:
    # Checked again, because the file may have appeared while the network ran.
    suffix = check_file(path)
    if suffix == ".csv":
        _write_table(path, predictions)
    elif suffix == ".json":
        write_json(path, predictions)
    else:
        write_picture(path, contact_sheet(_tiles(predictions), decoding=decoding))


def lines(predictions: list[Prediction]) -> Iterator[str]:
    width = max(len(prediction["path"]) for prediction in predictions)
    for prediction in predictions:
        yield f"{prediction['path']:<{width}}  {', '.join(captions(prediction))}"


def captions(prediction: Prediction) -> list[str]:
    pairs = zip(prediction["probabilities"], prediction["names"], strict=True)
    return [f"{probability:.1%} {name}" for probability, name in pairs]


def _write_table(path: Path, predictions: list[Prediction]) -> None:
    rows = []
    for prediction in predictions:
        columns = prediction["classes"], prediction["names"], prediction["probabilities"]
        for rank, guess in enumerate(zip(*columns, strict=True), 1):
            rows.append((prediction["path"], rank, *guess))
    write_csv(path, HEADER, rows)


def _tiles(predictions: list[Prediction]) -> list[Tile]:
    tiles = []
    for prediction in predictions:
        caption = [Path(prediction["path"]).name, *captions(prediction)[:CAPTION_LINES]]
        tiles.append(Tile(Location("file", prediction["path"]), caption))
    return tiles


def _is_our_table(path: Path) -> bool:
    """A class that no longer goes with its name has been corrected by hand."""
    rows = own_table(path, HEADER) or []
    return bool(rows) and all(
        isinstance(row["probability"], float) and row["name"] == english_name(row["class"])
        for row in rows
    )


def _is_our_json(path: Path) -> bool:
    records = own_records(path, list(Prediction.__annotations__)) or []
    with suppress(TypeError):
        return bool(records) and all(
            record["names"] == list(map(english_name, record["classes"])) for record in records
        )
    return False
