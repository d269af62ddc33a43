"""Things found in an image, as columns."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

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
        arrays = {
            name: np.array(cells, _DTYPES.get(name)) for name, cells in given.items() if cells is not None
        }
        if arrays["xyxy"].size == 0:
            arrays["xyxy"] = np.empty((0, 4), np.float32)
        shape = arrays["xyxy"].shape
        if shape[1:] != (4,):
            raise ValueError(f"xyxy needs the shape (N, 4), but has {shape}.")
        for name, array in arrays.items():
            if array.shape[:1] != shape[:1]:
                raise ValueError(
                    f'Column "{name}" has the shape {array.shape}, but there are {shape[0]} boxes.'
                )
            array.flags.writeable = False
        self._columns = arrays

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        return MappingProxyType(self._columns)

    @property
    def xyxy(self) -> NDArray[np.float32]:
        return self._columns["xyxy"]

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
        merged: dict[str, Any] = {**self._columns, **columns}
        return Detections(**merged)

    def rows(self) -> list[dict[str, Any]]:
        """One dict of plain Python values for each detection, as results show them."""
        cells = zip(*(column.tolist() for column in self._columns.values()))
        return [dict(zip(self._columns, row)) for row in cells]

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, key: Any) -> Any:
        """A column by its name, or the rows that a NumPy index selects."""
        if isinstance(key, str):
            return self._columns[key]
        rows = np.atleast_1d(np.arange(len(self))[key])
        return Detections(**{name: column[rows] for name, column in self._columns.items()})

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Detections)
            and self._columns.keys() == other._columns.keys()
            and all(np.array_equal(column, other[name]) for name, column in self._columns.items())
        )

    def __repr__(self) -> str:
        return f"<{len(self)} detections with {', '.join(self._columns)}>"
