"""Counts the tracks that cross a line."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

import pvp

_FORGET_AFTER = 1000  # Frames. It bounds the memory of an endless stream.


def _ends(value: Any) -> Any:
    numbers = np.ravel(np.array(value, object)).tolist()
    if len(numbers) != 4 or numbers[:2] == numbers[2:]:
        raise ValueError("a line is [x1, y1, x2, y2], with two different ends")
    return numbers


Line = Annotated[tuple[float, float, float, float], BeforeValidator(_ends)]


@dataclass
class _Walker:
    along: float
    across: float
    seen: int
    side: int = 0  # The side on which it was last clear of the line, or 0 before that.
    between_ends: bool = False  # Where it last passed the line.


@pvp.node(output="counts")
class CountLine:
    """Count the tracks that cross `line` between its ends, as {"in", "out"}.

    "in" is downwards over a line drawn from left to right. The `anchor` of a box must get `margin` pixels
    clear of the line on each side, so jitter counts nothing. The default is 15% of the box, and at least 8.
    """

    def __init__(
        self,
        *,
        line: Line,
        margin: Annotated[float, Field(ge=0)] | None = None,
        anchor: Literal["center", "bottom"] = "center",
    ) -> None:
        self._start = np.array(line[:2])
        self._length = float(np.linalg.norm(line[2:] - self._start))
        x, y = (line[2:] - self._start) / self._length
        self._axes = np.array([[x, -y], [y, x]])  # Its columns point along the line and across it.
        self._margin, self._anchor = margin, (0.5, 1.0 if anchor == "bottom" else 0.5)
        self._walkers: dict[int, _Walker] = {}
        self._counts = {"in": 0, "out": 0}

    def process(self, detections: pvp.Detections, item: pvp.Item) -> pvp.Json:
        if len(detections):
            if detections.track_id is None:
                raise pvp.PvpError("The detections have no track_id. Put a `track` node before this one.")
            sizes = detections.sizes
            places = (detections.xyxy[:, :2] + sizes * self._anchor - self._start) @ self._axes
            margins = np.maximum(0.15 * sizes @ np.abs(self._axes[:, 1]), 8)
            for track, place, margin in zip(detections.track_id.tolist(), places.tolist(), margins.tolist()):
                if track >= 0:  # Other trackers give -1 to every box that they are unsure of.
                    self._step(track, place, margin if self._margin is None else self._margin, item.index)
        while self._walkers and self._walkers[oldest := next(iter(self._walkers))].seen < (
            item.index - _FORGET_AFTER
        ):
            del self._walkers[oldest]
        return self._counts

    def _step(self, track: int, place: list[float], margin: float, now: int) -> None:
        along, across = place
        walker = self._walkers.pop(track, None) or _Walker(along, across, now)
        self._walkers[track] = walker  # Last, so that the longest unseen come first.
        if (across > 0) != (walker.across > 0):
            passed_at = along + (walker.along - along) * across / (across - walker.across)
            walker.between_ends = 0 <= passed_at <= self._length
        walker.along, walker.across, walker.seen = along, across, now
        if abs(across) > margin:
            side = 1 if across > 0 else -1
            if side == -walker.side and walker.between_ends:
                self._counts["in" if side > 0 else "out"] += 1
            walker.side = side

    def close(self) -> dict[str, int]:
        return self._counts
