import numpy as np
import pytest
import torch
import torchvision.transforms.functional as TF
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import RandomResizedCrop

from tests.photos import encoded, textured, write
from tests.runs import settings
from trainer.data.codecs.decode import DecodedPhoto
from trainer.data.fitting import statistics
from trainer.data.loading.loader import Loader
from trainer.data.sampler import Sampler
from trainer.data.transforms.colour import ColourChanges, ViewInput
from trainer.data.transforms.crops import DRAWS, FLIP, PCA, PHOTOMETRIC, TrainingCrop, shrink
from trainer.data.transforms.preprocessing import Preprocessing
from trainer.data.transforms.views import Views
from trainer.data.unlabelled import open_images

CPU = torch.device("cpu")
sides = st.integers(1, 300)


def cut(transform, pixels, draws=()):
    out = np.empty(transform.shape, np.uint8)
    transform(DecodedPhoto(pixels), draws, out)
    return out


def sampler(*words, images=40, batch=8, crop=32):
    return Sampler(images, batch, 10, 0, settings(*words).augment, crop, 32)


def test_crops_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    image, scale, ratio = torch.empty(3, 375, 500), [0.08, 1], [3 / 4, 4 / 3]
    theirs = [RandomResizedCrop.get_params(image, scale, ratio) for _ in range(4000)]
    draws = np.random.default_rng(0).random((4000, DRAWS))
    ours = TrainingCrop(224).boxes(np.full(4000, 375), np.full(4000, 500), draws)
    quantiles = (np.quantile(boxes, [0.1, 0.5, 0.9], axis=0) for boxes in (ours, theirs))
    np.testing.assert_allclose(*quantiles, atol=12)


@given(sides, sides, st.integers(0, 99), st.sampled_from(["resized", "square", "whole"]))
def test_any_photo_fills_its_crop(height, width, seed, kind):
    pixels = np.full((height, width, 3), (10, 120, 250), np.uint8)
    draws = np.random.default_rng(seed).random(DRAWS)
    got = cut(TrainingCrop(24, kind, interpolation="random"), pixels, draws)
    assert abs(got - np.array([10, 120, 250])).max() <= 1


@pytest.mark.parametrize("side", [150, 90, 70, 30])
def test_shrinking_is_antialiased_like_pillow(side):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    expected = np.asarray(Image.fromarray(noise).resize((side, side), Image.Resampling.BILINEAR))
    assert shrink(noise, side, side).std() < 1.5 * expected.std()
    assert np.corrcoef(shrink(noise, side, side).ravel(), expected.ravel())[0, 1] > 0.85


@given(st.integers(20, 200), st.integers(20, 200), st.sampled_from(["bilinear", "bicubic"]))
def test_one_and_ten_crops_match_torchvision(height, width, method):
    pixels = textured(height, width)
    resized = TF.resize(Image.fromarray(pixels), 37, TF.InterpolationMode(method))
    preprocessing = Preprocessing(32, 37, [0.0] * 3, [1.0] * 3, method)
    for crops, expected in (
        (1, [TF.center_crop(resized, 32)]),
        (10, TF.ten_crop(TF.center_crop(resized, 37), 32)),
    ):
        expected = torch.stack([TF.pil_to_tensor(view) for view in expected]).float()
        got = ViewInput(preprocessing, crops, CPU)(
            torch.from_numpy(cut(preprocessing.views(crops), pixels))[None]
        )
        assert torch.equal(got, expected)


def test_a_long_strip_is_not_resized_whole():
    pixels = textured(2, 60_000)
    got = cut(Views(2000, 2000), pixels)[0]
    assert abs(got.mean((0, 1)) - pixels[:, 29_999:30_001].mean((0, 1))).max() < 3


@pytest.mark.parametrize("size", [(300, 420), (420, 300)])
def test_144_crops_follow_section_7(size):
    pixels, expected = textured(*size), []
    for short in (256, 288, 320, 352):
        resized = TF.resize(Image.fromarray(pixels), short)
        first, _, _, last, middle = TF.five_crop(resized, short)
        for square in (first, middle, last):
            expected += [*TF.five_crop(square, 224), TF.resize(square, 224)]
    got = cut(Views(224, 256, 144), pixels)
    assert len(got) == 72
    np.testing.assert_array_equal(got, np.stack(expected))


