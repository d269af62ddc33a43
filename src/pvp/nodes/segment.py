"""Gives each pixel a class."""

import math
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import Field

import pvp
from pvp.nodes.fitting import Placement
from pvp.nodes.models import OneOutputModel


@pvp.node(parallel=True, output="mask")
class Segment(OneOutputModel):
    """Give a mask of the image's size that holds each pixel's class.

    The model may give a map of scores for each class, a map of class numbers, or one map of scores,
    which means class 1 where the probability is above `threshold`.
    """

    def __init__(self, *, threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5, **shared: Any) -> None:
        super().__init__(**shared)
        self._threshold = threshold

    def process(self, image: pvp.Image) -> pvp.Image:
        return self.process_batch([image])[0]

    def process_batch(self, images: list[pvp.Image]) -> list[pvp.Image]:
        return list(map(self._mask, self.output_of(images), map(self.placement, images)))

    def _mask(self, output: pvp.Tensor, placement: Placement) -> pvp.Image:
        maps = self._maps(output, placement)
        if len(maps) > 1:
            return _best_class(maps, placement)
        (only,) = maps
        if only.dtype.kind != "f" or (only.max() > 1 and np.array_equal(only, only.round())):
            if only.min() < 0:
                raise pvp.PvpError(f"The model gives the class {only.min()}, but a mask's start from 0.")
            return _on_source(only.astype(np.min_scalar_type(int(only.max()))), placement, cv2.INTER_NEAREST)
        logits = only.min() < -1e-3 or only.max() > 1.001
        level = math.log(self._threshold / (1 - self._threshold)) if logits else self._threshold
        return (_on_source((only - level).astype(np.float32), placement) > 0).view(np.uint8)

    def _maps(self, output: pvp.Tensor, placement: Placement) -> pvp.Tensor:
        """Classes first. An output need not have the input's layout, but its maps have the input's shape."""
        maps = output.squeeze()
        if maps.ndim not in (2, 3):
            raise pvp.PvpError(f"The model gives the shape {output.shape}, not a map for each class.")
        if maps.ndim == 2:
            return maps[None]
        width, height = placement.canvas
        choices = [maps, maps.transpose(2, 0, 1)][:: 1 if self.layout == "nchw" else -1]
        return min(choices, key=lambda each: abs(math.log(each.shape[1] / each.shape[2] * width / height)))


def _best_class(maps: pvp.Tensor, placement: Placement) -> pvp.Image:
    """Enlarges scores and not classes, for smooth borders, but only those of classes that win somewhere."""
    first, *others = np.flatnonzero(np.bincount(maps.argmax(0).ravel())).tolist()
    mask = np.full(placement.source[::-1], first, np.min_scalar_type(len(maps) - 1))
    if len(others) == 1:  # One map then does for both.
        lead = _on_source(np.subtract(maps[others[0]], maps[first], dtype=np.float32), placement)
        np.maximum(mask, (lead > 0) * mask.dtype.type(others[0]), out=mask)
    elif others:
        best = _on_source(maps[first].astype(np.float32), placement)
        for label in others:
            scores = _on_source(maps[label].astype(np.float32), placement)
            np.maximum(mask, (scores > best) * mask.dtype.type(label), out=mask)  # The labels rise.
            np.maximum(best, scores, out=best)
    return _without_unseen(mask, placement)


def _on_source(plane: pvp.Tensor, placement: Placement, interpolation: int = cv2.INTER_LINEAR) -> pvp.Image:
    """A map of the whole canvas, at the source's pixels. It is 0 where the model saw nothing."""
    if placement.scaled == placement.canvas and interpolation == cv2.INTER_LINEAR:
        return cv2.resize(plane, placement.source)
    (x0, y0), (x1, y1) = placement.to_source(np.array([(0, 0), placement.canvas]))
    across, down = (x1 - x0) / plane.shape[1], (y1 - y0) / plane.shape[0]
    matrix = np.array([[across, 0, x0 + (across - 1) / 2], [0, down, y0 + (down - 1) / 2]])
    warped = cv2.warpAffine(plane, matrix, placement.source, None, interpolation, cv2.BORDER_REPLICATE)
    return _without_unseen(warped, placement)


def _without_unseen(plane: pvp.Image, placement: Placement) -> pvp.Image:
    (x0, y0), (x1, y1) = placement.to_source(np.array([(0, 0), placement.canvas]))
    plane[: max(round(y0), 0)] = plane[round(y1) :] = 0
    plane[:, : max(round(x0), 0)] = plane[:, round(x1) :] = 0
    return plane
