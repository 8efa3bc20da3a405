"""Telling a damaged JPEG from a merely untidy one.

libjpeg decodes both, to green and grey if it must, and reports only its first warning. So the
untidiness is taken out of a copy, and whatever libjpeg then reports is damage.
"""

import re
from collections.abc import Iterator

import simplejpeg

from trainer.data.codecs.jpeg import END_OF_IMAGE, FRAME_MARKERS, SCAN

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_WITHOUT_LENGTH = {0x01, *range(0xD0, 0xD9)}
_METADATA = {0xFE, *range(0xE0, 0xF0)}
_PROGRESSIVE = {0xC2, 0xCA}
_COLOUR_SPACES = {"CMYK": "CMYK", "YCCK": "CMYK"}
# Some cameras leave a few arbitrary bytes after the last block.
FEW_BYTES = 16
# libjpeg reads up to 8 bytes ahead. Padding that starts well before that was decoded as image.
OVERLAP = 32
# Short left-overs can look like anything, so they are not excused after a block of zeros.
ZEROED_BLOCK = bytes(256)
MAX_DECODES = 16


def find_damage(data: bytes) -> str | None:
    """What libjpeg says is wrong with the image's data, or None."""
    tidy = _with_tidy_header(data)
    if tidy is None:
        return None
    try:
        stored = simplejpeg.decode_jpeg_header(tidy)[2]
    except (ValueError, KeyError):  # such as unusual subsampling, which only Pillow reads
        return None
    first_report = None
    pending = [iter([tidy])]
    for _ in range(MAX_DECODES):
        candidate = next((copy for copies in reversed(pending) for copy in copies), None)
        if candidate is None:
            break
        try:
            simplejpeg.decode_jpeg(candidate, _COLOUR_SPACES.get(stored, "RGB"), strict=True)
        except ValueError as error:
            first_report = first_report or str(error)
            pending.append(_without_stray_bytes(candidate, str(error)))
        else:
            return None
    return first_report


def _with_tidy_header(data: bytes) -> bytes | None:
    """Without metadata or bytes between segments. None unless it has a frame and a scan."""
    pieces = [data[:2]]
    frame = None
    at = 2
    while found := _MARKER.search(data, at):
        marker, at = found[0][1], found.end()
        if marker in _WITHOUT_LENGTH:
            continue
        at += int.from_bytes(data[at : at + 2])
        segment = data[found.start() : at]
        if marker in FRAME_MARKERS:
            frame = marker
        if marker == SCAN and frame:
            if frame not in _PROGRESSIVE:  # the fields are unused, and some phones leave them 0
                segment = segment[:-3] + bytes([0, 63, 0])
            return b"".join([*pieces, segment, data[at:], END_OF_IMAGE])
        if marker not in _METADATA:
            pieces.append(segment)
    return None


def _without_stray_bytes(data: bytes, report: str) -> Iterator[bytes]:
    """A copy for each place where the reported bytes could be harmless.

    Damage can make the decoder finish early too. What is left then is compressed data, not padding.
    """
    stray = _STRAY_BYTES.search(report)
    if not stray:
        return
    count = int(stray[1])
    marker = bytes([0xFF, int(stray[2], 16)])
    for found in re.finditer(re.escape(marker), data):
        end = found.start()
        while data[end - 1] == 0xFF:  # fill bytes, which the format allows and libjpeg skips
            end -= 1
        start = end - count
        if start < OVERLAP:
            continue
        left_over = data[start:end]
        is_padding = left_over.isascii() or len(set(left_over)) <= 2
        if count > FEW_BYTES:
            is_stray = is_padding
        else:
            has_zeros = ZEROED_BLOCK in data[: data.find(END_OF_IMAGE, end)]  # not in a trailer
            is_stray = (is_padding or marker == END_OF_IMAGE) and not has_zeros
        was_decoded = len(set(data[start - OVERLAP : start + 1])) == 1
        if is_stray and not was_decoded:
            yield data[:start] + data[end:]
