"""Bytes in any photo format -> upright RGB. Every command decodes through `open_photo`.

The format comes from the bytes. EXIF orientation is applied, transparency is laid over a ground,
16-bit samples are scaled to 8, and embedded colour profiles are ignored.
"""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from trainer.data.codecs import deep, heic, jpeg
from trainer.data.codecs.damage import find_damage
from trainer.data.codecs.jpeg import Box, Bytes, Pixels
from trainer.data.codecs.jpeg import Unreadable as Unreadable
from trainer.system.processes import owns_process

MAX_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
# The 16-bit sample that becomes white, unless the training set uses less of the range.
FULL_RANGE = 65535
RAW_MAGIC = b"RAW8"
_RAW_HEADER = struct.Struct("<4sII")
# Two threads inside catch_warnings can leave the process with each other's filters.
_WARNINGS_LOCK = threading.RLock()


class Decoding(NamedTuple):
    """What a set's images need beyond their own bytes. Weights and packs store it."""

    white_level: int = FULL_RANGE
    # What transparency is laid over: "white" or "black"; or "ignore", to drop it.
    alpha: str = "white"


PLAIN = Decoding()


class Photo(Protocol):
    height: int
    width: int

    def region(self, box: Box, enough: int | None = None) -> Pixels:
        """The pixels of `box`; possibly fewer of them, but `enough` or more on each side."""


class DecodedPhoto:
    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self.height, self.width = pixels.shape[:2]

    def region(self, box: Box, enough: int | None = None) -> Pixels:
        return box.cut(self.pixels)


class JpegPhoto:
    """Decodes to the end, to find any damage, unless the file is known to be sound."""

    def __init__(self, data: bytes, header: jpeg.Header, known_sound: bool) -> None:
        _check_size(header.height, header.width)
        self.data = data
        self.header = header
        self.known_sound = known_sound
        self.orientation = 1
        if header.has_metadata:
            with _pillow_errors():
                self.orientation = _orientation(_open_image(data))
        is_turned = self.orientation >= 5
        self.height = header.width if is_turned else header.height
        self.width = header.height if is_turned else header.width

    def region(self, box: Box, enough: int | None = None) -> Pixels:
        spare = min(box.height, box.width) // enough if enough else 1
        reduction = next((factor for factor in (8, 4, 2) if spare >= factor), 1)
        if not self.known_sound:
            with suppress(ValueError):
                pixels = jpeg.decode_strictly(self.data, self.header, reduction)
                return box.cut(_upright(pixels, self.orientation), reduction)
            _check_for_damage(self.data)
        rows = box.top + box.height if self.orientation <= 2 else self.header.height
        try:
            pixels = jpeg.decode_top(self.data, self.header, rows, reduction)
        except ValueError:  # unusual subsampling, which Pillow reads
            return box.cut(_decode_with_pillow(self.data))
        return box.cut(_upright(pixels, self.orientation), reduction)


def open_photo(data: Bytes, decoding: Decoding = PLAIN, known_sound: bool = False) -> Photo:
    """`known_sound` says that these bytes were decoded before, which saves looking for damage."""
    if _is_pack_record(data):
        return _open_pack_record(data)
    data = bytes(data)
    if header := jpeg.read_header(data):
        return JpegPhoto(data, header, known_sound)
    return DecodedPhoto(_decode_with_pillow(data, decoding))


def photo_from(image: Image.Image | np.ndarray, decoding: Decoding = PLAIN) -> Photo:
    """A caller's Pillow image or uint8 array, by the rules for files. Neither is changed."""
    with _pillow_errors():
        if isinstance(image, np.ndarray):
            image = _array_as_image(image)
        _check_size(image.height, image.width)
        if decoding.white_level != FULL_RANGE and (data := deep.unloaded_colour_file(image)):
            return open_photo(data, decoding)
        return DecodedPhoto(_upright(_to_rgb(image, decoding), _orientation(image)))


def whole(photo: Photo, enough: int | None = None) -> Pixels:
    return photo.region(Box(0, 0, photo.height, photo.width), enough)


def stored_sides(data: Bytes) -> tuple[int, int]:
    """Height and width from the header alone, before any EXIF orientation."""
    if _is_pack_record(data):
        photo = _open_pack_record(data)
        return photo.height, photo.width
    with _pillow_errors():
        image = _open_image(bytes(data))
    return image.height, image.width


