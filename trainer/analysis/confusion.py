"""A confusion matrix as a picture that stays legible at 1000 classes.

Up to `NAMED` classes are drawn with names and counts. Past that, an overview of all classes is
drawn beside such a panel of the most confused ones.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from trainer.analysis.fonts import lettering
from trainer.analysis.plots import as_picture, new_figure, set_users_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

NAMED = 30
LONGEST_NAME = 28
CELL_INCHES = 0.33
LETTER_INCHES = 0.085
EMPTY = "#ececec"
# From all wrong to all right. It jumps at the middle, so that a single image already shows.
COLOURS = [(0, "#8c0d12"), (0.4999, "#fba790"), (0.5, "#b5d4ee"), (1, "#0b3d80")]


def confusion_picture(labels: np.ndarray, predicted: np.ndarray, names: list[str]) -> Image.Image:
    chosen = _most_confused(labels, predicted, len(names))
    has_overview = len(chosen) < len(names)
    side = max(3, CELL_INCHES * len(chosen))
    longest = max(len(lettering(names[number][:LONGEST_NAME]).text) for number in chosen)
    margin = 1 + LETTER_INCHES * longest
    width = side + margin + 1.2
    with new_figure(width + side + 1 if has_overview else width, side + margin) as figure:
        panels = figure.subplots(1, 2 if has_overview else 1, squeeze=False)[0]
        cells = _draw_named(panels[-1], labels, predicted, chosen, names)
        if has_overview:
            _draw_overview(panels[0], labels, predicted, len(names))
            panels[-1].set_title(f"The {len(chosen)} most confused classes")
        for panel in panels:
            panel.set(xlabel="predicted class", ylabel="true class")
        _draw_colour_bar(figure, panels[-1], cells)
        return as_picture(figure)


def confused_pairs(labels: np.ndarray, predicted: np.ndarray) -> list[tuple[int, ...]]:
    """(true class, predicted class, images), commonest first."""
    wrong = np.stack([labels, predicted], 1)[labels != predicted]
    pairs, counts = np.unique(wrong, axis=0, return_counts=True)
    return [(*pairs[at].tolist(), int(counts[at])) for at in np.argsort(-counts, kind="stable")]


def _most_confused(labels: np.ndarray, predicted: np.ndarray, classes: int) -> list[int]:
    if classes <= NAMED:
        return list(range(classes))
    paired = [number for *pair, _ in confused_pairs(labels, predicted) for number in pair]
    return list(dict.fromkeys([*paired, *labels.tolist()]))[:NAMED]


def _shades(shares: np.ndarray, are_right: np.ndarray) -> np.ndarray:
    """Places on the colour scale. The square root spreads out the small shares."""
    return np.sqrt(shares) * np.where(are_right, 1, -1)


def _scale() -> dict[str, Any]:
    from matplotlib.colors import LinearSegmentedColormap

    colours = LinearSegmentedColormap.from_list("confusion", COLOURS).with_extremes(bad=EMPTY)
    return {"cmap": colours, "vmin": -1, "vmax": 1}


def _draw_named(
    panel: "Axes", labels: np.ndarray, predicted: np.ndarray, chosen: list[int], names: list[str]
) -> "AxesImage":
    size = len(chosen)
    place = np.full(len(names), size)  # the other classes share a last row and column
    place[chosen] = range(size)
    counts = np.zeros((size + 1, size + 1), np.int64)
    np.add.at(counts, (place[labels], place[predicted]), 1)
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    counts = counts[:size, :size]
    shades = _shades(shares[:size, :size], np.eye(size, dtype=bool))
    cells = panel.imshow(np.ma.masked_where(counts == 0, shades), **_scale())
    edges = np.arange(size + 1) - 0.5
    panel.hlines(edges, edges[0], edges[-1], "white", linewidth=1)
    panel.vlines(edges, edges[0], edges[-1], "white", linewidth=1)
    font_size = 9 if size <= 6 or counts.max() < 1000 else 6
    for (row, column), count in np.ndenumerate(counts):
        if count or size <= 12:  # hundreds of zeros would only hide the counts
            colour = "white" if abs(shades[row, column]) > 0.5 else "black" if count else "grey"
            panel.text(
                column, row, str(count), color=colour, size=font_size, ha="center", va="center"
            )
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_ticks(range(size))
        tick_labels = axis.get_ticklabels()
        for label, number in zip(tick_labels, chosen, strict=True):
            set_users_text(label, names[number], LONGEST_NAME)
        # Drawing asks the axis for each label's text again.
        axis.set_ticklabels([label.get_text() for label in tick_labels])
    panel.tick_params("x", labelrotation=90)
    return cells


def _draw_overview(panel: "Axes", labels: np.ndarray, predicted: np.ndarray, classes: int) -> None:
    """A mark for each cell with images, which stays visible when a cell is smaller than a pixel."""
    pairs, counts = np.unique(np.stack([labels, predicted]), axis=1, return_counts=True)
    rows, columns = pairs
    shades = _shades(counts / np.bincount(labels)[rows], rows == columns)
    points = max(2.5, 0.9 * 72 * CELL_INCHES * NAMED / classes)
    panel.scatter(columns, rows, points**2, shades, marker="s", linewidths=0, **_scale())
    panel.set(xlim=(-0.5, classes - 0.5), ylim=(classes - 0.5, -0.5), aspect=1, facecolor=EMPTY)
    panel.set_title(f"All {classes:,} classes, numbered as in per_class.csv")


def _draw_colour_bar(figure: "Figure", panel: "Axes", cells: "AxesImage") -> None:
    bar = figure.colorbar(cells, cax=panel.inset_axes((1.03, 0, 0.04, 1)))
    percentages = np.array([100, 50, 10, 0, 10, 50, 100])
    places = _shades(percentages / 100, np.arange(7) > 3)
    bar.set_ticks(places.tolist(), labels=[f"{percent}%" for percent in percentages])
    bar.set_label("share of the true class\n(red is wrong, blue is right)")
