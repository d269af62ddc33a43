"""Follows one thing by its looks, with the VitTrack network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

import pvp
from pvp.nodes.boxes import Fraction, keep
from pvp.nodes.fitting import window_of
from pvp.nodes.images import convert_color
from pvp.nodes.models import ModelFile

_MEAN = np.array([123.675, 116.28, 103.53], np.float32)[:, None, None]
_STD = np.array([58.395, 57.12, 57.375], np.float32)[:, None, None]
_VIEWS = {"template": (2, 128), "search": (4, 256)}  # Each input's side in box sizes, and in pixels.


class Followed(NamedTuple):
    detections: pvp.Detections
    lost: bool


@pvp.node
class Follow:
    """Follow one thing from frame to frame without a detector. `model` is OpenCV Zoo's VitTrack.

    While it is `lost` it starts from the best of the detections, whose columns it keeps. It is lost again
    when its score falls below `threshold`.
    """

    def __init__(self, *, context: pvp.Context, model: ModelFile, threshold: Fraction = 0.3) -> None:
        self._net = pvp.nn.load(model, threads=context.budget)
        if set(self._net.inputs) != set(_VIEWS):
            raise pvp.PvpError(f"VitTrack has the inputs {list(_VIEWS)}, not {list(self._net.inputs)}.")
        self._threads, self._threshold = context.threads, threshold
        self._target = pvp.Detections()
        self._template: pvp.Tensor | None = None
        self._starts = 0

    def process(self, image: pvp.Image, detections: pvp.Detections | None = None) -> Followed:
        if image.dtype != np.uint8:
            raise pvp.PvpError(f"follow needs an 8-bit image, but got {image.dtype}.")
        image = convert_color(image, to="bgr")
        if self._target:
            self._target = self._moved(image)
        if not self._target and detections:
            self._starts += 1
            self._target = keep(detections, top_k=1).replace(track_id=[self._starts])
            self._template = _view(image, self._target.xyxy[0].tolist(), *_VIEWS["template"])[0]
        return Followed(self._target, lost=not self._target)

    def _moved(self, image: pvp.Image) -> pvp.Detections:
        assert self._template is not None
        search, corner, side = _view(image, self._target.xyxy[0].tolist(), *_VIEWS["search"])
        outputs = self._net.run({"template": self._template, "search": search}, threads=self._threads())
        (scores,), sizes, offsets = (outputs[name][0] for name in self._net.outputs)
        cells = len(scores)
        nearness = np.hanning(cells + 2)[1:-1]  # A thing is likelier to have moved a little than a lot.
        scores = scores * np.outer(nearness, nearness)
        row, column = divmod(int(scores.argmax()), cells)
        centre = corner + (offsets[:, row, column] + (column, row)) / cells * side
        half = sizes[:, row, column] * side / 2
        box = np.clip([centre - half, centre + half], 0, image.shape[1::-1])
        moved = self._target.replace(xyxy=box.reshape(1, 4), score=[scores[row, column]], keypoints=None)
        return keep(moved, min_score=self._threshold, min_size=pvp.Size(2, 2))


def _view(
    image: pvp.Image, box: Sequence[float], reach: int, pixels: int
) -> tuple[pvp.Tensor, pvp.Tensor, int]:
    """A square around the box as the network takes it, with its corner and side in the image."""
    x1, y1, x2, y2 = box
    side = max(1, math.ceil(reach * math.sqrt((x2 - x1) * (y2 - y1))))
    left, top = round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2)
    square = cv2.resize(window_of(image, (left, top, left + side, top + side)), (pixels, pixels))
    planes = (square.transpose(2, 0, 1).astype(np.float32, order="C") - _MEAN) / _STD
    return planes[None], np.array([left, top]), side
