"""Runs' learning curves, against epochs or seconds. Seeds share a line and a band."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from trainer.analysis.comparison import Group
from trainer.analysis.plots import as_picture, new_figure, set_users_text
from trainer.analysis.runs import Line, Run, validation_figures
from trainer.config.commands.compare import CURVES
from trainer.system.errors import UserError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL_INCHES = (5.2, 3.8)
PANELS_IN_A_ROW = 3
LONGEST_LABEL = 60
# Each of matplotlib's ten colours is used with each of these.
DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)))
MOST_MARKED_POINTS = 20


def curves_picture(groups: Sequence[Group], curves: Sequence[str], against: str) -> Image.Image:
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    labels = _labels(groups)
    across = min(len(curves), PANELS_IN_A_ROW)
    down = math.ceil(len(curves) / across)
    width = PANEL_INCHES[0] * across
    label_inches = 0.8 + 0.08 * min(LONGEST_LABEL, max(map(len, labels)))
    legend_columns = max(1, int(width / label_inches))
    height = PANEL_INCHES[1] * down + 0.2 * math.ceil(len(groups) / legend_columns) + 0.2
    with new_figure(width, height) as figure:
        for number, curve in enumerate(curves, 1):
            panel = figure.add_subplot(down, across, number)
            _draw_panel(panel, groups, curve, against)
            panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        handles = [Line2D([], [], **_style(number)) for number in range(len(groups))]
        legend = figure.legend(
            handles, ["run"] * len(groups), loc="outside lower center", ncols=legend_columns
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            set_users_text(text, label, LONGEST_LABEL)
        return as_picture(figure)


def mean_curve(runs: Sequence[Run], curve: str, against: str) -> np.ndarray:
    """Rows of position, mean and standard deviation, at the epochs that all the runs measured."""
    points = [_points(run, curve, against) for run in runs]
    epochs = [epoch for epoch in points[0] if all(epoch in other for other in points)]
    values = np.array([[own[epoch] for epoch in epochs] for own in points])
    values = values.reshape(len(runs), len(epochs), 2)
    spread = values[..., 1].std(0, ddof=1) if len(runs) > 1 else np.zeros(len(epochs))
    return np.column_stack([values.mean(0), spread])


def _draw_panel(panel: "Axes", groups: Sequence[Group], curve: str, against: str) -> None:
    drawn = [mean_curve(group.runs, curve, against) for group in groups]
    has_only_epoch_0 = all(run.history and not run.epochs for g in groups for run in g.runs)
    if not (any(map(len, drawn)) or has_only_epoch_0):
        raise UserError(f"none of these runs has recorded {curve}", "change curves=")
    for number, points in enumerate(drawn):
        position, mean, spread = points.T
        style = _style(number)
        marker = "." if len(points) <= MOST_MARKED_POINTS else ""
        panel.plot(position, mean, marker=marker, **style)
        if spread.any():
            panel.fill_between(
                position, mean - spread, mean + spread, color=style["color"], alpha=0.2, lw=0
            )
    panel.set(xlabel=against, ylabel=CURVES[curve])
    panel.grid(alpha=0.3)


def _points(run: Run, curve: str, against: str) -> dict[int, tuple[float, float]]:
    points = {}
    elapsed = accumulate(line["seconds"] for line in run.history)
    for line, seconds in zip(run.history, elapsed, strict=True):
        value = _value(line, curve)
        if value is not None:
            points[line["epoch"]] = (seconds if against == "seconds" else line["epoch"], value)
    return points


def _value(line: Line, curve: str) -> float | None:
    if curve.endswith("_error"):
        top1 = _value(line, curve.replace("_error", "_top1"))
        return None if top1 is None else 100 - top1
    if curve.startswith("val_"):
        return validation_figures(line).get(curve.removeprefix("val_"))
    return line.get(curve)


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "linestyle": DASHES[number // 10 % len(DASHES)]}


def _labels(groups: Sequence[Group]) -> list[str]:
    """The settings that differ, if they are short and tell the groups apart; or the folders."""
    words = [group.words for group in groups]
    if all(words) and len(set(words)) == len(words) and max(map(len, words)) <= LONGEST_LABEL:
        return words
    return [group.name for group in groups]
