"""The arithmetic between MTCNN's three networks. Until `finish`, it is all in the transposed image."""

import math
from typing import NamedTuple

import cv2
import numpy as np

import pvp
from pvp.nodes.boxes import grown, nms

WINDOW, STRIDE = 12, 2  # Of the first network.


class Pyramid(NamedTuple):
    image: pvp.Image
    levels: pvp.Json  # Each one's left, top, width, height and scale.


@pvp.node
def pyramid(image: pvp.Image, *, smallest: float = 20, factor: float = 0.709) -> Pyramid:
    """Ever smaller copies, in the first of which a face of `smallest` pixels fills the window.

    They share one sheet, so that the first network runs once for each image, and meets few sizes.
    """
    height, width = image.shape[:2]
    scale = WINDOW / smallest
    sheet_width, sheet_height = multiple(width * scale, 16), 0
    levels, shelves = [], {}  # The width in use of each shelf, by its top.
    while min(height, width) * scale >= WINDOW:
        w, h = math.ceil(width * scale), math.ceil(height * scale)
        top = next((top for top, used in shelves.items() if used + w <= sheet_width), sheet_height)
        left = shelves.get(top, 0)
        shelves[top], sheet_height = multiple(left + w, STRIDE), max(sheet_height, multiple(top + h, STRIDE))
        levels.append((left, top, w, h, scale))
        scale *= factor
    sheet = np.zeros((multiple(sheet_height + 1, 32), sheet_width, 3), np.uint8)
    for left, top, w, h, _ in levels:
        sheet[top : top + h, left : left + w] = image = cv2.resize(image, (w, h))
    return Pyramid(sheet, levels)


@pvp.node
def propose(
    levels: pvp.Json, odds: pvp.Tensor, shifts: pvp.Tensor, *, threshold: float = 0.6
) -> pvp.Detections:
    rows, columns = (odds[0, 1] > threshold).nonzero()
    places = np.reshape(levels, (-1, 5))
    corners = np.c_[columns, rows][:, None] * STRIDE - places[:, :2]  # Of each window, within each level.
    window, level = ((corners >= 0) & (corners + WINDOW <= places[:, 2:4] + 1)).all(2).nonzero()
    corners, rows, columns = corners[window, level], rows[window], columns[window]
    found = pvp.Detections(
        np.c_[corners, corners + WINDOW] / places[level, 4:],
        score=odds[0, 1, rows, columns],
        shift=shifts[0, :, rows, columns],
        label=level,
    )
    return squared(shifted(nms(nms(found, overlap=0.5).replace(label=None), overlap=0.7)))


@pvp.node
def refine(
    boxes: pvp.Detections, odds: list[pvp.Tensor], shifts: list[pvp.Tensor], *, threshold: float = 0.7
) -> pvp.Detections:
    found = rescored(boxes, odds, shifts)
    return squared(shifted(nms(found[found.score > threshold], overlap=0.7)))


@pvp.node
def finish(
    boxes: pvp.Detections,
    odds: list[pvp.Tensor],
    shifts: list[pvp.Tensor],
    marks: list[pvp.Tensor],
    *,
    threshold: float = 0.9,
) -> pvp.Detections:
    parts = np.reshape(marks, (-1, 2, 5)).transpose(0, 2, 1)[..., ::-1]
    found = rescored(boxes, odds, shifts).replace(
        keypoints=boxes.xyxy[:, None, :2] + parts * boxes.sizes[:, None]
    )
    found = nms(shifted(found[found.score > threshold]), overlap=0.7, measure="smaller")
    return found.replace(xyxy=found.xyxy[:, [1, 0, 3, 2]], keypoints=found.keypoints[..., ::-1])


def rescored(boxes, odds, shifts):
    return boxes.replace(score=np.reshape(odds, (-1, 2))[:, 1], shift=np.reshape(shifts, (-1, 4)))


def shifted(boxes):
    """The networks give each side's shift as a part of the box, in the upright image's order."""
    moves = boxes["shift"][:, [1, 0, 3, 2]] * np.tile(boxes.sizes, 2)
    return boxes.replace(xyxy=boxes.xyxy + moves, shift=None)


def squared(boxes):
    return boxes.replace(xyxy=grown(boxes.xyxy, 0, square=True).round())


def multiple(number, step):
    return math.ceil(number / step) * step
