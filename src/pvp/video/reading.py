"""Decodes a video from start to end, and notices damage."""

from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer

from pvp.errors import PvpError
from pvp.video.addresses import Address
from pvp.video.frames import Clip, Colours, Frame, Orientation, Stamp

_USUAL_RATE = Fraction(25)
_LENGTH_SLACK = 0.25  # Seconds by which a header's length may pass the last packet's end.


def connect(address: Address) -> InputContainer:
    return av.open(
        address.target,
        "r",
        format=address.format,
        container_options=dict(address.options),
        timeout=address.timeout,
    )


def reason(error: Exception) -> str:
    """FFmpeg's errors quote the URL, password and all, so only their cause is told."""
    if isinstance(error, av.ExitError):
        return "no answer in time"
    return str(error.strerror if isinstance(error, av.FFmpegError | OSError) else error)


def _exact(ratio: av.AVRational | None) -> Fraction | None:
    """FFmpeg's own arithmetic rounds to 32 bits."""
    return Fraction(ratio.num, ratio.den) if ratio else None


def read(address: Address, threads: int) -> Iterator[Frame]:
    """Every frame of a recording. If it cannot be read to its end, the last one holds the reason."""
    held = None
    try:
        with connect(address) as container:
            for frame in Decoder(container, address, threads):
                if held:
                    yield held
                held = frame
    except (av.FFmpegError, PvpError) as error:
        fault = reason(error)
        if isinstance(error, av.InvalidDataError | av.EOFError):
            fault = "it is cut off or damaged, or is not a video"
        if held:
            yield held
        stamp, time = (held.stamp, held.time) if held else (Stamp(Clip(address, Fraction(1)), 0, 0), 0.0)
        held = Frame(f'"{address.shown}" cannot be read{" further" if held else ""}: {fault}.', stamp, time)
    held = held or Frame(f'"{address.shown}" has no frames.', Stamp(Clip(address, Fraction(1)), 0, 0), 0.0)
    held.stamp = held.stamp._replace(last=True)
    yield held


class Decoder:
    """The frames of an open container. A damaged one keeps its place, and has no picture."""

    def __init__(self, container: InputContainer, address: Address, threads: int) -> None:
        covers = av.stream.Disposition.attached_pic
        videos = [stream for stream in container.streams.video if not stream.disposition & covers]
        if not videos or videos[0].codec_context is None:
            raise PvpError("it holds no video that FFmpeg can decode")
        self._container, self._address, self._stream = container, address, videos[0]
        codec = self._stream.codec_context
        codec.thread_count = threads
        codec.thread_type = "SLICE" if address.live else "AUTO"  # Frame threads hold frames back.
        self._time_base = _exact(self._stream.time_base) or 1 / _USUAL_RATE
        self._rate = _exact(self._stream.guessed_rate) or _USUAL_RATE
        self._reached = 0.0  # The end of the latest packet of any stream, in seconds.
        self._last_dts = -1

    def __iter__(self) -> Iterator[Frame]:
        clip, start, due = None, None, 0
        usual = max(1, round(1 / (self._rate * self._time_base)))
        in_decoding_order = self._container.format.name == "avi"  # It stores no times of presentation.
        for picture in self._pictures():
            if picture is None:
                pts, duration = due, usual
            else:
                clip = clip or self._clip(picture)
                stated = picture.dts if in_decoding_order else picture.pts
                pts, duration = due if stated is None else stated, picture.duration or usual
            start, due = pts if start is None else start, pts + duration
            stamp = Stamp(clip or Clip(self._address, self._time_base), pts, duration)
            time = float((pts - start) * self._time_base)
            if picture is None or picture.is_corrupt:
                yield Frame(f'"{self._address.shown}" is damaged or cut off at {time:.2f} s.', stamp, time)
            else:
                yield Frame(picture, stamp, time)
        if self._is_cut_off():
            raise PvpError(f"it is cut off after {self._reached:.2f} s")

    def _pictures(self) -> Iterator[av.VideoFrame | None]:
        begun = False  # A broadcast, or a recording of one, may start between key frames.
        for packet in self._container.demux():
            if packet.pts is not None:
                end = packet.pts + (packet.duration or 0)
                self._reached = max(self._reached, float(end * packet.time_base))
            if packet.stream_index != self._stream.index:
                continue
            if packet.dts is not None:
                self._last_dts = packet.dts
                if not packet.size:
                    continue  # It repeats the frame before, and a decoder would take it for the end.
            begun = begun or packet.is_keyframe
            try:
                yield from self._stream.decode(packet)
            except av.InvalidDataError:
                yield from [None] * begun

    def _clip(self, first: av.VideoFrame) -> Clip:
        orientation = Orientation.of(first)
        aspect = _exact(self._stream.sample_aspect_ratio)
        if aspect and orientation.transposed:
            aspect = 1 / aspect
        sound = bool(self._container.streams.audio)
        return Clip(self._address, self._time_base, self._rate, Colours.of(first), orientation, aspect, sound)

    def _is_cut_off(self) -> bool:
        """FFmpeg takes an early end for the end, so it is compared with what the header promised."""
        container, kind = self._container, self._container.format.name.partition(",")[0]
        if kind == "mov":
            ends = [stream.index_entries[-1] for stream in container.streams if len(stream.index_entries)]
            return any(0 < (container.size or 0) < entry.pos + entry.size for entry in ends)
        if kind == "avi":
            return self._last_dts + 1 < self._stream.frames - _LENGTH_SLACK / self._time_base
        if kind in ("matroska", "flv") and container.duration:
            return self._reached < container.duration / av.time_base - _LENGTH_SLACK - 1 / self._rate
        return False
