"""Choosing a detector's results from all the boxes that it scored."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pvp.nn.ops.base import UNKNOWN, Array, Op, TensorType, require

# Boxes are compared a block at a time: enough to spread NumPy's cost per call, and within the L2 cache.
_BLOCK = 128
# Up to this size, listing a group's pairs costs less than the NumPy calls of a pass of its own.
_SMALL_GROUP = 64

Measure = Literal["union", "smaller"]


def overlap_of(a: Array, b: Array, measure: Measure = "union") -> Array:
    """The area that boxes share, as a part of their union or of the smaller. The first axis is xyxy."""
    low: Array = np.maximum(a[:2], b[:2])  # Named, since mypy takes 20 s over the whole expression.
    high: Array = np.minimum(a[2:], b[2:])
    sides = high - low
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    area_a, area_b = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    whole = area_a + area_b - shared if measure == "union" else np.minimum(area_a, area_b)
    return np.asarray(shared / np.maximum(whole, np.float32(1e-30)))


def greedy_suppression(
    boxes: Array,
    groups: Array | None,
    threshold: float,
    limit: int | None = None,
    eta: float = 1.0,
    measure: Measure = "union",
) -> Array:
    """The first `limit` of the xyxy boxes, given best first, that overlap no kept box of their group.

    Each box that is kept multiplies a threshold above 0.5 by `eta`.
    """
    corners = np.ascontiguousarray(boxes.T)

    def overlapping(rows: Array, columns: Array) -> tuple[Array, Array]:
        """Pairs of places in the two lists. Few boxes touch at all, which is much cheaper to see."""
        a, b = corners.take(rows, 1), corners.take(columns, 1)
        near = (a[0, :, None] < b[2]) & (a[2, :, None] > b[0])
        near &= (a[1, :, None] < b[3]) & (a[3, :, None] > b[1])
        if groups is not None:
            near &= groups[rows, None] == groups[columns]
        row, column = np.divmod(np.flatnonzero(near), len(columns))
        over = overlap_of(a.take(row, 1), b.take(column, 1), measure) > threshold
        return row[over], column[over]

    kept, rest = np.empty(0, np.int64), np.arange(len(boxes))
    while len(rest) and (limit is None or len(kept) < limit):
        adapting = eta != 1 and threshold > 0.5
        step = 1 if adapting else _BLOCK
        block, rest = rest[:step], rest[step:]
        better, worse = overlapping(block, block)
        alive = [True] * len(block)
        for row, column in zip(better[better < worse].tolist(), worse[better < worse].tolist()):
            if alive[row]:
                alive[column] = False
        kept = np.concatenate([kept, fresh := block[alive]])
        threshold *= eta if adapting else 1
        if len(rest):
            rest = np.delete(rest, overlapping(kept if adapting else fresh, rest)[1])
    return kept[:limit]


def suppression_by_group(boxes: Array, groups: Array, threshold: float, limit: int) -> Array:
    """`greedy_suppression` of each group, for boxes that are sorted by group and then best first."""
    starts, ends = np.searchsorted(groups, groups), np.searchsorted(groups, groups, "right")
    small = ends - starts <= _SMALL_GROUP
    places = np.arange(len(groups))
    rivals = (places - starts) * small
    worse = np.repeat(places, rivals)
    better = np.arange(len(worse)) + np.repeat(starts + rivals - np.cumsum(rivals), rivals)
    corners = np.ascontiguousarray(boxes.T)
    over = overlap_of(corners.take(better, 1), corners.take(worse, 1)) > threshold
    better, worse = better[over], worse[over]
    # A box depends only on better ones, so each round settles at least one more in every group.
    alive, before = small, ~small
    while not np.array_equal(alive, before):
        before, alive = alive, small.copy()
        alive[worse[before[better]]] = False
    for start in np.flatnonzero(~small & (places == starts)).tolist():
        alive[start + greedy_suppression(boxes[start : ends[start]], None, threshold, limit)] = True
    (kept,) = alive.nonzero()
    return np.asarray(kept[np.arange(len(kept)) - np.searchsorted(kept, starts[kept]) < limit])


@dataclass(frozen=True)
class SelectDetections(Op):
    """Inputs: xyxy boxes [images, priors, 1 or classes, 4], and scores [images, priors, classes].

    Of each class but `background`, the best `top_k` scores above `threshold` go through suppression at
    `overlap`, and each image keeps the best `keep_top_k` that remain. None is no limit.

    "caffe" rows are [1, 1, ?, 7]: image, label, score, box, in order of image, label and score. If there
    are none at all, each image has one of its index and six -1s. "ncnn" rows, for one image, are [?, 6]:
    label, score, box, in order of score.
    """

    threshold: float
    overlap: float
    top_k: int | None = None
    keep_top_k: int | None = None
    background: int = 0
    eta: float = 1.0
    across_classes: bool = False  # Whether a box suppresses those of other classes too.
    rows: Literal["caffe", "ncnn"] = "caffe"

    def infer(self, *inputs: TensorType) -> TensorType:
        boxes, scores = inputs
        fitting = [(*scores.shape[:2], classes, 4) for classes in (1, scores.shape[-1])]
        require(boxes.shape in fitting, f"boxes {boxes} do not go with scores {scores}")
        return TensorType((1, 1, UNKNOWN, 7) if self.rows == "caffe" else (UNKNOWN, 6))

    def reference(self, *inputs: Array) -> Array:
        found = [self._image_rows(image, *pair) for image, pair in enumerate(zip(*inputs))]
        rows = np.concatenate([np.empty((0, 7), np.float32), *found])
        if self.rows == "ncnn":
            return rows[:, 1:]
        if not len(rows):
            rows = np.full((len(found), 7), -1, np.float32)
            rows[:, 0] = range(len(found))
        return rows[None, None, np.lexsort((rows[:, 1], rows[:, 0]))]

    def _image_rows(self, image: int, boxes: Array, scores: Array) -> Array:
        passing = scores > self.threshold
        if 0 <= self.background < scores.shape[1]:
            passing[:, self.background] = False
        candidates = np.flatnonzero(passing)
        values = scores.reshape(-1)[candidates]
        # A box depends only on better ones, so the best few nearly always decide the result.
        count = len(values) if self.keep_top_k is None else 4 * max(self.keep_top_k, 1)
        while True:
            best = _best(values, count)
            priors, labels = np.divmod(candidates[best], scores.shape[1])
            corners = boxes[priors, labels % boxes.shape[1]]
            kept = self._survivors(corners, labels)
            if len(best) == len(values) or len(kept) == self.keep_top_k:
                break
            count = 4 * len(best)
        rows = np.empty((len(kept), 7), np.float32)
        rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:] = (
            image,
            labels[kept],
            values[best[kept]],
            corners[kept],
        )
        return rows

    def _survivors(self, boxes: Array, labels: Array) -> Array:
        entered = np.arange(len(labels))
        if self.top_k is not None and len(labels) > self.top_k:
            order = np.argsort(labels, kind="stable")
            ranks = entered - np.searchsorted(labels[order], labels[order])
            entered = np.sort(order[ranks < self.top_k])
        if self.across_classes or (self.keep_top_k is not None and self.eta == 1):
            groups = None if self.across_classes else labels[entered]
            return entered[greedy_suppression(boxes[entered], groups, self.overlap, self.keep_top_k)]
        classes = (entered[labels[entered] == label] for label in np.unique(labels))
        kept = [each[greedy_suppression(boxes[each], None, self.overlap, eta=self.eta)] for each in classes]
        return np.sort(np.concatenate([entered[:0], *kept]))[: self.keep_top_k]


def _best(values: Array, count: int) -> Array:
    """The indices of at least the `count` largest values, largest first and equal ones in order."""
    if count >= len(values):
        return np.argsort(-values, kind="stable")
    (top,) = (values >= np.partition(values, -count)[-count]).nonzero()
    return np.asarray(top[np.argsort(-values[top], kind="stable")])