def deep_samples(data: bytes) -> np.ndarray | None:
    """The unscaled grey or colour samples of an image with more than 8 bits; otherwise None."""
    with _pillow_errors():
        image = _open_image(data)
        if deep.is_deep_colour(image, data):
            return deep.colour_samples(data)[..., :3]
        if not deep.is_deep_grey(image):
            return None
        samples = np.asarray(image)
        if "transparency" in image.info:
            return np.where(samples == image.info["transparency"], 0, samples)
        return samples


def transparent_pixels(data: bytes) -> Pixels | None:
    """RGBA, or None for an image without transparency, which is not decoded."""
    with _pillow_errors():
        image = _open_image(data)
        is_plain = image.has_transparency_data and not deep.is_deep_grey(image)
        return np.asarray(image.convert("RGBA")) if is_plain else None


def encode_raw(pixels: Pixels) -> bytes:
    return _RAW_HEADER.pack(RAW_MAGIC, *pixels.shape[:2]) + pixels.tobytes()


def _is_pack_record(data: Bytes) -> bool:
    # Only a pack's records, which have passed a checksum, arrive as memoryviews.
    return isinstance(data, memoryview) and data[:4] in (jpeg.TILED_MAGIC, RAW_MAGIC)


@jpeg.record_errors()
def _open_pack_record(record: Bytes) -> Photo:
    photo: Photo
    if record[:4] == jpeg.TILED_MAGIC:
        photo = jpeg.TiledPhoto(record)
    else:
        _, height, width = _RAW_HEADER.unpack_from(record)
        pixels = np.frombuffer(record, np.uint8, offset=_RAW_HEADER.size)
        photo = DecodedPhoto(pixels.reshape(height, width, 3))
    if not photo.height * photo.width:
        raise ValueError("it has no pixels")
    return photo


@contextmanager
def _pillow_errors() -> Iterator[None]:
    """Pillow's decoders warn of damaged tags, and raise many types on damaged files."""
    try:
        with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        reason = " ".join(str(error).split())
        raise Unreadable(reason or type(error).__name__) from None


def _open_image(data: bytes) -> Image.Image:
    """Opens without decoding. In a Python caller's process, its own Pillow limit also applies."""
    if owns_process():
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    image = heic.open_heic(data) if heic.is_heic(data) else _identify(data)
    _check_size(image.height, image.width)
    return image


def _identify(data: bytes) -> Image.Image:
    if data.startswith(jpeg.START_OF_IMAGE):  # Pillow skips stray bytes anywhere but here
        data = jpeg.START_OF_IMAGE + data[data.find(b"\xff", 2) :]
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise Unreadable("not an image in a supported format" if data else "empty file") from None


def _decode_with_pillow(data: bytes, decoding: Decoding = PLAIN) -> Pixels:
    with _pillow_errors():
        image = _open_image(data)
        if image.format in ("JPEG", "MPO"):
            _check_for_damage(data)
        if decoding.white_level != FULL_RANGE and deep.is_deep_colour(image, data):
            # Like Pillow, OpenCV turns a TIFF upright as it reads.
            orientation = 1 if image.format == "TIFF" else _orientation(image)
            image = deep.colour_to_8_bits(deep.colour_samples(data), decoding.white_level)
            return _upright(_to_rgb(image, decoding), orientation)
        return _upright(_to_rgb(image, decoding), _orientation(image))


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise Unreadable(f"{width}x{height} is outside the limit of {MAX_PIXELS:,} pixels")


def _check_for_damage(data: bytes) -> None:
    if report := find_damage(data):
        raise Unreadable(f"damaged JPEG ({report})")


def _array_as_image(array: np.ndarray) -> Image.Image:
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype != np.uint8 or not is_image:
        raise Unreadable(
            "an array must be uint8 and shaped [height, width] or [height, width, 1, 3 or 4], "
            f"not {array.dtype} {list(array.shape)}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _to_rgb(image: Image.Image, decoding: Decoding) -> Pixels:
    image.load()
    if image.mode == "F":
        raise Unreadable("floating-point samples have no known scale")
    if deep.is_deep_grey(image):
        image = deep.grey_to_8_bits(image, decoding.white_level)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if decoding.alpha != "ignore":
            image = Image.alpha_composite(Image.new("RGBA", image.size, decoding.alpha), image)
    return np.asarray(image.convert("RGB"))


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # a damaged tag leaves the photo as stored
        if (value := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(1, 9):
            return int(value)
    return 1


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
