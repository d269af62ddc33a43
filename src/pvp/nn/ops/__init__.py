"""The few dozen ops that every format is lowered to."""

from pvp.nn.ops.base import FLOAT32, UNKNOWN, Array, Op, Shape, TensorType
from pvp.nn.ops.elementwise import Cast, Elementwise
from pvp.nn.ops.indexing import ScatterAlong, ScatterAt, TakeAlong, TakeAt
from pvp.nn.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose
from pvp.nn.ops.quantization import Dequantize, Quantize
from pvp.nn.ops.reductions import CumSum, MatMul, Reduce, Softmax
from pvp.nn.ops.resize import Resize
from pvp.nn.ops.sampling import GridSample, RoiAlign, RoiPool
from pvp.nn.ops.selection import ArgMax, ArgMaxPool, NonMaxSuppression, NonZero, TopK
from pvp.nn.ops.windows import Conv, ConvTranspose, Pool, Window

__all__ = [
    "FLOAT32",
    "UNKNOWN",
    "ArgMax",
    "ArgMaxPool",
    "Array",
    "Broadcast",
    "Cast",
    "Concat",
    "Conv",
    "ConvTranspose",
    "CumSum",
    "Dequantize",
    "Elementwise",
    "GridSample",
    "MatMul",
    "NonMaxSuppression",
    "NonZero",
    "Op",
    "Pad",
    "Pool",
    "Quantize",
    "Reduce",
    "Reshape",
    "Resize",
    "RoiAlign",
    "RoiPool",
    "ScatterAlong",
    "ScatterAt",
    "Shape",
    "Slice",
    "Softmax",
    "Take",
    "TakeAlong",
    "TakeAt",
    "TensorType",
    "TopK",
    "Transpose",
    "Window",
]
