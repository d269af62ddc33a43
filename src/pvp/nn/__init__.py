"""The inference engine: `load` a Caffe, ONNX or ncnn model, and extend it with a `Layer` of your own."""

from pvp.nn.builder import Builder
from pvp.nn.errors import InputError, LayerError, ModelError
from pvp.nn.graph import Value
from pvp.nn.layer import Id, Layer, layer
from pvp.nn.loading import load, load_untrained
from pvp.nn.net import Net

__all__ = [
    "Builder",
    "Id",
    "InputError",
    "Layer",
    "LayerError",
    "ModelError",
    "Net",
    "Value",
    "layer",
    "load",
    "load_untrained",
]
