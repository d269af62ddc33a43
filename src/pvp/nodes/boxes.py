"""Nodes that choose, join and cut out detections."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

import pvp
from pvp.nn.ops.detection import Measure, greedy_suppression
from pvp.nodes.fitting import PositiveSize, window_of

Fraction = Annotated[float, Field(ge=0, le=1)]
Margin = Annotated[float, Field(ge=0, le=10)]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(_listed)]


def column(detections: pvp.Detections, name: str) -> pvp.Tensor:
    try:
        return np.asarray(detections[name])
    except KeyError as error:
        raise pvp.PvpError(error.args[0]) from None


def grown(xyxy: pvp.Tensor, margin: float, *, square: bool = False) -> pvp.Tensor:
    """Boxes with `margin` times their width and height added on each side."""
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    extra = ((sizes.max(1, keepdims=True) if square else sizes) * (1 + 2 * margin) - sizes) / 2
    return np.concatenate([xyxy[:, :2] - extra, xyxy[:, 2:] + extra], 1)


def whole_pixels(xyxy: pvp.Tensor) -> pvp.Tensor:
    """The pixels that each box touches."""
    if not np.isfinite(xyxy).all():
        raise pvp.PvpError("A box has a corner that is not a finite number.")
    low, high = np.minimum(xyxy[:, :2], xyxy[:, 2:]), np.maximum(xyxy[:, :2], xyxy[:, 2:])
    return np.concatenate([np.floor(low), np.ceil(high)], 1).clip(-(2**30), 2**30).astype(np.int64)


def survivors(
    xyxy: pvp.Tensor, score: pvp.Tensor, label: pvp.Tensor | None, overlap: float, measure: Measure = "union"
) -> pvp.Tensor:
    """The rows that non-maximum suppression keeps, best first."""
    order = np.argsort(-score, kind="stable")
    if len(order) < 2:
        return order
    if label is not None and label.dtype.kind not in "iu":
        label = np.unique(label.astype(str), return_inverse=True)[1]
    groups = None if label is None else label[order]
    return order[greedy_suppression(xyxy[order], groups, overlap, measure=measure)]


@pvp.node
def keep(
    detections: pvp.Detections,
    *,
    labels: Annotated[list[str | int], BeforeValidator(_listed)] | None = None,
    min_score: float | None = None,
    min_size: pvp.Size | None = None,
    max_size: pvp.Size | None = None,
    region: Annotated[list[tuple[float, float]], Field(min_length=3)] | None = None,
    between: dict[str, tuple[float | None, float | None]] | None = None,
    top_k: Annotated[int, Field(ge=0)] | None = None,
) -> pvp.Detections:
    """Keep the detections that meet every condition given, and then the best `top_k`.

    `region` is a polygon that must hold a box's centre. `between` bounds any column: {"age": [18, null]}.
    Where there are no scores, the first count as the best.
    """
    if not len(detections):
        return detections
    wanted = np.ones(len(detections), bool)
    if labels is not None:
        wanted &= _has_label(column(detections, "label"), labels)
    for name, (low, high) in [*(between or {}).items(), ("score", (min_score, None))]:
        wanted &= low is None or column(detections, name) >= low
        wanted &= high is None or column(detections, name) <= high
    wanted &= min_size is None or (detections.sizes >= min_size).all(1)
    wanted &= max_size is None or (detections.sizes <= max_size).all(1)
    if region:
        polygon, centres = np.array(region, np.float32), detections.xyxy[:, :2] + detections.sizes / 2
        wanted &= [cv2.pointPolygonTest(polygon, centre, False) >= 0 for centre in centres.tolist()]
    (rows,) = wanted.nonzero()
    if top_k is not None and detections.score is not None:
        rows = rows[np.argsort(-detections.score[rows], kind="stable")]
    return detections[rows[:top_k]]


def _has_label(own: pvp.Tensor, labels: Sequence[str | int]) -> pvp.Tensor:
    """Mixing names with numbers would quietly match nothing."""
    wanted = [str(label) for label in labels]
    if own.dtype.kind in "iuf":
        if not all(label.isdecimal() for label in wanted):
            raise pvp.PvpError('The labels are numbers. To filter by name, give the detector its "labels".')
        return np.isin(own, list(map(int, wanted)))
    if any(isinstance(label, int) for label in labels) and not str(own[0]).isdecimal():
        raise pvp.PvpError(f'The labels are names, such as "{own[0]}", so filter by name.')
    return np.isin(own.astype(str), wanted)


@pvp.node
def nms(
    detections: pvp.Detections,
    *,
    overlap: Fraction = 0.45,
    per_label: bool = True,
    measure: Measure = "union",
) -> pvp.Detections:
    """Drop each box that overlaps a better one, and sort the rest by score.

    The area that two boxes share is measured against their `union`, or against the `smaller` one.
    """
    score = np.zeros(len(detections)) if detections.score is None else detections.score
    label = detections.label if per_label else None
    return detections[survivors(detections.xyxy, score, label, overlap, measure)]


@pvp.node(output="images")
def crop(
    image: pvp.Image,
    detections: pvp.Detections,
    *,
    margin: Margin = 0,
    square: bool = False,
    pad: bool = False,
    size: PositiveSize | None = None,
) -> list[pvp.Image]:
    """Cut out each box, with `margin` times its size on each side, and stretch it to `size` if given.

    A box stops at the image's edge, or with `pad` goes on in black. There is always one image for each box.
    """
    boxes = whole_pixels(grown(detections.xyxy, margin, square=square))
    height, width = image.shape[:2]
    if not pad:
        boxes = boxes.clip(0, [width - 1, height - 1, width, height])
    elif np.abs(boxes).max(initial=0) > 4096 + 4 * max(width, height):
        raise pvp.PvpError(f"A box reaches too far beyond the {width}×{height} image to be padded.")
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    pieces = (window_of(image, box) for box in boxes.tolist())
    return [cv2.resize(piece, size) if size else piece for piece in pieces]


@pvp.node
def attach(
    detections: pvp.Detections, values: list[Any], *, column: str, pick: list[int | str] | None = None
) -> pvp.Detections:
    """Add a list with one value for each detection, as `column`. A skipped value becomes None.

    `pick` is a path into each value: [0, "label"] takes the best label from `classify`.
    """
    if len(values) != len(detections):
        raise pvp.PvpError(f"There are {len(detections)} detections, but {len(values)} values to attach.")
    cells: Any = [None if value is pvp.SKIP else _picked(value, pick) if pick else value for value in values]
    if len(set(map(type, cells))) > 1 and any(isinstance(cell, str) for cell in cells):
        cells = np.fromiter(cells, object)  # NumPy would turn the numbers among them into text.
    return detections.replace(**{column: cells})


def _picked(value: Any, path: Sequence[int | str]) -> Any:
    for step in path:
        try:
            value = value[step]
        except LookupError, TypeError:
            raise pvp.PvpError(f'"pick" asks for {step!r}, which a value does not have.') from None
    return value


@pvp.node
def concat(*detections: Any) -> pvp.Detections:
    """Join detections, or lists of them, in the order that the edges list them."""
    return pvp.Detections.concat(list(_flattened(detections)))


def _flattened(values: Sequence[Any]) -> Iterator[pvp.Detections]:
    for value in values:
        if isinstance(value, list):
            yield from _flattened(value)
        elif isinstance(value, pvp.Detections):
            yield value
        elif value is not pvp.SKIP:
            raise pvp.PvpError(f"concat joins detections, but got a {type(value).__name__}.")
