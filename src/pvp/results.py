"""What came of an item, for Python and as a line of JSON."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from pvp.datatypes import IMAGE, JSON, TENSOR, DataType
from pvp.detections import Detections
from pvp.errors import PvpError, suggestion
from pvp.values import SKIP, Item

if TYPE_CHECKING:
    from pvp.outputs import OutputFolder

_TEXT, _EXACT = frozenset({str}), frozenset({str, int, bool})


@dataclass(frozen=True)
class Failure:
    """An error in place of a value. It flows on to everything downstream."""

    node: str
    message: str
    traceback: str = ""
    """The frames of the user's own code."""
    rank: int = 0
    """Of an item's failures the lowest is reported, so that timing has no say."""

    def describe(self, item: Item) -> str:
        return f'Node "{self.node}" failed on {item}: {self.message}\n{self.traceback}'.rstrip()


class ItemError(PvpError):
    """Raised by reading an output that failed."""

    def __init__(self, item: Item, failure: Failure) -> None:
        super().__init__(failure.describe(item))
        self.item = item
        self.failure = failure


@dataclass(frozen=True)
class Layout:
    """Where a result's outputs lie in its row, whose first value is the item."""

    slots: Mapping[str, int]
    types: Mapping[str, DataType]
    saved: Mapping[str, int] = field(default_factory=dict)
    """The slots of outputs that a worker has already turned into JSON values."""
    several_streams: bool = False


class Result(Mapping[str, Any]):
    """One item's outputs, keyed "node.port". A skipped one is absent, and reading a failed one raises."""

    __slots__ = ("_layout", "_line", "_row")

    def __init__(self, row: Sequence[Any], layout: Layout) -> None:
        self._row = row
        self._layout = layout
        self._line: str | None = None

    @property
    def item(self) -> Item:
        item: Item = self._row[0]
        return item

    @property
    def error(self) -> Failure | None:
        """The item's first failure, in the order of the graph."""
        failures = [value for value in self._row if type(value) is Failure]
        return min(failures, key=lambda failure: failure.rank) if failures else None

    def __getitem__(self, key: str) -> Any:
        slots = self._layout.slots
        if key not in slots:
            raise KeyError(f'"{key}" is not a result. {suggestion(key, slots)}')
        value = self._row[slots[key]]
        if value is SKIP:
            raise KeyError(f'"{key}" was skipped for {self.item}.')
        if type(value) is Failure:
            raise ItemError(self.item, value)
        return value

    def __contains__(self, key: object) -> bool:
        return key in list(self)

    def __iter__(self) -> Iterator[str]:
        return (key for key, slot in self._layout.slots.items() if self._row[slot] is not SKIP)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<Result for {self.item}: {self.error or list(self)}>"

    def to_json(self, files: OutputFolder | None = None, folder: str = ".") -> str:
        """The line that `pvp run` prints. Arrays that the run has not saved go to `folder` in `files`."""
        if self._line is None:  # Once, since that may save files.
            self._line = self._as_json(files, folder)
        return self._line

    def _as_json(self, files: OutputFolder | None, folder: str) -> str:
        item, layout = self.item, self._layout
        line: dict[str, Any] = {"item": item.index if item.path is None else item.path}
        if layout.several_streams or item.time is not None:
            line["stream"] = item.stream
        if item.time is not None:
            line |= {"frame": item.index, "time": item.time}
        for key, slot in layout.slots.items():
            value = self._row[layout.saved.get(key, slot)]
            if value is SKIP or type(value) is Failure:
                continue
            if key not in layout.saved:
                value = to_plain(value, layout.types[key], item, files, folder_for(key, folder))
            line[key] = value
        if error := self.error:
            line["error"] = {"node": error.node, "message": error.message}
        return json.dumps(line)


def folder_for(key: str, below: str = ".") -> str:
    """Where a result's arrays go. A port or an output may have any name."""
    return f"{below}/{key.replace('..', '__')}"


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return _TEXT.issuperset(map(type, value)) and all(map(_is_plain, value.values()))
    if kind is list:
        return all(map(_is_plain, value))
    return kind in _EXACT or (kind is float and math.isfinite(value))


def to_plain(value: Any, kind: DataType, item: Item, files: OutputFolder | None, folder: str) -> Any:
    """`value` in JSON's own types. Images and tensors are saved, and their paths stand in for them."""
    if _is_plain(value):
        return value

    def inner(part: Any, position: int, kind: DataType = kind.element or kind) -> Any:
        return to_plain(part, kind, item._replace(element=(*item.element, position)), files, folder)

    if value is None or value is SKIP:
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None  # JSON has no NaN or infinity.
    if isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray) and kind != JSON:
        if files is None:
            raise PvpError("An array goes into JSON as a saved file, so the run needs out=.")
        is_image = kind == IMAGE or (kind != TENSOR and value.dtype == np.uint8)
        return files.save_array(folder, item, value, image=is_image)
    if isinstance(value, np.ndarray | np.generic):
        return to_plain(value.tolist(), JSON, item, files, folder)
    if isinstance(value, Item):
        value = value[:-1]  # Not its stamp, which can hold a password.
    if isinstance(value, Detections):
        return to_plain(value.rows(), JSON, item, files, folder)
    if isinstance(value, Mapping):
        return {str(key): inner(part, position) for position, (key, part) in enumerate(value.items())}
    if isinstance(value, list | tuple):
        return [inner(part, position) for position, part in enumerate(value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_plain(dataclasses.asdict(value), kind, item, files, folder)
    if isinstance(value, Enum):
        return to_plain(value.value, kind, item, files, folder)
    if isinstance(value, PurePath):
        return str(value)
    raise PvpError(
        f"A {type(value).__name__} cannot be written as JSON. "
        "Return numbers, strings, lists, dicts, arrays or detections."
    )
