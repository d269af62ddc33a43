"""The arithmetic between MTCNN's three networks. Until `finish`, it is all in the transposed image."""

import math
from typing import NamedTuple

import cv2
import numpy as np

import pvp
from pvp.nodes.boxes import grown, nms

WINDOW, STRIDE = 12, 2  # Of the first network.


class Pyramid(NamedTuple):
    images: list[pvp.Image]
    scales: list[float]


@pvp.node
def pyramid(image: pvp.Image, *, smallest: float = 20, factor: float = 0.709) -> Pyramid:
    """Ever smaller copies, in the first of which a face of `smallest` pixels fills the window."""
    height, width = image.shape[:2]
    levels, scale = Pyramid([], []), WINDOW / smallest
    while min(height, width) * scale >= WINDOW:
        image = cv2.resize(image, (math.ceil(width * scale), math.ceil(height * scale)))
        levels.images.append(image)
        levels.scales.append(scale)
        scale *= factor
    return levels


@pvp.node
def propose(
    scales: list[float], odds: list[pvp.Tensor], shifts: list[pvp.Tensor], *, threshold: float = 0.6
) -> pvp.Detections:
    if not scales:
        return pvp.Detections()
    levels = []
    for level, (scale, odd, shift) in enumerate(zip(scales, odds, shifts)):
        rows, columns = (odd[0, 1] > threshold).nonzero()
        corners = np.array([columns, rows, columns, rows]).T * STRIDE + [0, 0, WINDOW, WINDOW]
        levels.append(
            (corners / scale, odd[0, 1, rows, columns], shift[0, :, rows, columns], [level] * len(rows))
        )
    xyxy, score, shift, level = map(np.concatenate, zip(*levels))
    found = nms(pvp.Detections(xyxy, score=score, shift=shift, label=level.astype(int)), overlap=0.5)
    return squared(shifted(nms(found.replace(label=None), overlap=0.7)))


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
