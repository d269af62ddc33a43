"""Things found in an image, as columns."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

_DTYPES = {"xyxy": np.float32, "score": np.float32, "keypoints": np.float32, "track_id": np.int64}


class Detections:
    """Read-only columns with one row for each thing found.

    `xyxy` (N×4, in source pixels) is always there. `score`, `label` (class numbers or names),
    `keypoints` (N×K×2) and `track_id` are None when absent. Any other keyword is a column of your own.

    >>> found = Detections([[0, 0, 4, 4], [2, 2, 9, 9]], score=[0.25, 0.75], age=[31, 58])
    >>> found[found.score > 0.5]["age"].tolist()
    [58]
    """

    __slots__ = ("_columns",)

    def __init__(self, xyxy: ArrayLike = (), **columns: ArrayLike | None) -> None:
        given = {"xyxy": xyxy, **columns}
        self._take({name: _column(name, cells) for name, cells in given.items() if cells is not None})

    @classmethod
    def _holding(cls, arrays: dict[str, NDArray[Any]]) -> Detections:
        """Without a copy, for arrays of the right types that nothing else can change."""
        made = cls.__new__(cls)
        made._take(arrays)
        return made

    def _take(self, arrays: dict[str, NDArray[Any]]) -> None:
        if "xyxy" not in arrays or arrays["xyxy"].size == 0:
            arrays["xyxy"] = np.empty((0, 4), np.float32)
        shape = arrays["xyxy"].shape
        if shape[1:] != (4,):
            raise ValueError(f"xyxy needs the shape (N, 4), but has {shape}.")
        for name, array in arrays.items():
            if array.shape[:1] != shape[:1]:
                raise ValueError(
                    f'Column "{name}" has the shape {array.shape}, but there are {shape[0]} boxes.'
                )
            array.setflags(write=False)
        self._columns = arrays

    @staticmethod
    def concat(parts: Sequence[Detections]) -> Detections:
        """The rows of all the parts. Where one lacks a column, it gets NaN, "" or None."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        if len({part.track_id is None for part in parts}) > 1:
            raise ValueError("Only some of the detections have a track_id. Join them first, and track after.")
        names = dict.fromkeys(name for part in parts for name in part._columns)
        return Detections(**{name: _joined(name, parts) for name in names})

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        return MappingProxyType(self._columns)

    @property
    def xyxy(self) -> NDArray[np.float32]:
        return self._columns["xyxy"]

    @property
    def sizes(self) -> NDArray[np.float32]:
        """The width and height of each box."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def score(self) -> NDArray[np.float32] | None:
        return self._columns.get("score")

    @property
    def label(self) -> NDArray[Any] | None:
        return self._columns.get("label")

    @property
    def keypoints(self) -> NDArray[np.float32] | None:
        return self._columns.get("keypoints")

    @property
    def track_id(self) -> NDArray[np.int64] | None:
        return self._columns.get("track_id")

    def replace(self, **columns: ArrayLike | None) -> Detections:
        """A copy with these columns added or changed. None removes one."""
        arrays = self._columns | {name: _column(name, x) for name, x in columns.items() if x is not None}
        return Detections._holding(
            {name: x for name, x in arrays.items() if columns.get(name, x) is not None}
        )

    def rows(self) -> list[dict[str, Any]]:
        """One dict of plain Python values for each detection, as results show them."""
        cells = zip(*(column.tolist() for column in self._columns.values()))
        return [dict(zip(self._columns, row)) for row in cells]

    def __len__(self) -> int:
        return len(self._columns["xyxy"])

    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, key: int | slice | list[int] | NDArray[Any]) -> Detections: ...
    def __getitem__(self, key: Any) -> Any:
        """A column by its name, or the rows that a NumPy index selects."""
        if isinstance(key, str):
            if key not in self._columns:
                raise KeyError(f'The detections have no column "{key}", only {", ".join(self._columns)}.')
            return self._columns[key]
        rows = np.atleast_1d(np.arange(len(self))[key])
        return Detections._holding({name: column[rows] for name, column in self._columns.items()})

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Detections)
            and self._columns.keys() == other._columns.keys()
            and all(np.array_equal(column, other[name]) for name, column in self._columns.items())
        )

    def __repr__(self) -> str:
        return f"<{len(self)} detections with {', '.join(self._columns)}>"


def _column(name: str, cells: Any) -> NDArray[Any]:
    if name in _DTYPES:
        return np.array(cells, _DTYPES[name])
    try:
        return np.array(cells)
    except ValueError:  # Cells of different lengths, such as outlines.
        return _objects(cells)


def _objects(cells: Iterable[Any]) -> NDArray[Any]:
    return np.fromiter(cells, object)


def _joined(name: str, parts: Sequence[Detections]) -> NDArray[Any]:
    like = next(part._columns[name] for part in parts if name in part._columns)
    columns = [part._columns[name] if name in part._columns else _blank(like, len(part)) for part in parts]
    if len({column.shape[1:] for column in columns}) > 1:
        return _objects(cell for column in columns for cell in column.tolist())
    return np.concatenate(columns)


def _blank(like: NDArray[Any], rows: int) -> NDArray[Any]:
    filler = {"f": np.nan, "U": ""}.get(like.dtype.kind)
    return np.full(rows, None) if filler is None else np.full((rows, *like.shape[1:]), filler, like.dtype)
