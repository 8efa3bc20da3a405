import io
import subprocess
import sys
import warnings

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from tests.photos import encoded, textured
from trainer.data.codecs import decode, heic, jpeg
from trainer.data.codecs.decode import (
    Decoding,
    Unreadable,
    encode_raw,
    open_photo,
    photo_from,
    whole,
)
from trainer.data.codecs.jpeg import Box
from trainer.system.processes import owning_process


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
    for known_sound in (False, True):
        photo = open_photo(data, known_sound=known_sound)
        np.testing.assert_array_equal(photo.region(box), box.cut(plain(data)))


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
    got = open_photo(data).region(box, 60)
    assert abs(got - expected).mean() < 4
    np.testing.assert_array_equal(open_photo(data, known_sound=True).region(box, 60), got)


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


KINDS_OF_JPEG = {
    "baseline": lambda pixels: encoded(pixels),
    "optimized": lambda pixels: encoded(pixels, optimize=True, subsampling=0),
    "progressive": lambda pixels: encoded(pixels, progressive=True),
    "restarts": lambda pixels: encoded(pixels, restart_marker_rows=1),
    "grey": lambda pixels: encoded(pixels[..., 0]),
    "cmyk": lambda pixels: encoded(Image.fromarray(pixels).convert("CMYK")),
}
UNTIDY = {
    "tidy": lambda data: data,
    "after the start": lambda data: data[:2] + b"\1\2\3" + data[2:],
    "between segments": lambda data: data.replace(b"\xff\xdb", b"\x91\0\xa3\xff\xdb", 1),
    "before the scan": lambda data: data.replace(b"\xff\xda", b"stray\xff\xda", 1),
    "padding": lambda data: data[:-2] + bytes(300) + data[-2:],
    "text": lambda data: data[:-2] + b"made by a camera " * 4 + data[-2:],
    "a few bytes": lambda data: data[:-2] + bytes(range(200, 212)) + data[-2:],
    "a trailer": lambda data: data + bytes(range(256)),
    "both": lambda data: data[:-2] + bytes(range(200, 212)) + data[-2:] + bytes(256),
    "a new JFIF": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
}


def noisy(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (160, 200, 3), np.uint8)


@pytest.mark.parametrize("kind", KINDS_OF_JPEG)
@pytest.mark.parametrize("untidy", UNTIDY)
def test_stray_bytes_change_nothing_and_hide_no_damage(kind, untidy):
    data = KINDS_OF_JPEG[kind](noisy())
    np.testing.assert_array_equal(decoded(UNTIDY[untidy](data)), plain(data))
    at = len(data) * 2 // 3
    for damaged in (
        data[:at] + np.random.default_rng(0).bytes(4096) + data[at + 4096 :],
        data[:at] + bytes(4096) + data[at + 4096 :],
        data[:at] + data[at + 4096 :],
        data[:at] + data[-2:],
    ):
        with pytest.raises(Unreadable, match="damaged JPEG"):
            open_photo(UNTIDY[untidy](damaged)).region(Box(0, 0, 16, 16), 2)


@pytest.mark.parametrize("at", [0.3, 0.6, 1])
def test_zeros_that_end_the_image_early_are_not_taken_for_stray_bytes(at):
    data = encoded(noisy(), quality=100)
    end = int(at * (len(data) - 2))
    damaged = data[: end - 4096] + bytes(4096) + data[end:]
    with pytest.raises(Unreadable, match="extraneous bytes"):
        decoded(damaged)


@pytest.mark.parametrize("kind, marker", [("progressive", b"\xff\xc4"), ("restarts", b"\xff\xd0")])
def test_padding_inside_the_image_data_is_harmless(kind, marker):
    data = KINDS_OF_JPEG[kind](noisy())
    at = data.rindex(marker)
    np.testing.assert_array_equal(decoded(data[:at] + bytes(40) + data[at:]), plain(data))


def test_unused_scan_fields_may_be_zero():
    data = encoded(noisy())
    end = jpeg.read_header(data).length
    np.testing.assert_array_equal(decoded(data[: end - 3] + bytes(3) + data[end:]), plain(data))


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm", ".jp2"])
def test_deep_colour_keeps_its_low_bits(suffix):
    samples = np.random.default_rng(0).integers(0, 1024, (40, 48, 3), np.uint16)
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    data = cv2.imencode(suffix, samples[..., ::-1], lossless)[1].tobytes()
    np.testing.assert_array_equal(decode.deep_samples(data), samples)
    np.testing.assert_array_equal(
        whole(open_photo(data, Decoding(1023))), np.rint(samples / 1023 * 255)
    )
    opened = photo_from(Image.open(io.BytesIO(data)), Decoding(1023))
    np.testing.assert_array_equal(whole(opened), np.rint(samples / 1023 * 255))
    np.testing.assert_array_equal(decoded(data), plain(data))
    shallow = cv2.imencode(suffix, textured(40, 48), lossless)[1].tobytes()
    assert decode.deep_samples(shallow) is None
    np.testing.assert_array_equal(whole(open_photo(shallow, Decoding(1023))), plain(shallow))


