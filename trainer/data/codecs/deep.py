"""Images with more than 8 bits to a sample."""

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile

_PNG_DEPTH_AT = 24
# A JPEG 2000 codestream opens with these markers, and the first component's depth follows.
_CODESTREAM = b"\xff\x4f\xff\x51"
_CODESTREAM_DEPTH_AT = 42


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def is_deep_colour(image: Image.Image, data: bytes) -> bool:
    """Whether Pillow will keep only each sample's high byte. `image` must not be loaded yet."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PNG":
        return data[_PNG_DEPTH_AT] == 16
    if image.format == "TIFF":
        return 16 in image.getexif().get(ExifTags.Base.BitsPerSample, ())
    if image.format == "PPM":  # Pillow scales by any other maximum that the header states
        return b"65535" in data[: image.tile[0].offset].split()[-1:]  # type: ignore[attr-defined]
    if image.format == "JPEG2000":
        return data[data.find(_CODESTREAM) + _CODESTREAM_DEPTH_AT] + 1 == 16
    return False


def unloaded_colour_file(image: Image.Image) -> bytes | None:
    """The file behind a 16-bit colour image, if Pillow has not yet cut it to 8 bits."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or not image.fp or image.tell():
        return None
    image.fp.seek(0)
    data = image.fp.read()
    return data if is_deep_colour(image, data) else None


def colour_samples(data: bytes) -> np.ndarray:
    """uint16 RGB or RGBA. OpenCV reads them, because Pillow has no such mode."""
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        raise ValueError("its 16-bit colour samples cannot be read")
    if samples.ndim == 2:
        return np.dstack([samples] * 3)
    return samples[..., [2, 1, 0, 3][: samples.shape[2]]]


def scaled(samples: np.ndarray, white_level: int) -> np.ndarray:
    return np.rint(samples.clip(0, white_level) / (white_level / 255)).astype(np.uint8)


def grey_to_8_bits(image: Image.Image, white_level: int) -> Image.Image:
    """Pillow's own convert() would clip."""
    samples = np.asarray(image)
    grey = scaled(samples, white_level)
    if "transparency" in image.info:
        grey = np.dstack([grey, np.uint8(255) * (samples != image.info["transparency"])])
    return Image.fromarray(grey)


def colour_to_8_bits(samples: np.ndarray, white_level: int) -> Image.Image:
    colours = scaled(samples[..., :3], white_level)
    opacity = (samples[..., 3:] >> 8).astype(np.uint8)  # it has the full range in any set
    return Image.fromarray(np.dstack([colours, opacity]))