def test_mean_image_and_pca_match_numpy(tmp_path):
    images = [textured(16, 16, seed) // [1, 2, 3] for seed in range(9)]
    for number, pixels in enumerate(images):
        wide = np.pad(pixels.astype(np.uint8), ((0, 0), (4, 4), (0, 0)))
        write(tmp_path / f"{number}.png", encoded(wide, "PNG"))
    write(tmp_path / "broken.png", b"")
    with Loader(0) as loader:
        mean_image, axes = statistics.measure(open_images([str(tmp_path)]), 16, loader)
    np.testing.assert_allclose(mean_image, np.mean(images, 0), rtol=1e-6)
    covariance = np.cov(np.reshape(images, (-1, 3)).T / 255, bias=True)
    vectors, values, _ = np.linalg.svd(covariance)
    np.testing.assert_allclose(abs(axes), abs(255 * values[:, None] * vectors.T), rtol=1e-4)


def test_pca_noise_adds_one_colour_to_each_image():
    augment, axes = settings("augment.pca_noise=0.1").augment, torch.randn(3, 3)
    draws = torch.tensor(next(sampler().requests(0)).draws).float()
    preprocessing = Preprocessing(4, 4, [0.0] * 3, [1.0] * 3)
    got = ColourChanges(preprocessing, augment, axes, CPU)(
        torch.zeros(8, 4, 4, 3).byte(), draws
    ).normalized()
    shifts = torch.stack(
        [sum(0.1 * a * p for a, p in zip(row[PCA], axes, strict=True)) for row in draws]
    )
    torch.testing.assert_close(got, shifts[:, :, None, None].expand(-1, -1, 4, 4))


def test_the_mean_image_is_cut_and_mirrored_with_the_photo():
    pixels, augment = textured(64, 64), settings("augment=alexnet").augment
    preprocessing = Preprocessing(
        56, 64, [0.0] * 3, [1.0] * 3, mean_image=torch.tensor(pixels).float()
    )
    request = next(sampler("augment=alexnet", crop=56, batch=40).requests(0))
    crops = torch.from_numpy(
        np.stack([cut(request.transform, pixels, draws) for draws in request.draws])
    )
    assert len(crops.unique(dim=0)) > 30
    assert (
        not ColourChanges(preprocessing, augment, None, CPU)(
            crops, torch.tensor(request.draws).float()
        )
        .normalized()
        .any()
    )
    views = torch.from_numpy(cut(preprocessing.views(10), pixels))[None]
    assert not ViewInput(preprocessing, 10, CPU)(views).any()


def test_photometric_distortion_matches_torchvision():
    pixels = torch.from_numpy(textured(8, 8) // 6 + 60)[None]
    draws = torch.tensor(next(sampler().requests(0)).draws[:1]).float()
    preprocessing = Preprocessing(8, 8, [0.0] * 3, [255.0] * 3)
    got = ColourChanges(preprocessing, settings("augment=googlenet").augment, None, CPU)(
        pixels, draws
    ).normalized()
    expected = pixels.permute(0, 3, 1, 2) / 255
    changes = TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation
    for change, draw in zip(changes, draws[0, PHOTOMETRIC], strict=True):
        expected = change(expected, 0.5 + float(draw))
    torch.testing.assert_close(got, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_divide_the_same_batches(ranks):
    parts = [list(sampler().requests(7, rank, ranks)) for rank in range(ranks)]
    for whole, *shares in zip(list(sampler().requests(5))[2:], *parts, strict=True):
        np.testing.assert_array_equal(np.concatenate([share.rows for share in shares]), whole.rows)
        np.testing.assert_array_equal(
            np.concatenate([share.draws for share in shares]), whole.draws
        )


def test_epochs_visit_each_image_once_with_new_draws():
    epochs = [list(sampler().requests(step)) for step in (0, 5)]
    rows = [np.concatenate([request.rows for request in epoch]).tolist() for epoch in epochs]
    assert sorted(rows[0]) == sorted(rows[1]) == list(range(40))
    assert rows[0] != rows[1]
    draws = np.concatenate([request.draws for epoch in epochs for request in epoch])
    assert len(np.unique(draws)) == draws.size


def test_alternating_flips_show_both_sides_in_two_epochs():
    flips = np.zeros(40)
    for step in (0, 5):
        for request in sampler("augment.flip=alternate").requests(step):
            flips[request.rows] += request.draws[:, FLIP] < 0.5
    assert (flips == 1).all()


def test_progressive_crops_grow_to_full_size():
    sizes = list(map(sampler("augment.start_scale=0.5", crop=224).crop_at, range(50)))
    assert sizes == sorted(sizes)
    assert (sizes[0], set(sizes[41:])) == (112, {224})


@pytest.mark.parametrize("crop, start", [(112, 64), (64, 48), (40, 40)])
def test_small_crops_do_not_start_tiny(crop, start):
    assert sampler("augment.start_scale=0.6", crop=crop).crop_at(0) == start
