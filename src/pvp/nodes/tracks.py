"""What a source gives to a stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pvp.video.frames import Stamp


class Live(Protocol):
    """Entries that come at their own pace. Those that are not taken in time are dropped, oldest first."""

    def start(self) -> None: ...

    def wait(self) -> bool:
        """Blocks until there is an entry to take. False if there will be no more."""

    def take(self, *, newest: bool) -> Any: ...

    def stop(self) -> None:
        """Ends any `wait`. Safe from any thread, at any moment."""

    def join(self, timeout: float) -> None: ...

    def counts(self) -> dict[str, int]:
        """The stream's summary for this source, with "dropped" in it."""


@dataclass(frozen=True)
class Track:
    """One source's part of one stream. Its entries come from `entries`, `decode` or `live`."""

    name: str
    entries: Iterable[Any]
    """One for each item. The stream's reader thread takes them in order, and may block doing so."""
    load: Callable[[Any], Any]
    """Makes an entry's value. Workers call it for many entries at once, and an error fails only that item."""
    length: int | None = None
    repeats: bool = False
    """Whether its one entry serves every item."""
    locate: Callable[[Any], tuple[float | None, str, str, Stamp | None]] | None = None
    """An entry's time, path, relative path and stamp, for its Item."""
    files: Callable[[], Iterable[Path]] = tuple
    decode: Callable[[int], Iterator[Any]] | None = None
    """Reads a recording from its start, on so many threads."""
    live: Live | None = None
    file_of: Callable[[Any], str] | None = None
    """The file that an entry is read from, whose size and time tell a resumed run if it has changed."""

    @property
    def is_video(self) -> bool:
        return bool(self.decode or self.live)

    @property
    def is_fleeting(self) -> bool:
        """Whether it can be read only once, and may never end."""
        return self.length is None and self.decode is None
