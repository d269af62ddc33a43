"""The last layers of SSD and YOLO. A row is a label, a score and a box in fractions of the image."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.ncnn.layers.base import ncnn_layer
from pvp.nn.formats.priors import decoded_boxes, prior_boxes, prior_sizes
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer
from pvp.nn.ops import Array
from pvp.nn.ops.detection import SelectDetections


@ncnn_layer("PriorBox")
class PriorBox(Layer):
    refuses = "The MXNet and MMDetection styles."

    min_sizes: tuple[PositiveFloat, ...]
    max_sizes: tuple[PositiveFloat, ...] = ()
    aspect_ratios: tuple[PositiveFloat, ...] = ()
    variance_x: float = 0.1
    variance_y: float = 0.1
    variance_w: float = 0.2
    variance_h: float = 0.2
    flip: bool = True
    clip: bool = False
    image_width: int = 0
    image_height: int = 0
    step_width: float = 0.0
    step_height: float = 0.0
    offset: float = 0.0
    step_mmdetection: Literal[0] = 0
    center_mmdetection: Literal[0] = 0

    def lower(self, graph: Builder, features: Value, image: Value | None = None) -> Value:
        ratios = [each for ratio in self.aspect_ratios for each in (ratio, 1 / ratio)[: 1 + self.flip]]
        seen = (0, 0) if image is None else image.shape[-2:]
        extent = [size if size > 0 else n for size, n in zip((self.image_height, self.image_width), seen)]
        check(all(extent), "it needs an image size, or the image as a second input")
        return prior_boxes(
            graph,
            prior_sizes(self.min_sizes, self.max_sizes, ratios),
            (self.variance_x, self.variance_y, self.variance_w, self.variance_h),
            features.shape[-2:],
            extent,
            (max(self.step_height, 0), max(self.step_width, 0)),
            self.offset,
            self.clip,
        )


@ncnn_layer("DetectionOutput")
class DetectionOutput(Layer):
    ignored = frozenset(f"id {number}" for number in range(5, 9))  # Variances, for the MXNet style alone.
    refuses = "The MXNet style."

    num_class: PositiveInt
    nms_threshold: float = 0.05
    nms_top_k: PositiveInt = 300
    keep_top_k: PositiveInt = 100
    confidence_threshold: float = 0.5

    def lower(self, graph: Builder, offsets: Value, scores: Value, priors: Value) -> Value:
        boxes = decoded_boxes(graph, offsets.reshape(1, -1, 1, 4), priors.reshape(2, -1), "CENTER_SIZE")
        select = SelectDetections(
            self.confidence_threshold, self.nms_threshold, self.nms_top_k, self.keep_top_k, rows="ncnn"
        )
        return graph.apply(select, boxes, scores.reshape(1, -1, self.num_class))


@ncnn_layer("Yolov3DetectionOutput")
class Yolov3DetectionOutput(Layer):
    num_class: PositiveInt = 20
    num_box: PositiveInt = 5
    confidence_threshold: float = 0.01
    nms_threshold: float = 0.45
    biases: tuple[float, ...]
    mask: tuple[float, ...]
    anchors_scale: tuple[PositiveFloat, ...]

    def init(self, weights: list[Array]) -> None:
        # ncnnoptimize writes the mask's floats as the integers that have their bits.
        mask = [np.uint32(x).view(np.float32) if x >= 1 << 23 else x for x in self.mask]
        self.anchors = np.reshape(self.biases, (-1, 2))[np.array(mask, int)].reshape(-1, self.num_box, 1, 2)

    def lower(self, graph: Builder, *levels: Value) -> Value:
        check(0 < len(levels) <= min(len(self.anchors), len(self.anchors_scale)), "each input needs anchors")
        boxes, scores = zip(*(self._decoded(graph, level, x) for level, x in enumerate(levels)))
        at_least = float(np.nextafter(np.float32(self.confidence_threshold), -np.inf))
        select = SelectDetections(at_least, self.nms_threshold, across_classes=True, rows="ncnn")
        with_background = graph.pad(graph.concat(scores), [0, (1, 0)])
        return graph.apply(select, graph.concat(boxes)[None, :, None], with_background[None])

    def _decoded(self, graph: Builder, level: int, x: Value) -> tuple[Value, Value]:
        """Each anchor's box, and its scores: -1 for all but its best class."""
        _, height, width = x.shape
        rows = x.reshape(self.num_box, 5 + self.num_class, height * width).transpose(0, 2, 1)
        cells = np.indices((height, width)).reshape(2, -1)[::-1].T
        centre = (graph.sigmoid(rows[..., :2]) + cells) / [width, height]
        image = np.floor(np.array([width, height]) * self.anchors_scale[level])
        half = graph.exp(rows[..., 2:4]) * (self.anchors[level] / image / 2)
        classes = rows[..., 5:]
        best = classes.max(2, keepdims=True)
        # ncnn's own formula, which is near the product of the two sigmoids only for confident classes.
        confidence = 1 / (graph.exp(-rows[..., 4:5]) * (graph.exp(-best) + 1) + 1)
        scores = graph.where(classes < best, -1.0, confidence)
        return graph.concat([centre - half, centre + half], 2).reshape(-1, 4), scores.reshape(
            -1, self.num_class
        )
