"""Decodes JPEG to the pixels that OpenCV gives, but notices lost data, which OpenCV paints grey."""

import re
from collections.abc import Iterator

import cv2
import numpy as np
import simplejpeg

from pvp.values import Image

SIGNATURE = b"\xff\xd8\xff"
_MOST_PIXELS = 1 << 30  # OpenCV's limit.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # Those that a length follows.
_EXIF, _SCAN, _END = b"\xff\xe1", b"\xff\xda", b"\xff\xd9"
_FILLER = b"".join(b"\x5a" * 16 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))
# libjpeg's warnings for pixels that it had to make up. Its others are quirks that real cameras have.
_LOSS = re.compile("premature end|bad (Huffman|arithmetic) code|instead of RST", re.IGNORECASE)


def decode(data: bytes, *, keep_gray: bool) -> Image | None:
    """The pixels as they are stored, not yet upright, or None if some are lost."""
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        if height * width <= _MOST_PIXELS:
            gray = keep_gray and space == "Gray"
            image: Image = simplejpeg.decode_jpeg(data, "GRAY" if gray else "BGR", strict=True)
            return image[..., 0] if gray else image
    except (ValueError, KeyError) as error:
        if _LOSS.search(str(error)):
            return None
    return _decode_unusual(data, cv2.IMREAD_UNCHANGED if keep_gray else cv2.IMREAD_COLOR)


def _decode_unusual(data: bytes, flags: int) -> Image | None:
    """libjpeg tells only its first warning, so a quirk may hide a cut.

    A whole picture ignores filler before its end marker, and one that is cut short takes it in.
    """
    end = data.find(_END, max((stop for _, stop in _header(data)), default=0))
    image, padded = (
        cv2.imdecode(np.frombuffer(each, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
        for each in (data, data[:end] + _FILLER + _END)
    )
    if end < 0 or image is None or padded is None:
        return None
    return image if np.array_equal(image, padded) else None


def turned_like(data: bytes, probe: Image) -> Image | None:
    """A small grey image as OpenCV turns it under this file's EXIF, or None if the file has none."""
    exif = b"".join(data[start:stop] for start, stop in _header(data) if data.startswith(_EXIF, start))
    if not exif:
        return None
    plain = cv2.imencode(".jpg", probe, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    return cv2.imdecode(np.frombuffer(plain[:2] + exif + plain[2:], np.uint8), cv2.IMREAD_GRAYSCALE)


def _header(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each segment before the first scan starts and stops."""
    stop = 2
    while (marker := _MARKER.search(data, stop)) and marker[0] != _SCAN:
        stop = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        yield marker.start(), stop
