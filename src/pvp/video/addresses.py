"""Where a video comes from: a file, a URL or a camera."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from pvp.errors import PvpError, suggestion

# A URL that ends in one of these is a file. Those of the other suffixes are as often broadcasts.
_DOWNLOADS = frozenset({".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm", ".wmv"})
SUFFIXES = _DOWNLOADS | {
    ".264", ".265", ".asf", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".mjpeg", ".mjpg", ".mpeg", ".mpg",
    ".mts", ".mxf", ".ogv", ".ts", ".y4m",
}  # fmt: skip
_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "tcp", "udp")
_URL = re.compile(r"(?P<scheme>\w{2,})://(?:(?P<login>.*)@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)", re.DOTALL)
_SECRET_IN_PATH = re.compile(r"((?:pass\w*|pwd|token|key)=).*", re.IGNORECASE)
_CAMERA = re.compile(r"(?:/dev/video)?(\d+)|/dev/v4l/.+")


@dataclass(frozen=True)
class Address:
    """Only `target` and `options` can hold a password, and only FFmpeg is given them."""

    target: str = field(repr=False)
    shown: str
    name: str
    live: bool = False
    format: str | None = None
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float | None = None

    def with_options(self, options: Mapping[str, str], timeout: float) -> Address:
        return replace(self, options={**self.options, **options}, timeout=timeout)


@dataclass(frozen=True)
class Reading:
    """How a source is read. docs/video.md has the meaning of `timeout`, `reconnect` and `options`."""

    unchanged: bool = False
    only_videos: bool = False
    timeout: float = 10.0
    reconnect: bool = True
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    without: Callable[[Path, list[str]], list[str]] | None = None
    """Given a folder and names in it, gives those to leave out."""


def is_video(path: str) -> bool:
    return path[path.rfind(".") :].lower() in SUFFIXES


def of_file(path: Path) -> Address:
    return Address(f"file:{path.absolute()}", str(path), path.stem)


def is_remote(text: str) -> bool:
    """Whether `text` names a URL or a camera."""
    return bool(_URL.match(text) or _CAMERA.fullmatch(text))


def of_remote(text: str) -> Address:
    if url := _URL.match(text):
        return _of_url(url)
    number = text.removeprefix("/dev/video")
    name = f"camera{number}" if number.isdigit() else PurePosixPath(text).name
    if sys.platform == "darwin":
        return Address(number, name, name, live=True, format="avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":
        return Address(number, name, name, live=True, format="vfwcap")
    device = f"/dev/video{number}" if number.isdigit() else text
    return Address(device, device, name, live=True, format="v4l2")


def _of_url(url: re.Match[str]) -> Address:
    scheme = url["scheme"].lower()
    if scheme not in _SCHEMES:
        raise PvpError(f'A source cannot be a "{scheme}" URL. {suggestion(scheme, _SCHEMES)}')
    rest = url.string[url.start("scheme") + len(scheme) + 3 :]
    if url["login"] and not re.match(r"([^/?#]*@)?[^/?#:@]*(:\d+)?/", url["login"]):
        # The @ is not in the path, so what comes before it is a login, typed with its symbols as they are.
        rest = quote(url["login"], safe=":%") + url.string[url.end("login") :]
    path = _SECRET_IN_PATH.sub(r"\1***", url["path"])  # The query is left out altogether.
    file = PurePosixPath(path)
    name = re.sub(r"[^\w-]+", "_", file.stem or url["host"]).strip("_") or scheme
    live = not (scheme.startswith("http") and file.suffix.lower() in _DOWNLOADS)
    options = {"analyzeduration": "1000000"} if live else {}  # Microseconds. FFmpeg would take five seconds.
    if scheme.startswith("rtsp"):
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # UDP loses parts of frames.
    if scheme.endswith("s"):
        import ssl

        authorities = ssl.get_default_verify_paths().cafile
        options |= {"tls_verify": "1", **({"ca_file": authorities} if authorities else {})}
    return Address(f"{scheme}://{rest}", f"{scheme}://{url['host']}{path}", name, live, options=options)
