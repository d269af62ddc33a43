"""Any item of a stream by its number, where a run reads from start to end."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pvp.cores import available_cores
from pvp.errors import PvpError
from pvp.nodes.tracks import Live, Track

if TYPE_CHECKING:
    from pvp.video.frames import Frame

_NEAR = 50  # Frames ahead that are reached sooner by decoding on than by seeking.
_PATIENCE = 15  # Seconds.


class Reel:
    """A track whose entries are all known."""

    def __init__(self, track: Track) -> None:
        self._entries: Sequence[Any] = list(track.entries)

    @property
    def span(self) -> range:
        """The numbers that may be asked for."""
        return range(len(self._entries))

    def __getitem__(self, index: int) -> Any:
        return self._entries[index]

    def close(self) -> None:
        pass


def reel_of(track: Track, kept: int) -> Reel:
    """`kept` is how many frames of a video stay decoded."""
    if track.live:
        return _Snapshots(track.live, kept)
    return _Recording(track, kept) if track.decode else Reel(track)


class _Snapshots(Reel):
    """A live source, whose next item is the newest frame at the moment of asking."""

    def __init__(self, live: Live, kept: int) -> None:
        self._live, self._kept = live, kept
        self._frames: dict[int, Any] = {}
        self._taken = 0
        live.start()

    @property
    def span(self) -> range:
        return range(self._taken - len(self._frames), self._taken + 1)

    def __getitem__(self, index: int) -> Any:
        if index == self._taken:
            waiting = threading.Thread(target=self._wait, daemon=True)  # A source retries for ever.
            waiting.start()
            waiting.join(_PATIENCE)
            if waiting.is_alive():
                raise PvpError(f"The stream has sent no frame for {_PATIENCE} s.")
            if not self._live.wait():
                raise PvpError("The stream has ended.")
            self._frames[index] = self._live.take(newest=True)
            self._frames.pop(index - self._kept, None)
            self._taken += 1
        return self._frames[index]

    def close(self) -> None:
        self._live.stop()

    def _wait(self) -> None:
        with suppress(PvpError):  # The next wait raises it again.
            self._live.wait()


class _Recording(Reel):
    def __init__(self, track: Track, kept: int) -> None:
        assert track.decode
        self._decode, self._kept = track.decode, kept
        self._ahead: Iterator[tuple[int, Frame]] = enumerate(track.decode(available_cores()))
        self._reached, self._first = next(self._ahead)
        self._frames = {0: self._first}

    @cached_property
    def _times(self) -> list[int] | None:
        """Each frame's timestamp, from its packet. None where packets do not tell, as in raw H.264 or AVI."""
        import av

        from pvp.video.reading import connect

        with suppress(av.FFmpegError), connect(self._first.stamp.clip.address) as container:
            if len(container.streams.video) == 1 and container.format.name != "avi":
                packets = (packet for packet in container.demux(video=0) if packet.size)
                stated = [packet.pts for packet in packets if not packet.is_discard]
                times = sorted({time for time in stated if time is not None})
                if len(times) == len(stated) and times[:1] == [self._first.stamp.pts]:
                    return times
        return None

    @cached_property
    def span(self) -> range:
        return range(len(self._times) if self._times else sum(1 for _ in self._decode(available_cores())))

    def __getitem__(self, index: int) -> Frame:
        if index not in self._frames:
            if self._times and not 0 < index - self._reached <= _NEAR:
                self._ahead, self._reached = self._from_key_frame(index), -1
            if index > self._reached:
                self._read_to(index)
        if index not in self._frames:  # It lies behind, or seeking overshot, as it may in MPEG-TS.
            self._ahead = enumerate(self._decode(available_cores()))
            self._read_to(index)
        if index not in self._frames:
            raise PvpError(f"Frame {index} cannot be read: the video is damaged or cut off.")
        return self._frames[index]

    def _read_to(self, index: int) -> None:
        for self._reached, frame in self._ahead:  # noqa: B020
            self._frames.pop(self._reached, None)
            self._frames[self._reached] = frame
            if len(self._frames) > self._kept:
                del self._frames[next(iter(self._frames))]
            if self._reached >= index:
                return

    def _from_key_frame(self, index: int) -> Iterator[tuple[int, Frame]]:
        import av

        from pvp.video.reading import Decoder, connect

        assert self._times
        clip, numbers = self._first.stamp.clip, {time: at for at, time in enumerate(self._times)}
        with suppress(av.FFmpegError, PvpError), connect(clip.address) as container:
            container.seek(self._times[index], stream=container.streams.video[0])
            for frame in Decoder(container, clip.address, available_cores()):
                if frame.stamp.pts in numbers and not isinstance(frame.picture, str):
                    time = float((frame.stamp.pts - self._times[0]) * clip.time_base)
                    yield numbers[frame.stamp.pts], replace(frame, time=time)
