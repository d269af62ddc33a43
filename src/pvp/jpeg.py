"""Decodes JPEG to the pixels that OpenCV gives, but notices lost data, which OpenCV paints grey."""

import re

import cv2
import numpy as np
import simplejpeg

from pvp.values import Image

SIGNATURE = b"\xff\xd8\xff"
_MOST_PIXELS = 1 << 30  # OpenCV's limit.
_SEGMENT = re.compile(rb"(\xff[\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # A marker that has a length, and that.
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
    end = data.find(_END, _header(data)[1])
    image, padded = (
        cv2.imdecode(np.frombuffer(each, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
        for each in (data, data[:end] + _FILLER + _END)
    )
    if end < 0 or image is None or padded is None:
        return None
    return image if np.array_equal(image, padded) else None


def turned_like(data: bytes, probe: Image) -> Image | None:
    """A small grey image as OpenCV turns it under this file's EXIF, or None if the file has none."""
    exif, _ = _header(data)
    if not exif:
        return None
    plain = cv2.imencode(".jpg", probe, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    return cv2.imdecode(np.frombuffer(plain[:2] + exif + plain[2:], np.uint8), cv2.IMREAD_GRAYSCALE)


def _header(data: bytes) -> tuple[bytes, int]:
    """The EXIF segments before the first scan, and where the last segment of any kind stops."""
    exif, stop = [], 2
    while (segment := _SEGMENT.search(data, stop)) and (marker := segment[1]) != _SCAN:
        stop = segment.start(2) + int.from_bytes(segment[2])
        if marker == _EXIF:
            exif.append(data[segment.start() : stop])
    return b"".join(exif), stop
