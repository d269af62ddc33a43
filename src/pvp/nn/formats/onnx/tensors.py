"""ONNX's tensors as read-only NumPy arrays. Half-precision ones are widened, once, to float32."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.schema import pb
from pvp.nn.ops import FLOAT32, Array
from pvp.nn.ops.base import show_shape

REFUSED_TYPES = (
    "Refused everywhere: strings, complex numbers, types of fewer than 8 bits, 8-bit floats, sparse tensors,"
    " inputs and outputs that are not tensors, and bfloat16 outputs."
    " Otherwise float16 and bfloat16 are computed in float32."
)

_T = pb.TensorProto
# How each type is stored, and the field that holds it when it is not raw bytes.
_STORAGE: dict[int, tuple[str, str]] = {
    _T.FLOAT: ("<f4", "float_data"),
    _T.DOUBLE: ("<f8", "double_data"),
    _T.FLOAT16: ("<u2", "int32_data"),
    _T.BFLOAT16: ("<u2", "int32_data"),
    _T.BOOL: ("?", "int32_data"),
    _T.INT8: ("i1", "int32_data"),
    _T.INT16: ("<i2", "int32_data"),
    _T.INT32: ("<i4", "int32_data"),
    _T.INT64: ("<i8", "int64_data"),
    _T.UINT8: ("u1", "int32_data"),
    _T.UINT16: ("<u2", "int32_data"),
    _T.UINT32: ("<u4", "uint64_data"),
    _T.UINT64: ("<u8", "uint64_data"),
}


def computed_type(code: int) -> np.dtype[Any]:
    """The NumPy type that a net computes ONNX's element type in."""
    if code not in _STORAGE:
        name = _T.DataType.Name(code).lower() if code in _T.DataType.values() else code
        raise ModelError(f"element type {name} is not supported")
    return FLOAT32 if code in (_T.FLOAT16, _T.BFLOAT16) else np.dtype(_STORAGE[code][0])


def to_array(tensor: pb.TensorProto, model: Path) -> Array:
    try:
        array = _widened(_elements(tensor, model), tensor.data_type).reshape(tuple(tensor.dims))
    except (OSError, ValueError) as error:
        raise ModelError(f'tensor "{tensor.name}": {error}') from None
    array.flags.writeable = False
    return array


def _widened(stored: Array, code: int) -> Array:
    if code == _T.BFLOAT16:
        return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(FLOAT32)
    return stored.view("<f2").astype(FLOAT32) if code == _T.FLOAT16 else stored


def _elements(tensor: pb.TensorProto, model: Path) -> Array:
    computed_type(tensor.data_type)
    stored, field = _STORAGE[tensor.data_type]
    width, count = np.dtype(stored).itemsize, math.prod(tensor.dims)

    def expect(size: int) -> None:
        if size != count * width or min(tensor.dims, default=0) < 0:
            shape = show_shape(tuple(tensor.dims))
            raise ModelError(f"its shape {shape} needs {count * width} bytes, but it has {size}")

    if tensor.data_location == tensor.EXTERNAL:
        place = {entry.key: entry.value for entry in tensor.external_data}
        file, offset = _external_file(place.get("location", ""), model), int(place.get("offset", 0))
        expect(int(place.get("length", count * width)))
        if not 0 <= offset <= file.stat().st_size - count * width:
            raise ModelError(f"its data runs past the end of {file.name}, which may be truncated")
        return np.fromfile(file, stored, count, offset=offset)
    if raw := tensor.raw_data:
        expect(len(raw))
        return np.frombuffer(raw, stored)
    listed = getattr(tensor, field)
    expect(len(listed) * width)
    return np.array(listed, field.removesuffix("_data")).astype(stored)


def _external_file(location: str, model: Path) -> Path:
    if location == model.name:
        return model
    file = (model.parent / location).resolve()
    # Caches such as Hugging Face's link the model and its data into one other folder.
    linked_together = not {"..", "/"} & set(Path(location).parts) and file.parent == model.resolve().parent
    if not (file.is_relative_to(model.parent.resolve()) or linked_together):
        raise ModelError(f'its external data, "{location}", is outside the model\'s folder')
    if not file.is_file():
        raise ModelError(f'its external data, "{location}", is missing: keep that file beside the model')
    return file
