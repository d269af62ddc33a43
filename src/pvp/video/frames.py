"""Between FFmpeg's frames and upright BGR images."""

import struct
import threading
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from pvp.errors import PvpError
from pvp.video.addresses import Address

_RGB_MATRIX = 0
_PIXEL_FORMATS = {1: "gray", 3: "bgr24", 4: "bgra"}


class Colours(NamedTuple):
    """A video's colour tags, as the code points of ITU-T H.273. The defaults are BT.709's."""

    matrix: int = 1
    primaries: int = 1
    transfer: int = 1
    range: int = ColorRange.MPEG

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Colours:
        if frame.format.is_rgb or frame.colorspace == _RGB_MATRIX:
            return cls()
        return cls(frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range)


class Orientation(NamedTuple):
    """What makes a frame upright: a transposition, and then flips."""

    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Orientation:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy).
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def applied(self, image: NDArray[Any]) -> NDArray[Any]:
        if self.transposed:
            image = cv2.transpose(image)
        if self.mirrored or self.upside_down:
            image = cv2.flip(image, -1 if self.mirrored and self.upside_down else int(self.mirrored))
        return image


@dataclass(frozen=True)
class Clip:
    """What holds for all the frames of one reading of a video."""

    address: Address
    time_base: Fraction
    rate: Fraction | None = None
    colours: Colours = Colours()  # noqa: RUF009  A tuple.
    orientation: Orientation = Orientation()  # noqa: RUF009
    pixel_aspect: Fraction | None = None
    """Of the upright frame."""
    has_sound: bool = False


class Stamp(NamedTuple):
    """A frame's place in its source, in units of the clip's time base."""

    clip: Clip
    pts: int
    duration: int
    last: bool = False


@dataclass
class Frame:
    """A decoded frame, or the reason why there is none. Conversion is left to whoever needs the pixels."""

    picture: av.VideoFrame | str
    stamp: Stamp
    time: float

    def image(self, *, unchanged: bool = False) -> NDArray[Any]:
        picture = self.picture
        if isinstance(picture, str):
            raise PvpError(picture)
        deep = unchanged and picture.format.components[0].bits > 8
        if unchanged and len(picture.format.components) == 1 and not picture.format.has_palette:
            wanted = "gray16le" if deep else "gray"
        else:
            wanted = "bgr48le" if deep else "bgr24"
        converted = _converters.decoded.reformat(
            picture, format=wanted, src_color_range=picture.color_range, threads=1
        )
        return np.ascontiguousarray(self.stamp.clip.orientation.applied(converted.to_ndarray()))


def to_picture(image: NDArray[Any], pixel_format: str, colours: Colours) -> av.VideoFrame:
    """An image as YUV, by the matrix and range that `colours` names."""
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.dtype != np.uint8 or channels not in _PIXEL_FORMATS:
        raise PvpError(
            f"A video holds 8-bit grey or BGR images, but this is {image.dtype} of shape {image.shape}. "
            'Put a "to_image" node before it.'
        )
    pixels = np.ascontiguousarray(image.reshape(image.shape[:2]) if channels == 1 else image)
    frame = av.VideoFrame.from_numpy_buffer(pixels, _PIXEL_FORMATS[channels])
    frame.colorspace = colours.matrix  # The converted frame inherits it.
    return _converters.encoded.reformat(
        frame, format=pixel_format, src_color_range=ColorRange.JPEG, dst_color_range=colours.range, threads=1
    )


class _Converters(threading.local):
    """Setting one up costs more than a conversion, and no two threads may share one."""

    def __init__(self) -> None:
        self.decoded = VideoReformatter()
        self.encoded = VideoReformatter()


_converters = _Converters()
