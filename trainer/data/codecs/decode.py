"""Bytes in any photo format -> upright RGB. Every command decodes through `open_photo`.

The format comes from the bytes. EXIF orientation is applied, transparency is laid over white,
16-bit samples are scaled to 8, and embedded colour profiles are ignored.
"""

import io
import struct
import warnings
from contextlib import suppress
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from trainer.data.codecs import jpeg
from trainer.data.codecs.jpeg import Box, Bytes, Pixels

MAX_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
# The 16-bit sample that becomes white, unless the training set uses less of the range.
FULL_RANGE = 65535
RAW_MAGIC = b"RAW8"
_RAW_HEADER = struct.Struct("<4sII")

Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class Unreadable(Exception):
    """The bytes are not an image that can be decoded; the message says why."""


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
    def __init__(self, data: bytes, header: jpeg.Header) -> None:
        _check_size(header.height, header.width)
        self.data, self.header, self.orientation = data, header, 1
        if header.has_metadata:
            with warnings.catch_warnings(action="ignore"), suppress(Exception):
                self.orientation = _orientation(Image.open(io.BytesIO(data), formats=["JPEG"]))
        self.height, self.width = header[1::-1] if self.orientation >= 5 else header[:2]

    def region(self, box: Box, enough: int | None = None) -> Pixels:
        spare = min(box.height, box.width) // enough if enough else 1
        reduction = 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1
        rows = box.top + box.height if self.orientation <= 2 else self.header.height
        try:
            pixels = jpeg.decode_top(self.data, self.header, rows, reduction)
        except ValueError:  # unusual subsampling, which Pillow reads; or damage, which it names
            return box.cut(_decode_with_pillow(self.data))
        return box.cut(_upright(pixels, self.orientation), reduction)


def open_photo(data: Bytes, white_level: int = FULL_RANGE) -> Photo:
    # Only a pack's records, which have passed a checksum, arrive as memoryviews.
    if data[:4] == jpeg.TILED_MAGIC and isinstance(data, memoryview):
        return jpeg.TiledPhoto(data)
    if data[:4] == RAW_MAGIC and isinstance(data, memoryview):
        _, height, width = _RAW_HEADER.unpack_from(data)
        pixels = np.frombuffer(data, np.uint8, offset=_RAW_HEADER.size)
        return DecodedPhoto(pixels.reshape(height, width, 3))
    data = bytes(data)
    header = jpeg.read_header(data)
    return (
        JpegPhoto(data, header) if header else DecodedPhoto(_decode_with_pillow(data, white_level))
    )


def whole(photo: Photo, enough: int | None = None) -> Pixels:
    return photo.region(Box(0, 0, photo.height, photo.width), enough)


def encode_raw(pixels: Pixels) -> bytes:
    return _RAW_HEADER.pack(RAW_MAGIC, *pixels.shape[:2]) + pixels.tobytes()


def _decode_with_pillow(data: bytes, white_level: int = FULL_RANGE) -> Pixels:
    try:
        with warnings.catch_warnings(action="ignore"):  # about damaged tags
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            _check_size(image.height, image.width)
            image.load()
            return _upright(_to_rgb(image, white_level), _orientation(image))
    except UnidentifiedImageError:
        raise Unreadable("not an image in a supported format" if data else "empty file") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise Unreadable(str(error) or type(error).__name__) from None


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise Unreadable(f"{width}x{height} is outside the limit of {MAX_PIXELS:,} pixels")


def _to_rgb(image: Image.Image, white_level: int) -> Pixels:
    if image.mode == "F":
        raise Unreadable("floating-point samples have no known scale")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's convert() would clip
        samples = np.asarray(image)
        grey = np.rint(samples.clip(0, white_level) / (white_level / 255)).astype(np.uint8)
        grey[samples == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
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
