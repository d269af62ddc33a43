"""ONNX: the reader, its layers, and (in `writer`) the way back from a net."""

from pvp.nn.formats.onnx.layers import LAYERS
from pvp.nn.formats.onnx.reader import read
from pvp.nn.formats.onnx.tensors import REFUSED_TYPES

__all__ = ["LAYERS", "REFUSED_TYPES", "read"]
