from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.photos import textured, write
from tests.runs import settings
from trainer.data.codecs.decode import FULL_RANGE, DecodedPhoto
from trainer.data.fitting import white_level
from trainer.data.fitting.preprocessing import fit_preprocessing
from trainer.data.fitting.white_level import measure_white_level
from trainer.data.index import Entry, Index
from trainer.data.transforms.colour import ViewInput
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.migrate.checkpoints import upgraded_checkpoint
from trainer.system.errors import UserError

PLAIN = Preprocessing(32, 37, [0.0] * 3, [1.0] * 3)


def index_of(folder, images, suffix=".png", labels=None):
    entries = []
    for number, samples in enumerate(images):
        write(folder / f"{number}{suffix}", cv2.imencode(suffix.lower(), samples)[1].tobytes())
        entries.append(Entry(f"{number}{suffix}", labels[number] if labels else "a"))
    return Index.build(folder, "files", entries)


def deep(peak, shape=(40, 40)):
    return np.random.default_rng(peak).integers(peak // 2, peak + 1, shape).astype(np.uint16)


def seen(preprocessing, crops, pixels):
    views = preprocessing.views(crops)
    out = np.empty(views.shape, np.uint8)
    views(DecodedPhoto(pixels), (), out)
    images = ViewInput(preprocessing, crops, torch.device("cpu"))(torch.from_numpy(out)[None])
    assert len(images) == views.count
    return images.permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("shape, suffix", [((40, 40), ".png"), ((40, 40, 3), ".tiff")])
@pytest.mark.parametrize("peak, level", [(90, 255), (500, 511), (4095, 4095), (40_000, 65535)])
def test_the_white_level_holds_the_brightest_image(tmp_path, shape, suffix, peak, level):
    images = [deep(peak // 8, shape), deep(peak, shape), textured(40, 40)]
    assert measure_white_level(index_of(tmp_path, images, suffix)) == level


def test_stuck_pixels_do_not_set_the_level_and_sparse_spots_do(tmp_path):
    stuck, spots = deep(1000), np.zeros((40, 40), np.uint16)
    stuck[3, :4], spots[3, :4] = 65535, 3000
    assert measure_white_level(index_of(tmp_path, [deep(900), stuck])) == 1023
    assert measure_white_level(index_of(tmp_path, [spots])) == 4095


def test_a_rare_bright_class_is_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(white_level, "MOST_FILES", 2)
    index = index_of(tmp_path, [deep(200)] * 30 + [deep(4000)], labels="a" * 30 + "b")
    assert measure_white_level(index) == 4095


def test_sets_of_8_bits_keep_the_full_range_and_jpegs_are_not_read(tmp_path, monkeypatch):
    assert measure_white_level(index_of(tmp_path, [textured(8, 8)])) == FULL_RANGE
    monkeypatch.setattr(white_level, "read", None)
    for suffix in (".jpg", ".JPEG"):
        assert measure_white_level(index_of(tmp_path, [textured(8, 8)], suffix)) == FULL_RANGE


def test_statistics_are_measured_at_the_sets_level(tmp_path):
    index = index_of(tmp_path, [np.full((40, 40), 800, np.uint16)] * 2)
    preprocessing, axes = fit_preprocessing(settings("augment=alexnet").augment, 32, index, 0)
    assert (preprocessing.white_level, axes.shape) == (1023, (3, 3))
    assert preprocessing.mean_image.unique().tolist() == [round(800 / 1023 * 255)]
    with pytest.raises(UserError, match="add augment=alexnet"):
        fit_preprocessing(settings().augment, 32, index, 0, preprocessing)


def test_fine_tuning_keeps_the_normalisation_and_takes_the_new_runs_views(tmp_path):
    inherited = replace(PLAIN, white_level=1023, whole=True, mirrors=False, interpolation="bicubic")
    index = index_of(tmp_path, [textured(40, 40)])
    got, axes = fit_preprocessing(settings().augment, 64, index, 0, inherited)
    assert axes is None
    assert got.as_dict() == Preprocessing(64, 74, PLAIN.mean, PLAIN.std, "bicubic").as_dict()


@pytest.mark.parametrize(
    "size, crop, is_told",
    [((20, 100), "resized", True), ((20, 100), "whole", False), ((36, 64), "resized", False)],
)
def test_strips_are_told_of_the_whole_image(tmp_path, capsys, size, crop, is_told):
    index = index_of(tmp_path, [textured(*size), textured(*size[::-1]), textured(20, 20)])
    preprocessing, _ = fit_preprocessing(settings(f"augment.crop={crop}").augment, 32, index, 0)
    assert preprocessing.whole == (crop == "whole")
    assert ("augment.crop=whole" in capsys.readouterr().err) == is_told


@pytest.mark.parametrize("crops", [1, 10, 144])
@pytest.mark.parametrize("mirrors", [True, False])
def test_every_view_of_a_whole_image_shows_all_of_it(crops, mirrors):
    pixels = textured(20, 150)
    squashed = np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BILINEAR))
    expected = [squashed, squashed[:, ::-1]] if mirrors and crops > 1 else [squashed]
    got = seen(replace(PLAIN, whole=True, mirrors=mirrors), crops, pixels)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("crops", [10, 144])
def test_a_run_without_flips_gets_the_unmirrored_half(tmp_path, crops):
    pixels = textured(50, 70)
    augment = settings("augment.flip=none").augment
    fitted, _ = fit_preprocessing(augment, 32, index_of(tmp_path, [pixels]), 0)
    both = seen(replace(fitted, mirrors=True), crops, pixels)
    np.testing.assert_array_equal(seen(fitted, crops, pixels), both[: crops // 2])


def test_saved_forms_old_and_new_open():
    old = {"crop": 32, "resize": 37, "mean": PLAIN.mean, "std": PLAIN.std, "mean_image": None}
    assert Preprocessing.from_dict(old).as_dict() == PLAIN.as_dict()
    run = {"format": 1, "config": {"augment": {"flip": "none"}}, "preprocessing": old}
    assert not Preprocessing.from_dict(upgraded_checkpoint(run)["preprocessing"]).mirrors
    new = replace(PLAIN, whole=True, mirrors=False, white_level=4095).as_dict()
    assert Preprocessing.from_dict(new).as_dict() == new
