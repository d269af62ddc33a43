"""Encodes images as a video that keeps its source's timestamps, sound and colour tags."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import cv2
from av.container import OutputContainer
from numpy.typing import NDArray

from pvp.cores import available_cores
from pvp.errors import PvpError
from pvp.video.frames import Clip, Stamp, to_picture
from pvp.video.reading import connect

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_MOST_THREADS = 8


@dataclass(frozen=True)
class Encoding:
    crf: int
    preset: str
    sound: bool


class Writer:
    """The first image sets the size, and `clip` all else. Use it in a `with` block, and `finish` it there."""

    def __init__(
        self, path: Path, suffix: str, size: tuple[int, int], clip: Clip, encoding: Encoding
    ) -> None:
        self.frames = 0
        self._size, self._colours = size, clip.colours
        # At least a thousand ticks a second, so that parting two equal timestamps moves nothing visibly.
        self._tick = clip.time_base / math.ceil(clip.time_base * 1000)
        self._durations: dict[int | None, int] = {}
        self._pts: int | None = None
        self._end: Fraction | float = 0
        # MP4 would otherwise round the start of each stream to a millisecond.
        options = {"movie_timescale": str(self._tick.denominator)} if suffix not in (".mkv", ".webm") else {}
        with ExitStack() as stack:
            self._output = stack.enter_context(av.open(f"file:{path}", "w", CONTAINERS[suffix], options))
            self._video = self._add_video(suffix, clip, encoding)
            self._sound: Iterator[av.Packet[Any]] = iter(())
            if clip.has_sound and encoding.sound:
                self._sound = _copied_sound(stack.enter_context(connect(clip.address)), self._output)
            self._next_sound = next(self._sound, None)
            self._files = stack.pop_all()

    def write(self, image: NDArray[Any], stamp: Stamp) -> None:
        picture = to_picture(_fitted(image, *self._size), self._pixel_format, self._colours)
        scale = stamp.clip.time_base / self._tick
        pts = round(stamp.pts * scale)
        picture.pts = self._pts = pts if self._pts is None else max(pts, self._pts + 1)
        picture.time_base = self._tick
        self._durations[self._pts] = duration = round(stamp.duration * scale)
        self._end = math.inf if stamp.last else (self._pts + duration) * self._tick
        self._mux(self._video.encode(picture))
        self.frames += 1

    def finish(self) -> None:
        """Sound goes on to its own end after the source's last frame, or else stops with the picture."""
        self._mux(self._video.encode(None))
        self._copy_sound(self._end)

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def _pixel_format(self) -> str:
        return "yuv444p" if self._size[0] % 2 or self._size[1] % 2 else "yuv420p"  # 4:2:0 needs even sides.

    def _add_video(self, suffix: str, clip: Clip, encoding: Encoding) -> av.VideoStream:
        if suffix == ".webm":
            codec, options = "libvpx-vp9", {"b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
        else:  # With B-frames, MP4 cannot give each frame of a variable rate its own duration.
            codec, options = "libx264", {"preset": encoding.preset, "bf": "0"}
        options["crf"] = str(encoding.crf)
        stream = cast("av.VideoStream", self._output.add_stream(codec, clip.rate, options))
        context = stream.codec_context
        context.width, context.height = self._size
        context.pix_fmt = self._pixel_format
        stream.time_base = context.time_base = self._tick
        context.colorspace, context.color_primaries, context.color_trc, context.color_range = clip.colours
        if clip.pixel_aspect:
            context.sample_aspect_ratio = clip.pixel_aspect
        # Not the run's workers: the count changes the encoder's bits.
        context.thread_count, context.thread_type = min(available_cores(), _MOST_THREADS), "FRAME"
        return stream

    def _mux(self, packets: Iterable[av.Packet[Any]]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            self._copy_sound((packet.pts or 0) * self._tick)
            self._output.mux(packet)

    def _copy_sound(self, until: Fraction | float) -> None:
        while (packet := self._next_sound) is not None and (packet.dts or 0) * packet.time_base < until:
            self._output.mux(packet)
            self._next_sound = next(self._sound, None)


def _copied_sound(source: av.container.InputContainer, output: OutputContainer) -> Iterator[av.Packet[Any]]:
    """Adds the source's sound streams to `output`, and gives their packets as they are."""
    copies = {}
    for stream in source.streams.audio:
        if stream.codec_context is None:
            continue  # Such as the spatial track that phones add beside the ordinary one.
        try:
            copies[stream.index] = output.add_stream_from_template(stream)
        except ValueError:
            raise PvpError(
                f"{output.format.name} cannot hold the source's {stream.codec_context.name} sound. "
                'End "path" in .mkv, or set "sound": false.'
            ) from None
        copies[stream.index].metadata.update(stream.metadata)
    for packet in source.demux():
        if packet.size and packet.stream_index in copies:
            packet.stream = copies[packet.stream_index]
            yield packet


def _fitted(image: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """A video has one size, so an image of another is scaled to fit, between black bars."""
    if image.shape[:2] == (height, width):
        return image
    scale = min(width / image.shape[1], height / image.shape[0])
    wide, high = (max(1, round(side * scale)) for side in image.shape[1::-1])
    scaled = cv2.resize(image, (wide, high), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    left, top = (width - wide) // 2, (height - high) // 2
    return cv2.copyMakeBorder(
        scaled, top, height - high - top, left, width - wide - left, cv2.BORDER_CONSTANT
    )
