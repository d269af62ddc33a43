"""The binding to include/pvp_layer.h."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_int32, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pvp.datatypes import TENSOR, DataType
from pvp.errors import PvpError
from pvp.plugins.contract import REQUIRED
from pvp.plugins.native import abi
from pvp.plugins.native.abi import KIND_OFFSET, VALUE_BYTES
from pvp.plugins.native.reading import reader_for
from pvp.plugins.native.shared_object import SharedObject
from pvp.plugins.native.signature import parse_params
from pvp.plugins.native.steps import Frame, Session
from pvp.plugins.native.writing import write_any, writer_for

ArrayType = tuple[tuple[int, ...], np.dtype[Any]]

_PREFIX = "pvp_layer_"
_FLOAT32 = np.dtype(np.float32)
_write_tensor, _read_tensor = writer_for(TENSOR), reader_for(TENSOR)


class Description(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("type", "format", "params")),
        ("input_count", c_int32),
        *((name, c_void_p) for name in ("init", "output_shapes", "forward", "close")),
    )


@dataclass(frozen=True)
class LayerSteps:
    library: SharedObject
    name: str  # Its symbol is pvp_layer_NAME.
    type: str
    format: str
    parameters: dict[str, DataType]
    defaults: dict[str, Any]
    input_count: int
    description: Description


def layers_of(path: Path) -> list[LayerSteps]:
    library = SharedObject(path)
    symbols = sorted(word for word in library.words() if word.startswith(_PREFIX))
    return [
        _steps(library, symbol.removeprefix(_PREFIX), Description.from_address(address))
        for symbol in symbols
        if (address := library.variable(symbol))
    ]


def _steps(library: SharedObject, name: str, given: Description) -> LayerSteps:
    kind, format, text = (
        (text or b"").decode(errors="replace") for text in (given.type, given.format, given.params)
    )
    try:
        params = parse_params(text)
        types = {param.name: param.type for param in params if isinstance(param.type, DataType)}
        if not given.forward or len(types) < len(params):
            raise PvpError("A layer needs a `forward` step, and a model cannot give it a file.")
    except PvpError as error:
        raise PvpError(f'The description of "{name}" in {library.path} is wrong. {error}') from None
    defaults = {param.name: param.default for param in params if param.default is not REQUIRED}
    return LayerSteps(
        library, name, kind or name, format or "caffe", types, defaults, given.input_count, given
    )


class LayerInstance(Session):
    """One layer of one net. Its methods are safe from many threads, if the plug-in's are."""

    def __init__(
        self, steps: LayerSteps, arguments: Mapping[str, Any], weights: Sequence[NDArray[Any]], outputs: int
    ) -> None:
        super().__init__(
            steps.library, {name: (kind, arguments[name]) for name, kind in steps.parameters.items()}
        )
        self._steps, self._output_count = steps.description, outputs
        self._forward, self._idle = abi.Step(self._steps.forward), list[Frame]()
        if self._steps.init:
            frame = self._frame(len(weights), 0)
            _lend(frame.inputs, weights, self._lent)
            self._run(abi.Step(self._steps.init), frame)
            self._state = frame.call.state
        if self._steps.close:
            weakref.finalize(self, _close, self._steps.close, self._frame(0, 0), self._lent)

    @property
    def parameter_record(self) -> abi.Value:
        return self._params

    def output_types(self, *inputs: ArrayType | None) -> list[ArrayType]:
        """A size of -1 depends on the data."""
        frame = self._frame(len(inputs), self._output_count)
        first = inputs[0][0] if inputs and inputs[0] else ()
        for slots, types in (
            (frame.inputs, inputs),
            (frame.outputs, [(first, _FLOAT32)] * self._output_count),
        ):
            for value, type in zip(_values(slots), types):
                describe(value, type)
        if self._steps.output_shapes:
            self._run(abi.Step(self._steps.output_shapes), frame)
        return [described(value) for value in _values(frame.outputs)]

    def forward(
        self, inputs: Sequence[NDArray[Any] | None], types: Sequence[ArrayType]
    ) -> list[NDArray[Any]]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._frame(len(inputs), self._output_count)
        outputs = [None if -1 in shape else np.zeros(shape, dtype) for shape, dtype in types]
        lent: list[Any] = []
        _lend(frame.inputs, inputs, lent)
        _lend(frame.outputs, outputs, lent)
        untouched = bytes(frame.outputs)
        self._run(self._forward, frame)
        if frame.outputs != untouched or len(lent) < len(inputs) + len(outputs):
            outputs = self._taken(frame)
        self._idle.append(frame)
        return outputs  # type: ignore[return-value]

    def _taken(self, frame: Frame) -> list[Any]:
        """The outputs, where the plug-in has made one of its own."""
        try:
            return [_read_tensor(frame.outputs, _at(index)) for index in range(self._output_count)]
        except ValueError:
            raise PvpError("An output whose size depends on the data must be made by `forward`.") from None
        finally:
            self._finish(frame.address)

    def _frame(self, inputs: int, outputs: int) -> Frame:
        names = [str(index) for index in range(max(inputs, outputs))]
        return Frame(names[:inputs], names[:outputs], self._params, self._state)

    def _run(self, step: Any, frame: Frame) -> None:
        if step(frame.address):
            raise self._failure(frame)


def _at(index: int) -> int:
    return index * VALUE_BYTES + KIND_OFFSET


def _lend(slots: memoryview, arrays: Sequence[NDArray[Any] | None], lent: list[Any]) -> None:
    try:
        for index, array in enumerate(arrays):
            (write_any if array is None else _write_tensor)(slots, _at(index), array, lent)
    except TypeError as error:
        raise PvpError(f"An array cannot be given to a native layer: {error}.") from None


def _values(slots: memoryview) -> list[abi.Value]:
    return [abi.Value.from_buffer(slots, index * VALUE_BYTES) for index in range(len(slots) // VALUE_BYTES)]


def describe(value: abi.Value, type: ArrayType | None) -> None:
    if type is None:
        value.kind = abi.NULL
        return
    shape, dtype = type
    if len(shape) > abi.MAX_RANK:
        raise PvpError(f"A native layer takes at most {abi.MAX_RANK} axes, not {len(shape)}.")
    value.kind, value.dtype, value.count = abi.TENSOR, abi.DTYPES.index(dtype), len(shape)
    value.dims[: len(shape)] = shape


def described(value: abi.Value) -> ArrayType:
    if not (0 <= value.count <= abi.MAX_RANK and 0 <= value.dtype < len(abi.DTYPES)):
        raise PvpError(f"output_shapes gives {value.count} axes of element type {value.dtype}.")
    if min(shape := tuple(value.dims[: value.count]), default=0) < -1:
        raise PvpError(f"output_shapes gives the shape {list(shape)}.")
    return shape, abi.DTYPES[value.dtype]


def _close(step: int, frame: Frame, lent: list[Any]) -> None:
    """`lent` holds the parameters and weights, which the plug-in may read until now."""
    abi.Step(step)(frame.address)
