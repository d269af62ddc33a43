"""The layers of SSD."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.caffe.layers.base import Block, numbered
from pvp.nn.formats.priors import Coding, decoded_boxes, prior_boxes, prior_sizes
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array
from pvp.nn.ops.base import require
from pvp.nn.ops.detection import SelectDetections


@layer("PriorBox")
class PriorBox(Layer):
    min_size: tuple[PositiveFloat, ...]
    max_size: tuple[PositiveFloat, ...] = ()
    aspect_ratio: tuple[PositiveFloat, ...] = ()
    flip: bool = True
    clip: bool = False
    variance: tuple[float, ...] = (0.1,)
    img_size: int = 0
    img_h: int = 0
    img_w: int = 0
    step: float = 0.0
    step_h: float = 0.0
    step_w: float = 0.0
    offset: float = 0.5

    def init(self, weights: list[Array]) -> None:
        check(len(self.variance) in (1, 4), "give one variance, or four")
        ratios = [1.0]
        for ratio in self.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        self.sizes = prior_sizes([*map(int, self.min_size)], [*map(int, self.max_size)], ratios[1:])

    def lower(self, graph: Builder, features: Value, image: Value) -> Value:
        require(features.ndim == image.ndim == 4, "both inputs must have 4 axes")
        extent = [side or self.img_size or n for side, n in zip((self.img_h, self.img_w), image.shape[2:])]
        steps = self.step_h or self.step, self.step_w or self.step
        cells = features.shape[2:]
        return prior_boxes(graph, self.sizes, self.variance, cells, extent, steps, self.offset, self.clip)[
            None
        ]


class Suppression(Block):
    nms_threshold: float = 0.3
    top_k: int = -1
    eta: Annotated[float, Field(gt=0, le=1)] = 1.0


@layer("DetectionOutput")
class DetectionOutput(Layer):
    ignored = frozenset({"save_output_param", "save_file", "visualize", "visualize_threshold"})
    refuses = "`normalized_bbox: false`."

    num_classes: PositiveInt
    share_location: bool = True
    background_label_id: int = 0
    nms_param: Suppression | None = None
    nms_threshold: float = 0.3  # OpenCV's first SSD files have these two outside `nms_param`.
    top_k: int = -1
    code_type: Annotated[Coding, numbered("CORNER", "CENTER_SIZE", "CORNER_SIZE", start=1)] = "CORNER"
    keep_top_k: int = -1
    variance_encoded_in_target: bool = False
    confidence_threshold: float = -math.inf
    normalized_bbox: Literal[True] = True
    clip: bool = False

    def lower(
        self, graph: Builder, offsets: Value, scores: Value, priors: Value, shown: Value | None = None
    ) -> Value:
        require(shown is None or shown.ndim == 4, "a fourth input can only be the image, to visualize")
        images, count = offsets.shape[0], priors.shape[2] // 4
        offsets = offsets.reshape(images, count, 1 if self.share_location else self.num_classes, 4)
        boxes = decoded_boxes(
            graph, offsets, priors[0], self.code_type, scaled=not self.variance_encoded_in_target
        )
        nms = self.nms_param or Suppression(nms_threshold=self.nms_threshold, top_k=self.top_k)
        select = SelectDetections(
            threshold=self.confidence_threshold,
            overlap=nms.nms_threshold,
            top_k=nms.top_k if nms.top_k >= 0 else None,
            keep_top_k=self.keep_top_k if self.keep_top_k >= 0 else None,
            background=self.background_label_id,
            eta=nms.eta,
        )
        scores = scores.reshape(images, count, self.num_classes)
        return graph.apply(select, graph.clip(boxes, 0, 1) if self.clip else boxes, scores)
