import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import font_manager
from PIL import ImageColor

from tests.photos import encoded, write
from trainer.analysis import confusion, fonts
from trainer.analysis.filters import draw_filters
from trainer.analysis.sheets import Tile, contact_sheet
from trainer.data.builtin.imagenet import WNIDS
from trainer.data.codecs.decode import Decoding
from trainer.data.storage import Location

BUNDLED = f"{matplotlib.get_data_path()}/fonts/ttf"


@pytest.fixture
def installed(monkeypatch):
    """Makes these the only installed fonts."""

    def clear():
        for function in (fonts.lettering, fonts._installed_fonts, fonts._advise_a_font):
            function.cache_clear()

    def install(*names):
        paths = [f"{BUNDLED}/{name}" for name in names]
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
        clear()

    yield install
    clear()


def test_a_font_that_has_the_letters_is_found(installed):
    installed("missing.ttf", "LastResortHE-Regular.ttf", "cmr10.ttf", "STIXGeneral.ttf")
    assert fonts.lettering("Ü の") == ("Ü の", f"{BUNDLED}/STIXGeneral.ttf")
    assert fonts.lettering("Ünï\ncode") == ("Ünï code", fonts.default_font())


@pytest.mark.filterwarnings("error")  # matplotlib warns of each letter that it draws as a box
def test_letters_that_no_font_has_are_never_boxes(installed, capsys):
    installed("LastResortHE-Regular.ttf", "STIXGeneral.ttf")
    assert fonts.lettering("猫 é").text == "\\u732b é"
    names = ["猫", "の", "$\\frac{", "_x$y$"]
    with matplotlib.rc_context({"text.usetex": True}):
        confusion.confusion_picture(np.arange(4), np.arange(4), names)
        assert matplotlib.rcParams["text.usetex"]
    assert capsys.readouterr().err.count("install one") == 1
    missing = Location("file", "missing.jpg")
    cat, dog = (contact_sheet([Tile(missing, [name])]) for name in "猫犬")
    assert cat.tobytes() != dog.tobytes()


def test_empty_cells_are_drawn():
    labels = np.arange(50) % 5
    pixels = np.asarray(confusion.confusion_picture(labels, labels % 2, list("abcde")))
    is_empty = (pixels == ImageColor.getrgb(confusion.EMPTY)).all(2)
    height, width = ((is_empty.sum(axis) > 40).sum() for axis in (1, 0))
    assert height > 200 and width == pytest.approx(height, abs=6)


def test_one_mistake_shows_among_1000_classes():
    labels = np.repeat(np.arange(1000), 50)
    predicted = np.where(np.arange(50_000) == 123, 777, labels)
    pixels = np.asarray(confusion.confusion_picture(labels, predicted, WNIDS), int)
    overview = pixels[:, : pixels.shape[1] * 2 // 5]
    assert 4 <= (overview[..., 0] - overview[..., 2] > 40).sum() <= 30


def test_sheets_scale_deep_photos_and_show_strips(tmp_path):
    path = write(tmp_path / "strip.png", encoded(np.full((2, 900), 512, np.uint16), "PNG"))
    sheet = contact_sheet([Tile(Location("file", str(path)), [])], decoding=Decoding(1023))
    assert (np.asarray(sheet) == 128).all(2).sum() == 192


def test_filters_tell_a_grey_tower_from_a_coloured_one():
    grey, coloured = torch.randn(48, 1, 11, 11).expand(-1, 3, -1, -1), torch.randn(48, 3, 11, 11)
    kernels = torch.cat([grey, coloured - coloured.mean(1, keepdim=True)])
    picture, selectivity = draw_filters(kernels, towers=2)
    assert selectivity == pytest.approx([0, 1], abs=1e-6)
    top, bottom = np.array_split(np.ptp(picture, axis=2), 2)
    assert (top.any(), bottom.any()) == (False, True)
