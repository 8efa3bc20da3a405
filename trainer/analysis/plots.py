"""What the matplotlib pictures share. It is imported only when one is drawn, and pyplot never."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from trainer.analysis.fonts import lettering

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.text import Text

DOTS_PER_INCH = 110


@contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """In inches. Inside it a caller's own style is set aside, and $ is only a dollar sign."""
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", {"text.parse_math": False, "font.size": 9}]):
        yield Figure((width, height), DOTS_PER_INCH, layout="constrained")


def as_picture(figure: "Figure") -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def set_users_text(label: "Text", text: str, longest: int = 40) -> None:
    """Shortens the text in the middle, since names often differ at the end, and finds its font."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}...{text[3 - longest // 2 :]}"
    shown, font = lettering(text)
    properties = label.get_fontproperties().copy()
    properties.set_file(Path(font))
    label.set_text(shown)
    label.set_fontproperties(properties)
