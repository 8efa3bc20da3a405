"""HEIC photos, as phones save them. They need the optional pillow-heif."""

import io
from importlib.util import find_spec

from PIL import Image

from trainer.system.errors import missing_extra

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
HEIC_ADVICE = f"{missing_extra('reading HEIC', 'heic')}, or convert the photos to JPEG"
_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"}


def heic_available() -> bool:
    return find_spec("pillow_heif") is not None


def is_heic(data: bytes) -> bool:
    if data[4:8] != b"ftyp":
        return False
    end = min(int.from_bytes(data[:4]), 256)
    return any(data[at : at + 4] in _BRANDS for at in range(8, end, 4))


def open_heic(data: bytes) -> Image.Image:
    """The primary image, upright and not yet decoded."""
    if not heic_available():
        raise ValueError(HEIC_ADVICE)
    # Registering the plugin would change what Image.open accepts in the caller's own code.
    from pillow_heif import HeifImageFile

    return HeifImageFile(io.BytesIO(data))
