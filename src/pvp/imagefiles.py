"""Reads and encodes image files, refusing what OpenCV would silently spoil."""

import mmap
import os
import re
from pathlib import Path

import cv2
import numpy as np

from pvp import jpeg, tiff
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
# Coding in memory takes further copies of the pixels, so large ones in these formats go through the file.
_STREAMED, _LARGE = (".png", *tiff.SUFFIXES), 16 << 20
_PROBE = np.arange(0, 300, 50, dtype=np.uint8).reshape(2, 3)
WRITABLE = tuple(_HOLDS)
READABLE = frozenset({*WRITABLE, ".jpe", ".jfif", ".jp2", ".avif", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"})


def read_image(path: str | Path, *, unchanged: bool = False) -> Image:
    """An upright image: 8-bit BGR, or with the file's own depth and channels."""
    image = _read(path, unchanged)
    if image is None:
        if not unchanged and (own := _read(path, unchanged=True)) is not None:
            raise PvpError(f'"{path}" holds {own.dtype}, which has no 8-bit form. Set "read": "unchanged".')
        raise PvpError(f'"{path}" cannot be decoded. It is cut off, damaged or not an image.')
    return image


def _read(path: str | Path, unchanged: bool) -> Image | None:
    try:
        return _decoded(path, unchanged)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):  # Known from the header, before any memory is taken.
            raise PvpError(f'"{path}" is over the limit of 2^30 pixels, or 2^20 on a side.') from None
        raise PvpError(f'"{path}" cannot be decoded: {error.err}.') from None


def _contents(path: str | Path, suffix: str) -> bytes | mmap.mmap | None:
    """None for a file that OpenCV is to read by itself."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  A Path would cost more than the call.
        size = os.fstat(file.fileno()).st_size if suffix in _STREAMED else 0
        if size and suffix in tiff.SUFFIXES:
            private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            if tiff.keep_colours(private):
                return private
        return None if size >= _LARGE else file.read()


def _decoded(path: str | Path, unchanged: bool) -> Image | None:
    suffix = "." + os.fspath(path).rpartition(".")[2].lower()
    flags, data = cv2.IMREAD_UNCHANGED if unchanged else cv2.IMREAD_COLOR, _contents(path, suffix)
    image: Image | None
    if data is None:
        image, kinds, blocks = cv2.imreadWithMetadata(str(path), flags=flags)
    elif not data:
        return None
    elif isinstance(data, bytes) and data.startswith(jpeg.SIGNATURE):
        image = jpeg.decode(data, keep_gray=unchanged)
        return None if image is None else _turned(image, jpeg.turned_like(data, _PROBE))
    elif unchanged:
        image, kinds, blocks = cv2.imdecodeWithMetadata(np.frombuffer(data, np.uint8), flags=flags)
    else:
        image, kinds, blocks = cv2.imdecode(np.frombuffer(data, np.uint8), flags), (), ()
    if image is None:
        return None
    if suffix == ".avif" and data:
        return _upright_avif(image, data[: 1 << 16])
    for kind, block in zip(kinds, blocks):
        if unchanged and kind == cv2.IMAGE_METADATA_EXIF:  # IMREAD_UNCHANGED ignores it.
            _, encoded = cv2.imencodeWithMetadata(".png", _PROBE, [kind], [block])
            image = _turned(image, cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return image


def _turned(image: Image, probe: Image | None) -> Image:
    """The image, turned as OpenCV has turned the probe's six pixels under the same EXIF."""
    if probe is None:
        return image
    if probe.shape != _PROBE.shape:
        image = cv2.transpose(image)
    upside_down, mirrored = probe[0, 0] > probe[1, 0], probe[0, 0] > probe[0, 1]
    if upside_down or mirrored:
        image = cv2.flip(image, -1 if upside_down and mirrored else int(mirrored))
    return image


def _upright_avif(image: Image, start: bytes) -> Image:
    """OpenCV ignores the boxes in which AVIF keeps quarter turns and mirroring, to be done in that order."""
    header = start.partition(b"ipma")[0]  # That box follows the list of properties.
    if turns := re.search(rb"\0\0\0\x09irot([\0-\3])", header):
        image = np.rot90(image, ord(turns[1]))
    if axis := re.search(rb"\0\0\0\x09imir([\0\1])", header):
        image = np.flip(image, ord(axis[1]))
    return np.ascontiguousarray(image)


def fits(image: Image, suffix: str) -> bool:
    """Whether a file of this format keeps the image's depth and channels."""
    depths, channels = _HOLDS[suffix.lower()]
    own_channels = image.shape[2] if image.ndim == 3 else 1
    return image.size > 0 and image.ndim in (2, 3) and image.dtype.name in depths and own_channels in channels


def write_image(path: Path, image: Image, quality: int = 95) -> None:
    """In the format that the path's suffix names."""
    suffix = path.suffix.lower()
    if image.nbytes < _LARGE or suffix not in _STREAMED or not fits(image, suffix):
        path.write_bytes(encode_image(image, suffix, quality))
    elif not (cv2.imwrite(str(path), image) and _is_whole(path)):
        raise PvpError(f'An image of shape {image.shape} cannot be written in "{path.parent}". Is it full?')


def _is_whole(path: Path) -> bool:
    """OpenCV does not check its last write: PNG's closing chunk, or TIFF's directory."""
    if path.suffix.lower() != ".png":
        return cv2.imcount(str(path)) == 1
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        return file.read(4) == b"IEND"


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
