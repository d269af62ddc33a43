"""The values that travel between nodes, and the annotations that name their types."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final, NamedTuple

from numpy.typing import NDArray

if TYPE_CHECKING:
    from pvp.video.frames import Stamp

Image = Annotated[NDArray[Any], "image"]
"""H×W×C in BGR order, or H×W for grey. Read-only to the node that receives it."""

Tensor = Annotated[NDArray[Any], "tensor"]
"""An array of any shape."""

Json = Annotated[Any, "json"]
"""Numbers, strings, booleans, None, and lists and dicts of them."""

InputFile = Annotated[Path, "input file"]
"""A parameter that names a file to read. It must exist, and no sink may overwrite it."""


class Size(NamedTuple):
    width: int
    height: int


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Item(NamedTuple):
    """Which item a node is working on. A node gets it by having an argument of this type."""

    stream: str
    index: int  # type: ignore[assignment]  # Hides tuple.index, which nobody wants of an item.
    time: float | None = None
    """Seconds from the start of a video."""
    path: str | None = None
    """The file that the item came from, as results show it."""
    relative: str | None = None
    """The same below its source's folder. Files written for the item are named after it."""
    element: tuple[int, ...] = ()
    """The position in each list that a `for_each` is mapping over, outermost first."""
    stamp: Stamp | None = None
    """For a frame of a video: its exact timestamp, and its source's colour tags and sound."""

    def __str__(self) -> str:
        if self.time is not None:
            return f"frame {self.index} of {self.path}"
        return self.path or f"item {self.index}"


class Skip(Enum):
    """The type of SKIP, which a node returns when it has no value for this item."""

    SKIP = "skip"

    def __repr__(self) -> str:
        return "SKIP"


SKIP: Final = Skip.SKIP
