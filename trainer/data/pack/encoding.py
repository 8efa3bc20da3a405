"""An image file -> its record in a pack."""

from dataclasses import dataclass
from typing import Any

from trainer.data.codecs import jpeg
from trainer.data.codecs.decode import (
    PLAIN,
    RAW_MAGIC,
    Decoding,
    Photo,
    Unreadable,
    encode_raw,
    open_photo,
    whole,
)
from trainer.data.codecs.jpeg import Bytes, Pixels
from trainer.data.pack.records import Kind, survey_alone
from trainer.data.storage import Location, read
from trainer.data.transforms.crops import shrink

# A longer photo would overflow JPEG's size fields.
MAX_JPEG_SIDE = 65_500
# How PNG, GIF, BMP, TIFF and PNM files and a pack's raw records start.
_LOSSLESS_MAGIC = (
    *(b"\x89PNG", b"GIF8", b"BM", b"II", b"MM"),
    *(b"P%d" % number for number in range(1, 7)),
    RAW_MAGIC,
)


@dataclass(frozen=True)
class Encoding:
    short_side: int
    format: str
    quality: int
    shrink_val: bool
    decoding: Decoding = PLAIN

    def settings(self) -> dict[str, Any]:
        """Those that the user chose."""
        return {key: value for key, value in vars(self).items() if key != "decoding"}

    def keeps_bytes(self, split: str) -> bool:
        return split != "train" and not self.shrink_val

    def record(self, data: Bytes, split: str) -> bytes:
        """Unless it keeps the file's bytes, a record is one that the GPU reads."""
        photo = open_photo(data, self.decoding)
        if self.keeps_bytes(split):
            whole(photo, 1)  # proves that the image decodes
            return bytes(data)
        pixels = self.shrunk(photo)
        if self.format == "raw" or max(pixels.shape) > MAX_JPEG_SIDE:
            return encode_raw(pixels)
        if pixels.shape[:2] == (photo.height, photo.width):
            if _is_lossless(data):
                return encode_raw(pixels)
            if (
                isinstance(photo, jpeg.TiledPhoto)
                and survey_alone(data, self.quality)[0] == Kind.TILED
            ):
                return bytes(data)  # from an older pack; encoding it again would only lose detail
        # For a few hundred pixels, JPEG's tables take more room than the pixels themselves.
        return min(encode_raw(pixels), jpeg.encode_tiled(pixels, self.quality), key=len)

    def shrunk(self, photo: Photo) -> Pixels:
        pixels = whole(photo, self.short_side)
        scale = min(1, self.short_side / min(photo.height, photo.width))
        size = round(photo.height * scale), round(photo.width * scale)
        return pixels if pixels.shape[:2] == size else shrink(pixels, *size)


def _is_lossless(data: Bytes) -> bool:
    start = bytes(data[:4096])
    is_lossless_webp = start[8:12] == b"WEBP" and b"VP8L" in start
    return start.startswith(_LOSSLESS_MAGIC) or is_lossless_webp


def encode_all(
    encoding: Encoding, split: str, locations: list[Location]
) -> list[tuple[bytes, str]]:
    """Each image's record, or no bytes and the reason."""
    records = []
    for location in locations:
        try:
            records.append((encoding.record(read(location), split), ""))
        except Unreadable as error:
            records.append((b"", str(error)))
    return records
