"""Reads boxes out of the raw outputs of each family of detectors.

A decoder takes one image's outputs, the size of the model's input and the lowest score wanted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

import pvp
from pvp.nodes.fitting import LETTERBOX_GREY, Fit
from pvp.nodes.models import Color, Outputs

Canvas = tuple[int, int]
_STRIDES = (8, 16, 32)
_ULTRAFACE_PRIORS = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # Sides by stride.


class Candidates(NamedTuple):
    """In the pixels of the model's input, before suppression."""

    xyxy: pvp.Tensor
    score: pvp.Tensor
    label: pvp.Tensor
    classes: int | None = None
    keypoints: pvp.Tensor | None = None


class Mismatch(Exception):
    """The outputs are not of this family. The message says what was expected."""


def ssd(outputs: Outputs, canvas: Canvas, threshold: float) -> Candidates:
    """Rows that end in label, score and corners from 0 to 1, as DetectionOutput layers give them."""
    if len(outputs) == 2:
        return _scores_and_boxes(outputs, canvas, threshold)
    rows = _table(outputs, "one output with rows of 7 or 6 numbers", lambda shape: shape[-1] in (6, 7))
    rows = rows[(rows[:, -5] > threshold) & (rows[:, -6] >= 0), -6:]
    return Candidates(rows[:, 2:] * (canvas * 2), rows[:, 1], rows[:, 0].astype(np.int64))


def ultraface(outputs: Outputs, canvas: Canvas, threshold: float) -> Candidates:
    found = _scores_and_boxes(outputs, canvas, threshold, _ultraface_priors)
    return found._replace(label=found.label - 1, classes=1)


def _scores_and_boxes(
    outputs: Outputs, canvas: Canvas, threshold: float, priors: Callable[[Canvas], pvp.Tensor] | None = None
) -> Candidates:
    """Class 0 is the background. Boxes are corners from 0 to 1, or else offsets from prior boxes."""
    wanted = "scores [N, classes] and boxes [N, 4]"
    tables = sorted(outputs, key=lambda name: (outputs[name].shape[-1] == 4, "box" in name))
    if len(tables) != 2:
        raise Mismatch(wanted)
    scores, boxes = (_table({name: outputs[name]}, wanted) for name in tables)
    if boxes.shape != (len(scores), 4) or scores.shape[1] < 2:
        raise Mismatch(wanted)
    rows, labels = np.divmod(np.flatnonzero(scores[:, 1:] > threshold), scores.shape[1] - 1)
    if (boxes[:, 2] >= boxes[:, 0]).all() and (boxes[:, 3] >= boxes[:, 1]).all():
        xyxy = boxes[rows]
    elif priors and len(priors(canvas)) == len(boxes):
        centres, sides = np.hsplit(priors(canvas)[rows], 2)
        xyxy = _corners(centres + 0.1 * boxes[rows, :2] * sides, np.exp(0.2 * boxes[rows, 2:]) * sides)
    else:
        raise Mismatch("boxes as corners, or as offsets from UltraFace's own priors")
    return Candidates(xyxy * (canvas * 2), scores[rows, labels + 1], labels + 1, scores.shape[1])


@lru_cache(8)
def _ultraface_priors(canvas: Canvas) -> pvp.Tensor:
    """Cells divide the input evenly, as in training. The publisher's demos step by strides, and drift."""
    levels = []
    for stride, sides in _ULTRAFACE_PRIORS.items():
        cells = _cells(canvas, (stride,))[:, :2]
        centres = (cells + 0.5) / (cells[-1] + 1) * canvas
        levels.append(np.c_[centres.repeat(len(sides), 0), np.tile(np.c_[sides, sides], (len(centres), 1))])
    return np.asarray(np.concatenate(levels) / (canvas * 2)).clip(0, 1)


def yolov5(outputs: Outputs, canvas: Canvas, threshold: float) -> Candidates:
    """A row for each anchor: centre, size, objectness, and a score for each class."""
    table = _table(outputs, "one output of [1, anchors, 5 + classes]", lambda shape: shape[-1] > 5)
    rows = table[table[:, 4] > threshold, : table.shape[1] - _mask_weights(outputs)]
    return _best_class(rows[:, :2], rows[:, 2:4], rows[:, 5:] * rows[:, 4:5], threshold)


def yolov8(outputs: Outputs, canvas: Canvas, threshold: float) -> Candidates:
    """A column for each cell: centre, size, and a score for each class."""
    table = _table(outputs, "one output of [1, 4 + classes, cells]", lambda shape: shape[-2] > 4)
    cells = len(_cells(canvas, _STRIDES))
    table = table.T if len(table) == cells != table.shape[1] else table  # Some exports transpose it.
    table = table[: len(table) - _mask_weights(outputs)]
    rows = table[:, table[4:].max(0) > threshold].T
    return _best_class(rows[:, :2], rows[:, 2:4], rows[:, 4:], threshold)