def test_deep_colour_is_laid_over_white():
    samples = np.array([[[0, 0, 1023, 65535], [0, 0, 0, 0]]], np.uint16)
    data = cv2.imencode(".png", samples)[1].tobytes()
    assert whole(open_photo(data, Decoding(1023))).tolist() == [[[255, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_deep_colour_tiffs_are_turned_upright_once(orientation):
    samples = textured(20, 40).astype(np.uint16) * 257
    data = cv2.imencode(".tiff", samples)[1].tobytes()
    # OpenCV writes no orientation, so its tag for planar configuration is replaced by one.
    planar, turned = (b"%b\1\3\0\1\0\0\0%c" % tag for tag in ((b"\x1c", 1), (b"\x12", orientation)))
    data = data.replace(planar, turned)
    assert plain(data).shape[0] == (40 if orientation > 4 else 20)
    np.testing.assert_array_equal(whole(open_photo(data, Decoding(65534))), plain(data))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_photos_are_decoded_upright(orientation):
    pillow_heif = pytest.importorskip("pillow_heif")
    image = Image.fromarray(textured(48, 80))
    image.getexif()[274] = orientation
    file, exif = io.BytesIO(), image.getexif().tobytes()
    pillow_heif.encode("RGB", image.size, image.tobytes(), file, quality=95, chroma=444, exif=exif)
    assert orientation == 1 or b"irot" in file.getvalue()  # how a phone stores the turn
    expected = np.asarray(ImageOps.exif_transpose(image), int)
    assert abs(decoded(file.getvalue()) - expected).mean() < 4
    with pytest.raises(Unreadable):
        decoded(file.getvalue()[:-200])


def test_heic_without_its_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert not heic.heic_available()
    with pytest.raises(Unreadable, match=r"HEIC.*\[heic\]"):
        decoded(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(200))


def test_a_callers_images_follow_the_rules_for_files():
    exif = Image.Exif()
    exif[274] = 6
    rgba = np.dstack([textured(20, 30), textured(20, 30, 1)[..., 0]])
    deep = Image.fromarray(rgba[..., 0].astype(np.uint16) * 4)
    for data in (encoded(rgba[..., :3], exif=exif), encoded(rgba, "PNG"), encoded(deep, "PNG")):
        got = whole(photo_from(Image.open(io.BytesIO(data)), Decoding(1023)))
        np.testing.assert_array_equal(got, whole(open_photo(data, Decoding(1023))))
    for array in (rgba, rgba[:, ::-1, :3], rgba[..., 0]):
        np.testing.assert_array_equal(whole(photo_from(array)), decoded(encoded(array, "PNG")))
    assert whole(photo_from(rgba[..., :1])).shape == (20, 30, 3)
    for wrong in (rgba / 255, rgba.transpose(2, 0, 1), rgba[None], rgba[:0]):
        with pytest.raises(Unreadable):
            photo_from(wrong)


def turned_files():
    exif = Image.Exif()
    exif[274] = 6
    return [encoded(textured(20, 40), format, exif=exif) for format in ("JPEG", "PNG")]


def test_a_callers_pillow_settings_are_not_changed_and_pass_no_damage(monkeypatch):
    files, cut = turned_files(), encoded(noisy())[:4000]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)  # Pillow only warns up to twice this
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    filters = list(warnings.filters)
    assert [decoded(data).shape for data in files] == [(40, 20, 3)] * 2
    with pytest.raises(Unreadable):
        decoded(cut)
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (500, filters)
    monkeypatch.setattr(decode, "MAX_PIXELS", 799)
    with pytest.raises(Unreadable, match="limit of 799"):
        decoded(files[1])


def test_a_photo_past_the_callers_limit_is_unreadable_and_never_left_unturned(monkeypatch):
    files = turned_files()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for data in files:
        with pytest.raises(Unreadable, match="limit of 200"):
            decoded(data)
    with owning_process():
        assert [decoded(data).shape for data in files] == [(40, 20, 3)] * 2


def test_importing_leaves_pillow_and_torch_alone():
    program = (
        "import sys; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; "
        "import trainer.data.fitting.decoding; "
        "assert Image.MAX_IMAGE_PIXELS == limit and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
