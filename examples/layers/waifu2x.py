"""The two layers that waifu2x's models add to Caffe. SENet's models have the same Axpy.

net = pvp.nn.load("scale2.0x_model.prototxt", "scale2.0x_model.json.caffemodel", layers=["waifu2x.py"])
"""

import pvp.nn


@pvp.nn.layer("Axpy")
class Axpy(pvp.nn.Layer):
    """a * x + y, where `a` has one factor for each channel of each image."""

    def lower(self, graph, a, x, y):
        return a.reshape(*x.shape[:2], 1, 1) * x + y


@pvp.nn.layer("CropCenter")
class CropCenter(pvp.nn.Layer):
    """Cuts a margin from both ends of each axis."""

    crop_size: list[int]

    def lower(self, graph, x):
        return x[tuple(slice(margin, size - margin) for margin, size in zip(self.crop_size, x.shape))]
