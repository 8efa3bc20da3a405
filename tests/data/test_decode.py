import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.photos import encoded, textured
from trainer.data.codecs import decode, jpeg
from trainer.data.codecs.decode import Unreadable, encode_raw, open_photo, whole
from trainer.data.codecs.jpeg import Box


def decoded(data):
    return whole(open_photo(data))


def plain(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


@st.composite
def photos_and_boxes(draw):
    height, width = draw(st.integers(1, 150)), draw(st.integers(1, 150))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    box = Box(top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left)))
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), box


@given(photos_and_boxes(), st.sampled_from([0, 1, 2]), st.booleans(), st.sampled_from([0, 3]))
def test_stopping_early_gives_a_whole_decodes_pixels(case, subsampling, progressive, restarts):
    pixels, box = case
    data = encoded(
        pixels, subsampling=subsampling, progressive=progressive, restart_marker_blocks=restarts
    )
    assert isinstance(open_photo(data), decode.JpegPhoto)
    np.testing.assert_array_equal(open_photo(data).region(box), box.cut(plain(data)))


@settings(max_examples=400)
@given(photos_and_boxes(), st.sampled_from([30, 90, 100]))
def test_spliced_tiles_give_a_whole_decodes_pixels(case, quality):
    pixels, box = case
    record = jpeg.encode_tiled(pixels, quality)
    tiles = -(-len(pixels) // 16) * -(-pixels.shape[1] // 16)
    expected = box.cut(plain(record[12 + 2 * tiles :]))
    np.testing.assert_array_equal(open_photo(memoryview(record)).region(box), expected)


def test_pack_records_keep_their_colours():
    pixels = textured(60, 90)
    np.testing.assert_array_equal(decoded(memoryview(encode_raw(pixels))), pixels)
    assert abs(decoded(memoryview(jpeg.encode_tiled(pixels, 95))) - pixels.astype(int)).mean() < 6


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(textured(20, 40), format, exif=exif)
    np.testing.assert_array_equal(decoded(data), plain(data))
    assert decoded(data).shape[:2] == ((40, 20) if orientation > 4 else (20, 40))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_large_crop_is_decoded_at_lower_resolution(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data, box = encoded(textured(400, 480), exif=exif), Box(40, 64, 256, 272)
    expected = np.asarray(Image.fromarray(box.cut(plain(data))).reduce(4), int)
    assert abs(open_photo(data).region(box, 60) - expected).mean() < 4


def test_a_damaged_exif_block_is_harmless(recwarn):
    exif = Image.Exif()
    exif[274], exif[271] = 6, "a maker with a long name"
    data = encoded(textured(20, 40), exif=exif.tobytes()[:20])
    assert decoded(data).shape == (20, 40, 3)
    assert not recwarn


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("L", (8, 8), 77), "JPEG", (77, 77, 77)),
        (Image.new("RGB", (1, 1), (51, 102, 204)).convert("P"), "GIF", (51, 102, 204)),
        (Image.new("RGBA", (8, 8), (9, 200, 30, 255)), "PNG", (9, 200, 30)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("I;16", (8, 8), 100 * 257), "PNG", (100, 100, 100)),
    ],
)
def test_every_mode_gives_its_colour(image, format, colour):
    assert abs(decoded(encoded(image, format)) - np.array(colour)).max() <= 1


@pytest.mark.parametrize("data", [b"", b"<html>", b"TILE" * 9, encoded(textured(200, 200))[:4000]])
def test_broken_files_are_unreadable_wherever_the_crop_lies(data):
    with pytest.raises(Unreadable):
        open_photo(data).region(Box(0, 0, 4, 4))


@given(st.lists(st.tuples(st.integers(0, 800), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_pixels_or_a_reason(changes):
    data = bytearray(encoded(textured(30, 40)))
    for at, value in changes:
        data[at] = value
    try:
        photo = open_photo(bytes(data))
        assert photo.region(Box(0, 0, 1, 1)).shape == (1, 1, 3)
    except Unreadable as error:
        assert str(error)


def test_a_huge_image_is_refused_before_it_is_decoded():
    data = bytearray(encoded(textured(16, 16)))
    at = jpeg.read_header(bytes(data)).size_at
    data[at : at + 4] = b"\xf0\x00\xf0\x00"
    with pytest.raises(Unreadable, match="limit"):
        open_photo(bytes(data))


def test_awkward_real_files(awkward_files):
    for path in awkward_files:
        data = path.read_bytes()
        if path.name == "monkey12.jpg":
            with pytest.raises(Unreadable):
                decoded(data)
            continue
        image, got = ImageOps.exif_transpose(Image.open(path)), decoded(data)
        if image.mode.startswith("I;16"):
            samples = np.asarray(image)[..., None]
            expected = np.where(samples == image.info.get("transparency", -1), 255, samples / 257)
        else:
            rgba = np.asarray(
                image.convert("RGB" if image.mode == "LAB" else "RGBA").convert("RGBA"), float
            )
            expected = 255 + (rgba[..., :3] - 255) * rgba[..., 3:] / 255
        assert got.shape == (image.height, image.width, 3), path
        assert abs(got - expected).max() <= 1, path
