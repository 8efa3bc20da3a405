"""The folder that `eval output=` writes."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from trainer.analysis.confusion import confused_pairs, confusion_picture
from trainer.analysis.outputs import check_output, own_table, write_csv, write_picture
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.data.builtin.imagenet import english_name
from trainer.data.codecs.decode import Decoding
from trainer.data.index import Index
from trainer.evaluation.calibration import coverage
from trainer.evaluation.scoring import Scores
from trainer.system.errors import UserError

PER_CLASS = "per_class.csv"
PER_IMAGE = "per_image.csv"
PAIRS = "confused_pairs.csv"
THRESHOLDS = "thresholds.csv"
CONFUSION = "confusion.png"
MISTAKES = "mistakes.png"
MOST_PAIRS = 100
MOST_MISTAKES = 36

HEADERS = {
    PER_CLASS: (
        "number",
        "class",
        "name",
        "images",
        "correct",
        "top1",
        "precision",
        "recall",
        "f1",
    ),
    PAIRS: ("class", "name", "predicted_class", "predicted_name", "images"),
    THRESHOLDS: ("threshold", "images", "answered", "top1"),
    PER_IMAGE: (
        "path",
        "class",
        "name",
        "predicted_class",
        "predicted_name",
        "probability",
        "correct",
        "loss",
        "trained_on",
    ),
}


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"output={folder} is a file", "eval writes a folder")
    for name in (CONFUSION, MISTAKES):
        check_output(folder / name, ".png")
    for name, header in HEADERS.items():
        check_output(folder / name, ".csv", own={".csv": partial(_is_our_table, header)})


def _is_our_table(header: Sequence[str], path: Path) -> bool:
    return own_table(path, header) is not None


def write(folder: Path, index: Index, scores: Scores, decoding: Decoding) -> None:
    check_folder(folder)  # a file may have appeared while the network ran
    names = [english_name(name) for name in scores.classes]
    write_csv(folder / PER_CLASS, HEADERS[PER_CLASS], _class_rows(scores, names))
    write_csv(folder / PAIRS, HEADERS[PAIRS], _pair_rows(scores, names))
    write_csv(folder / PER_IMAGE, HEADERS[PER_IMAGE], _image_rows(index, scores, names))
    write_csv(folder / THRESHOLDS, HEADERS[THRESHOLDS], coverage(scores))
    write_picture(folder / CONFUSION, confusion_picture(scores.labels, scores.predicted, names))
    tiles = _worst_mistakes(index, scores, names)
    write_picture(folder / MISTAKES, contact_sheet(tiles, decoding=decoding))


def _class_rows(scores: Scores, names: list[str]) -> Iterator[Sequence[object]]:
    """A class that is never predicted has a precision of 0, as in scikit-learn."""
    counts = scores.class_counts()
    for label in np.flatnonzero(counts.images).tolist():
        images, correct, predicted = (int(column[label]) for column in counts)
        recall = _percent(correct, images)
        precision = _percent(correct, predicted)
        f1 = _percent(2 * correct, images + predicted)
        named = label, scores.classes[label], names[label]
        yield *named, images, correct, recall, precision, recall, f1


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0


def _pair_rows(scores: Scores, names: list[str]) -> Iterator[Sequence[object]]:
    for label, wrong, count in confused_pairs(scores.labels, scores.predicted)[:MOST_PAIRS]:
        yield scores.classes[label], names[label], scores.classes[wrong], names[wrong], count


def _image_rows(index: Index, scores: Scores, names: list[str]) -> Iterator[Sequence[object]]:
    for at, row in enumerate(scores.rows.tolist()):
        label = scores.labels[at]
        predicted = scores.predicted[at]
        yield (
            index.path(row),
            scores.classes[label],
            names[label],
            scores.classes[predicted],
            names[predicted],
            round(float(scores.confidence[at]), 6),
            int(label == predicted),
            round(abs(float(scores.losses[at])), 6),  # never -0.0
            int(scores.copies[at]),
        )


def _worst_mistakes(index: Index, scores: Scores, names: list[str]) -> list[Tile]:
    wrong = np.flatnonzero(scores.labels != scores.predicted)
    worst = wrong[np.argsort(-scores.confidence[wrong], kind="stable")[:MOST_MISTAKES]]
    rows = scores.rows[worst]
    tiles = []
    for at, photo, name in zip(worst, index.locations(rows), index.names(rows), strict=True):
        guess = f"{scores.confidence[at]:.0%} {names[scores.predicted[at]]}"
        tiles.append(Tile(photo, (guess, f"labelled {names[scores.labels[at]]}", Path(name).name)))
    return tiles