def yolox(outputs: Outputs, canvas: Canvas, threshold: float) -> Candidates:
    """As YOLOv5, but a centre is an offset within its cell, and a size a logarithm in strides."""
    wanted = "one output of [1, cells, 5 + classes]"
    table = _table(outputs, wanted, lambda shape: shape[-1] > 5)
    cells = _cells(canvas, _STRIDES)
    cells = cells if len(cells) == len(table) else _cells(canvas, (*_STRIDES, 64))
    if len(cells) != len(table):
        raise Mismatch(wanted)
    if table[:, 0].mean() > canvas[0] / 4:  # Exported with --decode_in_inference.
        return yolov5(outputs, canvas, threshold)
    passing = table[:, 4] > threshold
    rows = table[passing]
    return _best_class(*_from_cells(rows, cells[passing]), rows[:, 5:] * rows[:, 4:5], threshold)


def yunet(outputs: Outputs, canvas: Canvas, threshold: float) -> Candidates:
    """Boxes as YOLOX's, and five landmarks, in four outputs for each stride."""

    def joined(name: str, width: int) -> pvp.Tensor:
        if any(f"{name}_{stride}" not in outputs for stride in _STRIDES):
            raise Mismatch("the outputs cls_8, obj_8, bbox_8 and kps_8, and the same for 16 and 32")
        return np.concatenate([outputs[f"{name}_{stride}"].reshape(-1, width) for stride in _STRIDES])

    scores = np.sqrt(joined("cls", 1).clip(0, 1) * joined("obj", 1).clip(0, 1))[:, 0]
    (rows,) = (scores > threshold).nonzero()
    cells = _cells(canvas, _STRIDES)[rows]
    points = (joined("kps", 10)[rows].reshape(-1, 5, 2) + cells[:, None, :2]) * cells[:, None, 2:]
    xyxy = _corners(*_from_cells(joined("bbox", 4)[rows], cells))
    return Candidates(xyxy, scores[rows], np.zeros_like(rows), 1, points)


def _table(
    outputs: Outputs, wanted: str, fits: Callable[[Sequence[int]], bool] = lambda shape: True
) -> pvp.Tensor:
    """The only output that has two axes, besides leading ones of size 1."""
    tables = [x for x in outputs.values() if x.ndim >= 2 and set(x.shape[:-2]) <= {1} and fits(x.shape)]
    if len(tables) != 1:
        raise Mismatch(wanted)
    return tables[0].reshape(tables[0].shape[-2:])


def _mask_weights(outputs: Outputs) -> int:
    """A segmenting YOLO also gives prototype masks, and each box has a weight for each after its scores."""
    prototypes = [output.shape[1] for output in outputs.values() if output.ndim == 4]
    return int(prototypes[0]) if len(outputs) == 2 and prototypes else 0


@lru_cache(16)
def _cells(canvas: Canvas, strides: tuple[int, ...]) -> pvp.Tensor:
    """The column, row and stride of each cell, row by row and finest first."""
    levels = []
    for stride in strides:
        rows, columns = np.indices([-(-side // stride) for side in canvas[::-1]]).reshape(2, -1)
        levels.append(np.c_[columns, rows, np.full_like(rows, stride)])
    return np.concatenate(levels, dtype=np.float32)


def _from_cells(rows: pvp.Tensor, cells: pvp.Tensor) -> tuple[pvp.Tensor, pvp.Tensor]:
    return (rows[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(rows[:, 2:4]) * cells[:, 2:]


def _corners(centres: pvp.Tensor, sizes: pvp.Tensor) -> pvp.Tensor:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], 1)


def _best_class(centres: pvp.Tensor, sizes: pvp.Tensor, scores: pvp.Tensor, threshold: float) -> Candidates:
    best = scores.max(1)
    kept = best > threshold
    return Candidates(_corners(centres, sizes)[kept], best[kept], scores.argmax(1)[kept], scores.shape[1])


@dataclass(frozen=True)
class Family:
    """A decoder, and the way that its publisher prepares images."""

    decode: Callable[[Outputs, Canvas, float], Candidates]
    threshold: float
    overlap: float
    fit: Fit = "stretch"
    color: Color | None = None
    mean: float = 0
    std: float = 1
    size: pvp.Size | None = None  # For a file that states none.
    multiple: int = 1  # Of which the input's sides must be.
    padding: int = LETTERBOX_GREY
    largest: int | None = None  # The longest side, in pixels, of a thing that it still finds whole.


_SQUARE = pvp.Size(640, 640)
FAMILIES = {
    "ssd": Family(ssd, 0.5, 0.45),
    "yolov5": Family(yolov5, 0.25, 0.45, "letterbox", "rgb", std=255, size=_SQUARE, multiple=32),
    "yolov8": Family(yolov8, 0.25, 0.7, "letterbox", "rgb", std=255, size=_SQUARE, multiple=32),
    "yolox": Family(yolox, 0.3, 0.45, "pad", "bgr", size=_SQUARE, multiple=32),
    "yunet": Family(yunet, 0.6, 0.3, "pad", "bgr", multiple=32, padding=0, largest=450),
    "ultraface": Family(ultraface, 0.7, 0.3, "stretch", "rgb", 127, 128, pvp.Size(320, 240)),
}
