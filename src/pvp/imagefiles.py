"""Reads and encodes image files, refusing what OpenCV would silently spoil."""

from pathlib import Path

import cv2
import numpy as np

from pvp.errors import PvpError
from pvp.values import Image

# For each format that can be written: the depths and the numbers of channels that it holds.
_HOLDS = {
    ".png": (("uint8", "uint16"), (1, 3, 4)),
    ".tif": (("uint8", "uint16", "int16", "float32", "float64"), (1, 3, 4)),
    ".jpg": (("uint8",), (1, 3)),
    ".bmp": (("uint8",), (1, 3)),
    ".webp": (("uint8",), (1, 3, 4)),
}
_HOLDS |= {".tiff": _HOLDS[".tif"], ".jpeg": _HOLDS[".jpg"]}
WRITABLE = tuple(_HOLDS)
READABLE = frozenset({*WRITABLE, ".jpe", ".jfif", ".jp2", ".avif", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"})


def read_image(path: Path, *, unchanged: bool = False) -> Image:
    """An upright image: 8-bit BGR, or with the file's own depth and channels."""
    data = path.read_bytes()  # For half a JPEG, imread returns an image where imdecode refuses.
    flags = cv2.IMREAD_COLOR
    if unchanged:  # IMREAD_UNCHANGED ignores EXIF rotation, and a JPEG has no alpha to lose without it.
        is_jpeg = data.startswith(b"\xff\xd8")
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR if is_jpeg else cv2.IMREAD_UNCHANGED
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        raise PvpError(f'"{path}" cannot be decoded. It is cut off, damaged or not an image.')
    return image


def fits(image: Image, suffix: str) -> bool:
    """Whether a file of this format keeps the image's depth and channels."""
    depths, channels = _HOLDS[suffix.lower()]
    own_channels = image.shape[2] if image.ndim == 3 else 1
    return image.size > 0 and image.ndim in (2, 3) and image.dtype.name in depths and own_channels in channels


def encode_image(image: Image, suffix: str, quality: int = 95) -> bytes:
    if not fits(image, suffix):
        others = [other for other in WRITABLE if fits(image, other)]
        advice = f'Set "format" to "{others[0][1:]}".' if others else "No image format can."
        raise PvpError(f"A {suffix} file cannot hold {image.dtype} of shape {image.shape}. {advice}")
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix.lower() in (".jpg", ".jpeg") else []
    encoded, data = cv2.imencode(suffix, image, options)
    if not encoded:
        raise PvpError(f"OpenCV cannot encode an image of shape {image.shape} as {suffix}.")
    return data.tobytes()
