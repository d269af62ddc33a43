"""The layouts and numbers of include/pvp.h, which a test holds equal to the compiler's."""

import ctypes
import sys
from ctypes import c_char_p, c_double, c_int32, c_int64, c_void_p
from struct import Struct
from typing import Any

import numpy as np

VERSION = 1
MAX_RANK = 8

UNSET, NULL, SKIP, BOOL, INT, FLOAT, SIZE, RECT = range(8)
STRING, JSON_TEXT, IMAGE, TENSOR, LIST, RECORD, DETECTIONS = range(8, 15)
KIND_NAMES = (
    *("nothing", "null", "a skip", "a bool", "an int", "a float", "a size", "a rect"),
    *("a string", "JSON text", "an image", "a tensor", "a list", "a record", "detections"),
)
DTYPES = tuple(map(np.dtype, ["u1", "i1", "u2", "i2", "i4", "f4", "f8", "f2", "?", "i8", "u4", "u8"]))


class Value(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("dtype", c_int32),
        ("integer", c_int64),
        ("real", c_double),
        ("data", c_void_p),
        ("count", c_int64),
        ("dims", c_int64 * MAX_RANK),
        ("release", c_void_p),
        ("owner", c_void_p),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("inputs", Value),
        ("params", Value),
        ("outputs", Value),
        ("error", Value),
        ("state", c_void_p),
    )


class Node(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("inputs", "outputs", "params", "doc")),
        ("mode", c_int32),
        *((name, c_void_p) for name in ("open", "process", "close")),
    )


Step = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p)  # Releases the GIL.
Release = ctypes.PYFUNCTYPE(None, c_void_p)  # Keeps it: freeing takes less time than winning the GIL back.

Memory: Any = ctypes.c_ubyte * sys.maxsize
"""`Memory.from_address` is a buffer over whatever lies there."""

# One `struct` call is several times faster than setting the fields of a Value, and calls are to be cheap.
VALUE_BYTES = ctypes.sizeof(Value)
NUMBER = Struct("=iiqd")  # kind, dtype, integer, real
WITH_DIMS = tuple(Struct(f"=iiqdQq{count}q") for count in range(MAX_RANK + 1))  # ..., data, count, dims
POINTER = Struct("=Q")
KIND_OFFSET = Value.kind.offset
