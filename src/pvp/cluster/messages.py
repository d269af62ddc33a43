"""What the driver and a worker say to each other. Each exchange takes a list of orders, and brings news."""

from pathlib import Path
from typing import Any, NamedTuple

from pvp.results import Failure
from pvp.values import Item

Place = tuple[str, int]
"""An item's stream and index. While nodes open or close, the index is OPENING or CLOSING."""


class Range(NamedTuple):
    """Order: run these items. Each row has the Item and each track's entry."""

    stream: str
    rows: list[list[Any]]


class End(NamedTuple):
    """Order: no more ranges of this stream will come."""

    stream: str


class Whole(NamedTuple):
    """Order: read this pickled stream. Of its items before `start`, run only those in `retry`."""

    stream: bytes
    start: int
    retry: frozenset[int]


class Stop(NamedTuple):
    """Order: close every node."""


class Answer(NamedTuple):
    """Order: what came of a question. An exception is raised where the question was asked."""

    number: int
    value: Any


class Ready(NamedTuple):
    """News: the nodes are open."""


class Done(NamedTuple):
    """News: an item's line, and what it adds to each file that the driver appends to."""

    item: Item
    line: str
    failure: Failure | None
    appended: dict[str, bytes]


class Ended(NamedTuple):
    """News: a stream's nodes have closed. For the stream None, those are the last of the worker's nodes."""

    stream: str | None
    summaries: dict[str, Any]
    faults: list[str]
    whole: bool


class Broke(NamedTuple):
    """News: the worker cannot go on, for a reason that another would meet too."""

    reason: str


class Written(NamedTuple):
    """News: a file that was claimed has its name now, or has been given up."""

    partial: Path


class Edge(NamedTuple):
    """News: what a sink wrote to an appended file for no item: its head, or its tail."""

    name: str
    data: bytes
    opening: bool


class Question(NamedTuple):
    """News: a thread is waiting for the Answer with this number."""

    number: int
    about: Fetch | Folder | Claim | Append


class Fetch(NamedTuple):
    """Question: the next part of a file of the package."""

    path: str
    offset: int


class Folder(NamedTuple):
    """Question: where is the output folder? It is made only when a file is first written."""


class Claim(NamedTuple):
    """Question: where do I write this file first? With `prove`, the driver makes that file itself."""

    path: Path
    writer: Place | None
    prove: bool


class Append(NamedTuple):
    """Question: will you keep this file that items append to, and under what name?"""

    path: Path
    writer: Place | None


Order = Range | End | Whole | Stop | Answer
News = Ready | Done | Ended | Broke | Written | Edge | Question
