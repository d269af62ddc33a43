"""The forks' ways of changing a feature map's size."""

import numpy as np
from pydantic import NonPositiveInt, PositiveFloat, PositiveInt

from pvp.nn import ops
from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops.base import require


@layer("Interp")
class Interp(Layer):
    height: PositiveInt | None = None
    width: PositiveInt | None = None
    zoom_factor: PositiveInt | None = None
    shrink_factor: PositiveInt | None = None
    pad_beg: NonPositiveInt = 0
    pad_end: NonPositiveInt = 0

    def lower(self, graph: Builder, x: Value, like: Value | None = None) -> Value:
        x = graph.pad(x, [0, 0, *[(self.pad_beg, self.pad_end)] * 2])
        if self.zoom_factor or self.shrink_factor:
            size = [(n - 1) // (self.shrink_factor or 1) * (self.zoom_factor or 1) + 1 for n in x.shape[2:]]
        elif self.height and self.width:
            size = [self.height, self.width]
        elif like is not None:
            size = list(like.shape[2:])
        else:
            raise ModelError("give a zoom_factor, a shrink_factor, a height and width, or a second bottom")
        return graph.resize(x, size, "linear", coordinates="align_corners")


@layer("Upsample")
class Upsample(Layer):
    """With one bottom it repeats pixels, as Darknet does. With a mask too, it unpools, as SegNet does."""

    scale: PositiveFloat = 2.0
    scale_h: PositiveInt | None = None
    scale_w: PositiveInt | None = None
    pad_out_h: bool = False
    pad_out_w: bool = False
    upsample_h: PositiveInt | None = None
    upsample_w: PositiveInt | None = None

    def lower(self, graph: Builder, x: Value, mask: Value | None = None) -> Value:
        require(x.ndim == 4, "the input must have 4 axes")
        images, channels, height, width = x.shape
        size = (
            self.upsample_h or int(height * (self.scale_h or self.scale)) - self.pad_out_h,
            self.upsample_w or int(width * (self.scale_w or self.scale)) - self.pad_out_w,
        )
        if mask is None:
            return graph.resize(x, size, coordinates="asymmetric", rounding="floor")
        require(mask.shape == x.shape, "the mask must have the input's shape")
        zeros = graph.broadcast_to(0.0, (images, channels, size[0] * size[1]))
        places, values = (
            each.reshape(images, channels, height * width) for each in (mask.astype(np.int64), x)
        )
        return graph.apply(ops.ScatterAlong(2), zeros, places, values).reshape(images, channels, *size)
