"""The node that writes a video."""

import re
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

import av
from pydantic import AfterValidator, Field

import pvp
from pvp.paths import expand
from pvp.video.addresses import Address
from pvp.video.frames import Clip, Stamp
from pvp.video.reading import reason
from pvp.video.writing import CONTAINERS, Encoding, Writer

_FIELD = re.compile(r"(?<!\$)\{(\w*)\}")


def _video_path(text: str) -> str:
    if PurePath(text).suffix.lower() not in CONTAINERS:
        raise ValueError(f"a video's name ends in one of {', '.join(CONTAINERS)}")
    if set(_FIELD.findall(text)) - {"stream", "stem"}:
        raise ValueError("a video's name may use {stream} and {stem}")
    return text


class _Abandoned(Exception):
    """Leaves the block that would give the file its name."""


@pvp.node(sink=True)
class WriteVideo:
    """Write each stream's images as a video, with its source's timestamps, sound and colour tags.

    `path` may use {stream} and {stem}, and is the source's name in a folder named after the node unless
    given. A lower `crf` is a better picture, and a slower `preset` a smaller file. `fps` is for images that
    come from no video. A failed frame stops the stream, and those before it are kept as NAME.incomplete.mp4.
    """

    def __init__(
        self,
        *,
        context: pvp.Context,
        path: Annotated[str, AfterValidator(_video_path)] | None = None,
        crf: Annotated[int, Field(ge=0, le=51)] = 20,
        preset: Literal[
            "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"
        ] = "veryfast",
        sound: bool = True,
        fps: Annotated[float, Field(ge=0.01, le=1000)] = 25,
    ) -> None:
        self._context = context
        self._template = path and expand(path)
        self._encoding = Encoding(crf, preset, sound)
        rate = Fraction(fps).limit_denominator(1001)
        self._slides = Clip(Address("", "", ""), 1 / rate, rate)
        self._naming = ExitStack()
        self._writer: Writer | None = None
        self._broken = False

    def process(self, image: pvp.Image, item: pvp.Item) -> None:
        if self._broken:
            return
        stamp = item.stamp or Stamp(self._slides, self._writer.frames if self._writer else 0, 1)
        try:
            if self._writer is None:
                self._path = self._locate(item)
                self._partial = self._naming.enter_context(self._context.files.creating(self._path))
                size, suffix = (image.shape[1], image.shape[0]), self._path.suffix.lower()
                self._writer = Writer(self._partial, suffix, size, stamp.clip, self._encoding)
            self._writer.write(image, stamp)
        except Exception as error:
            self.on_error(item)
            if isinstance(error, av.FFmpegError):
                raise pvp.PvpError(f'"{self._path}" cannot be written: {reason(error)}.') from None
            raise

    def on_error(self, item: pvp.Item) -> None:
        if not self._broken:
            self._broken = True
            self._context.stop_stream(f'{item} failed, and "{self._context.node}" leaves out no frame.')

    def close(self) -> dict[str, Any] | None:
        writer, summary = self._writer, None
        with suppress(_Abandoned), self._naming:
            if writer is None:
                raise _Abandoned
            with writer:
                if not writer.frames:
                    raise _Abandoned
                writer.finish()
            path = self._path.with_suffix(f".incomplete{self._path.suffix}") if self._broken else self._path
            summary = {"path": str(path), "frames": writer.frames}
            if self._broken:
                with self._context.files.creating(path) as partial:
                    self._partial.replace(partial)
                raise _Abandoned
        return summary

    def _locate(self, item: pvp.Item) -> Path:
        source = PurePath(item.relative if item.stamp and item.relative else f"{item.stream}.mp4")
        if self._template is None:
            suffix = source.suffix if source.suffix.lower() in CONTAINERS else ".mkv"  # It holds any sound.
            return self._context.files.locate(f"./{self._context.node}", str(source.with_suffix(suffix)))
        folder, slash, _ = _FIELD.split(self._template)[0].rpartition("/")
        fields = {"stream": item.stream, "stem": source.stem}
        name = _FIELD.sub(lambda field: fields[field[1]], self._template.removeprefix(folder + slash))
        return self._context.files.locate(folder + slash, name)
