"""Nodes that tell which boxes in successive frames are the same thing."""

from typing import Annotated

import numpy as np
from pydantic import Field

import pvp
from pvp.nn.ops.detection import overlap_of
from pvp.nodes.boxes import Fraction, grown

_TRACK = np.dtype([("box", "f8", 4), ("speed", "f8", 2), ("seen", "i8"), ("hits", "i8"), ("id", "i8")])
_SPEED_GAIN = 0.3  # How much of a new measurement goes into a track's speed.
_REACH = 0.5  # The margin that lets boxes meet after a jump of their own size.


def _pairs(old: pvp.Tensor, new: pvp.Tensor, least: float) -> pvp.Tensor:
    """Rows of (old, new). The best overlaps pair first, and then the rest try again with larger boxes."""
    pairs: dict[int, int] = {}
    taken = set()
    for margin in (0, _REACH):
        if len(pairs) == min(len(old), len(new)):
            break
        rows, columns = ((grown(boxes, margin) if margin else boxes).T.copy() for boxes in (old, new))
        overlaps = overlap_of(rows[:, :, None], columns[:, None]).ravel()
        (near,) = (overlaps > least).nonzero()
        for pair in near[np.argsort(-overlaps[near], kind="stable")].tolist():
            before, after = divmod(pair, len(new))
            if before not in pairs and after not in taken:
                pairs[before] = after
                taken.add(after)
    return np.array(list(pairs.items()), np.int64).reshape(-1, 2)


@pvp.node
class Track:
    """Give each detection a `track_id` that stays with it from frame to frame.

    A track moves on at its last speed, takes the box that overlaps it most, and ends after `max_age`
    frames unseen. Ids count from 1 in each stream. A box seen fewer than `min_hits` times is left out.
    """

    def __init__(
        self,
        *,
        max_age: Annotated[int, Field(ge=0)] = 30,
        min_hits: Annotated[int, Field(ge=1)] = 1,
        overlap: Fraction = 0.15,
    ) -> None:
        self._max_age, self._min_hits, self._overlap = max_age, min_hits, overlap
        self._tracks = np.zeros(0, _TRACK)
        self._last_id = 0

    def process(self, detections: pvp.Detections, item: pvp.Item) -> pvp.Detections:
        now, boxes = item.index, detections.xyxy
        tracks = self._tracks[now - self._tracks["seen"] <= self._max_age + 1]
        drift: pvp.Tensor = tracks["speed"] * (now - tracks["seen"])[:, None]
        expected = tracks["box"] + np.hstack([drift, drift])
        old, new = _pairs(expected, boxes, self._overlap).T

        current = np.zeros(len(boxes), _TRACK)
        current[new] = matched = tracks[old]
        moved = (boxes[new] - matched["box"]).reshape(-1, 2, 2).mean(1) / (now - matched["seen"])[:, None]
        gain = np.maximum(1 / matched["hits"], _SPEED_GAIN)[:, None]
        current["speed"][new] += gain * (moved - matched["speed"])
        current["box"], current["seen"] = boxes, now
        current["hits"] += 1
        (fresh,) = (current["hits"] == self._min_hits).nonzero()
        current["id"][fresh] = self._last_id + 1 + np.arange(len(fresh))
        self._last_id += len(fresh)

        self._tracks = np.concatenate([np.delete(tracks, old), current])
        return detections.replace(track_id=current["id"])[current["hits"] >= self._min_hits]

    def close(self) -> dict[str, int]:
        return {"tracks": self._last_id}


@pvp.node
def hold_boxes(window: list[pvp.Detections]) -> pvp.Detections | pvp.Skip:
    """Cover each thing wherever it is in the neighbouring frames, so that a missed frame hides nothing.

    Feed it by an edge with, say, "window": [-3, 3]. Each thing gets the box around all of its boxes, and
    the other columns of its best one.
    """
    frames = [frame for frame in window if isinstance(frame, pvp.Detections)]
    if not frames:
        return pvp.SKIP
    seen = pvp.Detections.concat(frames)
    latest = np.empty((0, 4), np.float32)
    things = np.empty(0, np.int64)  # For each row of `seen`, its row of `latest`.
    for frame in frames:
        old, new = _pairs(latest, frame.xyxy, 0).T
        own = np.full(len(frame), -1)
        own[new] = old
        unmatched = own < 0
        own[unmatched] = len(latest) + np.arange(unmatched.sum())
        latest = np.concatenate([latest, frame.xyxy[unmatched]])
        latest[old] = frame.xyxy[new]
        things = np.concatenate([things, own])
    np.minimum.at(latest[:, :2], things, seen.xyxy[:, :2])
    np.maximum.at(latest[:, 2:], things, seen.xyxy[:, 2:])
    order = np.arange(len(seen)) if seen.score is None else np.argsort(-seen.score, kind="stable")
    return seen[order[np.unique(things[order], return_index=True)[1]]].replace(xyxy=latest)
