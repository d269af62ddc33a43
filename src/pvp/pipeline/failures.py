"""Counts a run's failures by kind, in bounded memory, and tells when going on is pointless."""

import errno
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from pvp.results import Failure
from pvp.values import Item

GIVE_UP_AFTER = 25
_KINDS_KEPT = 10
_PARTICULARS = re.compile(r"""["'][^"']*["']|\S*[\d/]\S*""")  # Names, numbers and paths.
# Matched as text, which is all that comes back from FFmpeg, a plug-in or another process.
_NO_ROOM = re.compile(
    rf"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}|(\]|written:) {os.strerror(errno.EFBIG)}"
    "|database or disk is full"
)


def is_disk_full(message: str) -> bool:
    return bool(_NO_ROOM.search(message))


@dataclass
class _Kind:
    example: str
    count: int = 0


class Failures:
    """Two failures are alike if one node gave them, with messages that differ only in names and numbers."""

    def __init__(self) -> None:
        self.count = 0
        self.first: str | None = None
        self.streams: set[str] = set()
        self._kinds: dict[tuple[str, str], _Kind] = {}

    def add(self, item: Item, failure: Failure) -> None:
        self.count += 1
        self.first = self.first or failure.describe(item)
        self.streams.add(item.stream)
        cause = failure.message.partition("\n")[0]
        kind = failure.node, _PARTICULARS.sub("", cause[:300])
        if kind not in self._kinds and len(self._kinds) < _KINDS_KEPT:
            self._kinds[kind] = _Kind(f'in "{failure.node}", first {item}: {cause}')
        if kind in self._kinds:
            self._kinds[kind].count += 1

    def are_hopeless(self, items: int, streams: Iterable[str]) -> bool:
        """Whether all of the first items have failed alike, in each of these streams."""
        alike = len(self._kinds) == 1
        return alike and self.count == items >= GIVE_UP_AFTER and self.streams.issuperset(streams)

    def summary(self, items: int) -> str:
        kinds = sorted(self._kinds.values(), key=lambda kind: -kind.count)
        lines = [f"{self.count} of {items} items failed.", *(f"  {k.count} {k.example}" for k in kinds)]
        others = self.count - sum(kind.count for kind in kinds)
        return "\n".join(lines + [f"  {others} in other ways"] * bool(others))
