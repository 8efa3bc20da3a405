"""The picture that `explain` draws: photos, Grad-CAM over them, and a layer's feature maps."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from trainer.analysis.plots import as_picture, new_figure, set_users_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PHOTO_INCHES = 2.2
PAIRS_IN_A_ROW = 3
# The mosaic of feature maps is this many times as wide as it is high.
MOSAIC_ASPECT = 4
HEAT_COLOURS = "inferno"


class Explained(NamedTuple):
    name: str
    caption: str
    pixels: np.ndarray  # uint8 [side, side, 3], as the network saw them
    heat: np.ndarray  # [h, w], from 0 to 1
    maps: dict[int, np.ndarray]  # by channel


def explanation_picture(photos: Sequence[Explained], layer: str) -> Image.Image:
    from matplotlib.cm import ScalarMappable

    has_maps = bool(photos[0].maps)
    across = 1 if has_maps else min(PAIRS_IN_A_ROW, len(photos))
    rows = math.ceil(len(photos) / across)
    widths = [1, 1, MOSAIC_ASPECT] if has_maps else [1, 1] * across
    with new_figure(PHOTO_INCHES * sum(widths) + 0.2, (PHOTO_INCHES + 0.2) * rows + 0.8) as figure:
        grid = figure.add_gridspec(rows + 1, 1, height_ratios=[*[PHOTO_INCHES] * rows, 0.12])
        cells = grid[:rows].subgridspec(rows, len(widths), width_ratios=widths)
        panels = cells.subplots(squeeze=False)
        for panel in panels.flat:
            panel.set_axis_off()
        for own, photo in zip(panels.reshape(rows * across, -1), photos, strict=False):
            _draw_photo(own[0], own[1], photo)
            if has_maps:
                _draw_maps(own[2], photo.maps)
        bar = figure.add_subplot(grid[rows])
        figure.colorbar(ScalarMappable(cmap=HEAT_COLOURS), cax=bar, orientation="horizontal")
        size = "{} x {}".format(*photos[0].heat.shape)
        set_users_text(bar.xaxis.label, f"Grad-CAM at {layer} ({size}), as a share of its peak", 99)
        return as_picture(figure)


def _draw_photo(plain: "Axes", covered: "Axes", photo: Explained) -> None:
    plain.imshow(photo.pixels)
    set_users_text(plain.set_title("", size=9), photo.name, 30)
    # Grey underneath, so that all colour is the heat's.
    extent = covered.imshow(photo.pixels.mean(2), cmap="gray", vmin=0, vmax=255).get_extent()
    covered.imshow(
        photo.heat, HEAT_COLOURS, vmin=0, vmax=1, alpha=0.6, extent=extent, interpolation="bilinear"
    )
    set_users_text(covered.set_title("", size=9), photo.caption, 30)


def _draw_maps(panel: "Axes", maps: dict[int, np.ndarray]) -> None:
    rows = math.ceil(math.sqrt(len(maps) / MOSAIC_ASPECT))
    columns = MOSAIC_ASPECT * rows
    for number, (channel, values) in enumerate(maps.items()):
        top, left = divmod(number, columns)
        extent = (left, left + 0.96, top + 0.96, top)
        panel.imshow(values, cmap="viridis", extent=extent, interpolation="nearest")
        backing = {"facecolor": "black", "alpha": 0.5, "linewidth": 0, "pad": 1}
        panel.text(left + 0.04, top + 0.04, str(channel), c="white", size=7, va="top", bbox=backing)
    panel.set(xlim=(0, columns), ylim=(rows, 0))
    panel.set_title("the channels that vary most, each on its own scale", size=9)
