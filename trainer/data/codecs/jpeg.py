"""Decoding only as much of a JPEG as a crop needs. The pixels equal a whole decode's.

Any JPEG can stop at the crop's last row, by lowering the height in its header. A pack's JPEGs go
further: each 16x16 tile ends in a restart marker, so the tiles under a crop can be spliced into a
smaller JPEG.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Bytes = bytes | memoryview

TILED_MAGIC = b"TILE"
TILE = 16
# magic, height, width, offset of the JPEG's size fields, length of its header
_TILED_HEADER = struct.Struct("<4sHHHH")
_SIZE = struct.Struct(">HH")
FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC9, 0xCA}
SCAN = 0xDA
START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
_APP1 = 0xE1
_RESTART = 0xD0


class Unreadable(Exception):
    """The bytes are not an image that can be decoded; the message says why."""


@contextmanager
def record_errors() -> Iterator[None]:
    """A pack's record whose fields contradict each other is unreadable, like any bad file."""
    try:
        yield
    except (ValueError, IndexError, TypeError, struct.error) as error:
        raise Unreadable(f"damaged record ({error})") from None


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def cut(self, pixels: Pixels, reduction: int = 1) -> Pixels:
        top, left, bottom, right = (
            (edge + reduction // 2) // reduction
            for edge in (self.top, self.left, self.top + self.height, self.left + self.width)
        )
        return pixels[top:bottom, left:right]


class Header(NamedTuple):
    height: int
    width: int
    size_at: int
    length: int
    has_metadata: bool


def read_header(data: bytes) -> Header | None:
    """None unless this is a whole 8-bit JPEG in grey or three colours."""
    if not data.startswith(START_OF_IMAGE):
        return None
    at = 2
    size_at = 0
    has_metadata = False
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker in FRAME_MARKERS and data[at + 4] == 8 and data[at + 9] in (1, 3):
            size_at = at + 5
        has_metadata |= marker == _APP1
        at += 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == SCAN:
            if size_at and data.rfind(END_OF_IMAGE, at) >= 0:
                height, width = _SIZE.unpack_from(data, size_at)
                return Header(height, width, size_at, at, has_metadata)
            break
    return None


def decode_strictly(data: bytes, header: Header, reduction: int) -> Pixels:
    """At 1/`reduction` of the stored resolution. Any warning from libjpeg is a ValueError."""
    return _decode(data, header.height, header.width, reduction, strict=True)


def decode_top(data: bytes, header: Header, rows: int, reduction: int) -> Pixels:
    """At least the first `rows` rows, with no check for damage."""
    # Colour is interpolated from the row below, so that one is decoded too.
    height = min(header.height, -(-(rows + 2 * reduction) // TILE) * TILE)
    shortened = bytearray(data)
    _SIZE.pack_into(shortened, header.size_at, height, header.width)
    return _decode(shortened, height, header.width, reduction, strict=False)


def _decode(
    data: bytes | bytearray, height: int, width: int, reduction: int, strict: bool
) -> Pixels:
    return simplejpeg.decode_jpeg(
        data,
        min_height=-(-height // reduction) if reduction > 1 else 0,
        min_width=-(-width // reduction) if reduction > 1 else 0,
        strict=strict,
    )


def encode_tiled(pixels: Pixels, quality: int) -> bytes:
    """A header, each tile's length in bytes, then an ordinary 4:2:0 JPEG."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, 1]
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1]
    data = encoded.tobytes()
    header = read_header(data)
    assert header
    scan = encoded[header.length :]
    escapes = np.flatnonzero(scan[:-1] == 0xFF)
    ends = escapes[scan[escapes + 1] >= _RESTART] + 2
    prefix = _TILED_HEADER.pack(TILED_MAGIC, *header[:4])
    return prefix + np.diff(ends, prepend=0).astype("<u2").tobytes() + data


class TiledPhoto:
    def __init__(self, record: Bytes) -> None:
        self.record = record
        fields: tuple[int, ...] = _TILED_HEADER.unpack_from(record)[1:]
        self.height, self.width, self.size_at, self.header_length = fields

    @record_errors()
    def region(self, box: Box, enough: int | None = None) -> Pixels:
        rows, columns = -(-self.height // TILE), -(-self.width // TILE)
        lengths = np.frombuffer(self.record, "<u2", rows * columns, _TILED_HEADER.size)
        header_at = _TILED_HEADER.size + lengths.nbytes
        edges = np.empty(len(lengths) + 1, np.int64)
        edges[0], edges[1:] = header_at + self.header_length, lengths
        edges.cumsum(out=edges)

        top, bottom = _tile_span(box.top, box.height, self.height)
        left, right = _tile_span(box.left, box.width, self.width)
        starts = edges[top * columns + left : bottom * columns : columns].tolist()
        ends = edges[top * columns + right : bottom * columns + 1 : columns].tolist()
        pieces = [self.record[start:end] for start, end in zip(starts, ends, strict=True)]
        header = self.record[header_at : header_at + self.header_length]
        spliced = bytearray().join([header, *pieces])

        height = min(bottom * TILE, self.height) - top * TILE
        width = min(right * TILE, self.width) - left * TILE
        _SIZE.pack_into(spliced, self.size_at, height, width)
        # Restart markers must count 0 to 7 without gaps.
        markers = lengths.reshape(rows, columns)[top:bottom, left:right].cumsum(dtype=np.int64)
        scan = np.frombuffer(spliced, np.uint8, offset=self.header_length - 1)
        scan[markers] = np.arange(len(markers)) & 7 | _RESTART
        spliced[-2:] = END_OF_IMAGE
        inside = Box(box.top - top * TILE, box.left - left * TILE, box.height, box.width)
        pixels = inside.cut(simplejpeg.decode_jpeg(spliced))
        if pixels.shape[:2] != (box.height, box.width):
            raise ValueError("its JPEG has another size")
        return pixels


def _tile_span(start: int, length: int, size: int) -> tuple[int, int]:
    # One more pixel on each side, because colour is interpolated from neighbours; and never just
    # a sliver at the far edge, where libjpeg stops interpolating.
    first = max(0, min(start - 1, size - TILE))
    return first // TILE, min(start + length, size - 1) // TILE + 1
