"""A confusion matrix as a picture that stays legible at 1000 classes.

Up to `NAMED` classes are drawn with names and counts. Past that, an overview of all classes is
drawn beside such a panel of the most confused ones.
"""

import numpy as np
from PIL import Image, ImageDraw

from trainer.analysis.sheets import fitted, font

NAMED, CELL, LABEL, TITLE = 30, 32, 170, 24
OVERVIEW = 1000
RIGHT, WRONG = np.array([30, 90, 180]), np.array([200, 30, 30])


def confusion_picture(labels: np.ndarray, predicted: np.ndarray, names: list[str]) -> Image.Image:
    chosen = _most_confused(labels, predicted, len(names))
    among = "" if len(chosen) == len(names) else f"The {len(chosen)} most confused classes. "
    panels = [_named_panel(labels, predicted, chosen, names, among)]
    if among:
        panels.insert(0, _overview(labels, predicted, len(names)))
    size = sum(panel.width for panel in panels), max(panel.height for panel in panels)
    picture = Image.new("RGB", size, "white")
    picture.paste(panels[0])
    picture.paste(panels[-1], (size[0] - panels[-1].width, 0))
    return picture


def confused_pairs(labels: np.ndarray, predicted: np.ndarray) -> list[tuple[int, ...]]:
    """(true class, predicted class, images), commonest first."""
    wrong = np.stack([labels, predicted], 1)[labels != predicted]
    pairs, counts = np.unique(wrong, axis=0, return_counts=True)
    return [(*pairs[at].tolist(), int(counts[at])) for at in np.argsort(-counts, kind="stable")]


def _most_confused(labels: np.ndarray, predicted: np.ndarray, classes: int) -> list[int]:
    if classes <= NAMED:
        return list(range(classes))
    paired = [each for *pair, _ in confused_pairs(labels, predicted) for each in pair]
    return list(dict.fromkeys([*paired, *labels.tolist()]))[:NAMED]


def _counts(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    inside = (rows >= 0) & (columns >= 0)
    cells = rows[inside].astype(np.int64) * size + columns[inside]
    return np.bincount(cells, minlength=size * size).reshape(size, size)


def _shaded(counts: np.ndarray, totals: np.ndarray, cell: int) -> Image.Image:
    """Right answers in blue and mistakes in red. A single image already shows."""
    depth = np.where(counts, 0.25 + 0.75 * np.sqrt(counts / np.maximum(1, totals)[:, None]), 0)
    colours = np.where(np.eye(len(counts), dtype=bool)[..., None], RIGHT, WRONG)
    pixels = (255 + depth[..., None] * (colours - 255)).astype(np.uint8)
    return Image.fromarray(pixels.repeat(cell, 0).repeat(cell, 1))


def _overview(labels: np.ndarray, predicted: np.ndarray, classes: int) -> Image.Image:
    size = min(classes, OVERVIEW)  # more classes than that share cells
    counts = _counts(labels * size // classes, predicted * size // classes, size)
    cells = _shaded(counts, counts.sum(1), max(2, OVERVIEW // size))
    left, top = 44, TITLE + 18
    panel = Image.new("RGB", (cells.width + left + 20, cells.height + top + 8), "white")
    panel.paste(cells, (left, top))
    draw = ImageDraw.Draw(panel)
    draw.text((4, 4), f"All {classes} classes, numbered as in per_class.csv", "black", font())
    draw.rectangle((left - 1, top - 1, left + cells.width, top + cells.height), outline="grey")
    for number in range(0, classes, max(5, round(classes / 100) * 5)):
        at = number * cells.width // classes
        draw.text((left - 4, top + at), str(number), "black", font(), "rt")
        draw.text((left + at, top - 4), str(number), "black", font(), "lb")
    return panel


def _named_panel(
    labels: np.ndarray, predicted: np.ndarray, chosen: list[int], names: list[str], heading: str
) -> Image.Image:
    place = np.full(len(names), -1)
    place[chosen] = range(len(chosen))
    counts = _counts(place[labels], place[predicted], len(chosen))
    totals, side = np.bincount(labels, minlength=len(names))[chosen], len(chosen) * CELL
    panel = Image.new("RGB", (max(420, LABEL + side + 8), TITLE + LABEL + side + 8), "white")
    panel.paste(_shaded(counts, totals, CELL), (LABEL, TITLE + LABEL))
    strip = Image.new("RGB", (LABEL, side), "white")
    for anchor, x, turn, corner in (
        ("rm", LABEL - 4, 0, (0, TITLE + LABEL)),
        ("lm", 4, 90, (LABEL, TITLE)),
    ):
        text = strip.copy()
        for row, number in enumerate(chosen):
            name = fitted(names[number], LABEL - 8)
            ImageDraw.Draw(text).text((x, (row + 0.5) * CELL), name, "black", font(), anchor)
        panel.paste(text.rotate(turn, expand=True), corner)
    draw = ImageDraw.Draw(panel)
    draw.text((4, 4), f"{heading}Rows: true class. Columns: predicted.", "black", font())
    for row, column in zip(*counts.nonzero(), strict=True):
        centre = LABEL + (column + 0.5) * CELL, TITLE + LABEL + (row + 0.5) * CELL
        colour = "white" if counts[row, column] > 0.3 * totals[row] else "black"
        draw.text(centre, str(counts[row, column]), colour, font(), "mm")
    return panel
