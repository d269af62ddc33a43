"""The layers of Faster R-CNN and R-FCN. A region is a row of image, x1, y1, x2, y2, in pixels."""

from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import FLOAT32, Array, Shape
from pvp.nn.ops.base import require
from pvp.nn.ops.detection import greedy_suppression


@layer("ROIPooling")
class ROIPooling(Layer):
    pooled_h: PositiveInt
    pooled_w: PositiveInt
    spatial_scale: float = 1.0

    def lower(self, graph: Builder, x: Value, regions: Value) -> Value:
        pool = ops.RoiPool((self.pooled_h, self.pooled_w), self.spatial_scale)
        return graph.apply(pool, x, regions.reshape(regions.shape[0], 5))


class InNumPy(Layer):
    refuses = "Conversion to ONNX."

    def output_dtypes(self, *dtypes: np.dtype[Any]) -> list[np.dtype[Any]]:
        return [FLOAT32] * self.output_count


@layer("Proposal")
class Proposal(InNumPy):
    """Its bottoms are scores, offsets and the image's height, width and scale. A second top gets scores."""

    feat_stride: PositiveInt = 16
    base_size: PositiveInt = 16
    min_size: int = 16
    ratio: tuple[PositiveFloat, ...] = (0.5, 1.0, 2.0)
    scale: tuple[PositiveFloat, ...] = (8.0, 16.0, 32.0)
    pre_nms_topn: PositiveInt = 6000
    post_nms_topn: PositiveInt = 300
    nms_thresh: float = 0.7

    def init(self, weights: list[Array]) -> None:
        widths = np.round(self.base_size / np.sqrt(self.ratio))
        sizes = np.stack([widths, np.round(widths * self.ratio)], axis=1)
        self.anchors = (sizes[:, None] * np.array(self.scale)[:, None]).reshape(-1, 2)

    def output_shapes(self, scores: Shape, offsets: Shape, image: Shape) -> list[tuple[None, int]]:
        count = len(self.anchors)
        fitting = (1, 2 * count, *scores[2:]), (1, 4 * count, *scores[2:])
        require((scores, offsets) == fitting, f"it takes one image, with {count} anchors in each cell")
        require(np.prod(image) >= 3, "the third bottom must hold the image's height, width and scale")
        return [(None, 5), (None, 1)][: self.output_count]

    def forward(self, scores: Array, offsets: Array, image: Array) -> tuple[Array, ...]:
        (height, width, zoom), count = image.flat[:3], len(self.anchors)
        scores = scores[0, count:].transpose(1, 2, 0).ravel()
        moves = offsets[0].transpose(1, 2, 0).reshape(-1, count, 4)
        cells = np.indices(offsets.shape[2:]).reshape(2, -1, 1)[::-1].transpose(1, 2, 0)
        centres = cells * self.feat_stride + self.base_size / 2 + moves[..., :2] * self.anchors
        half = np.exp(moves[..., 2:]) * self.anchors / 2
        boxes = (
            np.dstack([centres - half, centres + half]).reshape(-1, 4).clip(0, [width - 1, height - 1] * 2)
        )
        large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * zoom).all(axis=1))
        best = large[np.argsort(-scores[large], kind="stable")[: self.pre_nms_topn]]
        with_last_pixel = (boxes[best] + (0, 0, 1, 1)).astype(np.float32)
        kept = best[greedy_suppression(with_last_pixel, None, self.nms_thresh, self.post_nms_topn)]
        return (np.pad(boxes[kept], [(0, 0), (1, 0)]), scores[kept, None])[: self.output_count]


@layer("PSROIPooling")
class PSROIPooling(InNumPy):
    """Each cell of a grid over a region averages channels of its own."""

    spatial_scale: float
    output_dim: PositiveInt
    group_size: PositiveInt

    def output_shapes(self, x: Shape, regions: Shape) -> list[Shape]:
        shape = (self.output_dim, self.group_size, self.group_size)
        require(len(x) == 4 and x[1] == np.prod(shape), f"the input must have {np.prod(shape)} channels")
        return [(regions[0], *shape)]

    def forward(self, x: Array, regions: Array) -> Array:
        side, regions = self.group_size, regions.reshape(-1, 5)
        totals = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)]).cumsum(2, np.float64).cumsum(3)
        totals = totals.reshape(len(x), self.output_dim, side, side, *totals.shape[2:])
        corners = (np.floor(regions[:, 1:] + 0.5) + np.array([0, 0, 1, 1], np.float32)) * np.float32(
            self.spatial_scale
        )
        top, bottom = (edge[:, :, None] for edge in self._cells(corners[:, 1], corners[:, 3], x.shape[2]))
        left, right = (edge[:, None, :] for edge in self._cells(corners[:, 0], corners[:, 2], x.shape[3]))
        images, (rows, columns) = regions[:, :1, None].astype(int), np.indices((side, side))

        def total(y: Array, x: Array) -> Array:
            return np.moveaxis(totals[images, :, rows, columns, y, x], -1, 1)

        sums = total(bottom, right) - total(top, right) - total(bottom, left) + total(top, left)
        return np.asarray(sums / np.maximum((bottom - top) * (right - left), 1)[:, None])

    def _cells(self, start: Array, end: Array, size: int) -> list[Array]:
        step = np.maximum(end - start, 0.1) / self.group_size
        edges = np.arange(self.group_size + 1, dtype=np.float32) * step[:, None] + start[:, None]
        return [each.clip(0, size).astype(int) for each in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))]
