"""The few dozen ops that every format is lowered to."""

from pvp.nn.ops.base import FLOAT32, UNKNOWN, Array, Op, Shape, TensorType
from pvp.nn.ops.elementwise import Cast, Elementwise
from pvp.nn.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose
from pvp.nn.ops.reductions import MatMul, Reduce, Softmax
from pvp.nn.ops.resize import Resize
from pvp.nn.ops.windows import Conv, ConvTranspose, Pool, Window

__all__ = [
    "FLOAT32",
    "UNKNOWN",
    "Array",
    "Broadcast",
    "Cast",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Elementwise",
    "MatMul",
    "Op",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Shape",
    "Slice",
    "Softmax",
    "Take",
    "TensorType",
    "Transpose",
    "Window",
]
