"""The folder that `eval output=` writes."""

from pathlib import Path

import numpy as np

from trainer.analysis.confusion import confused_pairs, confusion_picture
from trainer.analysis.outputs import check_output, write_csv, write_picture
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.data.builtin.imagenet import ENGLISH
from trainer.data.index import Index
from trainer.evaluation.scoring import Scores
from trainer.system.errors import UserError

CONFUSION, MISTAKES = "confusion.png", "mistakes.png"
MOST_PAIRS, MOST_MISTAKES = 100, 36


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"output={folder} is a file; eval writes a folder")
    for name in (CONFUSION, MISTAKES):
        check_output(folder / name, ".png")


def write(folder: Path, index: Index, scores: Scores) -> None:
    classes, labels, predicted = index.classes, scores.labels, scores.predicted
    names = [ENGLISH.get(name, name) for name in classes]
    images = np.bincount(labels, minlength=len(classes)).tolist()
    correct = np.bincount(labels[labels == predicted], minlength=len(classes)).tolist()
    write_csv(
        folder / "per_class.csv",
        ("number", "class", "name", "images", "correct", "top1"),
        (
            (at, classes[at], names[at], count, correct[at], round(100 * correct[at] / count, 2))
            for at, count in enumerate(images)
            if count
        ),
    )
    write_csv(
        folder / "confused_pairs.csv",
        ("class", "name", "predicted_class", "predicted_name", "images"),
        (
            (classes[true], names[true], classes[wrong], names[wrong], count)
            for true, wrong, count in confused_pairs(labels, predicted)[:MOST_PAIRS]
        ),
    )
    write_picture(folder / CONFUSION, confusion_picture(labels, predicted, names))

    wrong = np.flatnonzero(labels != predicted)
    worst = wrong[np.argsort(-scores.confidence[wrong], kind="stable")[:MOST_MISTAKES]]
    rows = scores.rows[worst]
    tiles = [
        Tile(
            photo,
            (
                f"{scores.confidence[at]:.0%} {names[predicted[at]]}",
                f"labelled {names[labels[at]]}",
                Path(name).name,
            ),
        )
        for at, photo, name in zip(worst, index.locations(rows), index.names(rows), strict=True)
    ]
    write_picture(folder / MISTAKES, contact_sheet(tiles))
