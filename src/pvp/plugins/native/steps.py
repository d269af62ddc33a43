"""Calls a plug-in's `int step(pvp_call *)` functions with Python values."""

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pvp import datatypes
from pvp.conversion import convert
from pvp.datatypes import DataType
from pvp.errors import PvpError
from pvp.plugins.native import abi
from pvp.plugins.native.abi import KIND_OFFSET, VALUE_BYTES
from pvp.plugins.native.reading import reader_for
from pvp.plugins.native.shared_object import SharedObject
from pvp.plugins.native.writing import write_any, write_children, writer_for

_WRITING_ERRORS = (TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error)
_PLAIN_TYPES = (datatypes.BOOL, datatypes.INT, datatypes.FLOAT, datatypes.SIZE, datatypes.RECT)
_ARRAY_TYPES = (datatypes.IMAGE, datatypes.TENSOR)
_READINGS = (*_PLAIN_TYPES, datatypes.STRING, datatypes.TENSOR)


class Frame:
    """The memory of one call, which is kept for the next."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str], params: abi.Value, state: int | None):
        self.call = abi.Call(params=params, state=state)
        self.address = ctypes.addressof(self.call)
        self._names: list[Any] = []
        self.inputs = self._record(self.call.inputs, b"input", inputs)
        self.outputs = self._record(self.call.outputs, b"output", outputs)
        self.error = memoryview(self.call.error).cast("B")
        self.unset_outputs = bytes(self.outputs)

    def _record(self, record: abi.Value, noun: bytes, names: Sequence[str]) -> memoryview:
        record.name = noun
        slots = [(name, _leave_unset, name) for name in names]
        return memoryview(write_children(record, KIND_OFFSET, abi.RECORD, slots, self._names))


class Session:
    """The parameters and state that the steps of one instance share."""

    def __init__(
        self, library: SharedObject, params: Mapping[str, tuple[DataType, Any]], state: int | None = None
    ):
        self._finish = library.finish
        self._state = state
        self._params = abi.Value(name=b"parameter")
        self._lent: list[Any] = []
        children = [
            (name, writer_for(kind), value)
            for name, typed in params.items()
            for kind, value in _readings(*typed)
        ]
        try:
            write_children(self._params, KIND_OFFSET, abi.RECORD, children, self._lent)
        except _WRITING_ERRORS as error:
            raise PvpError(f"A parameter cannot be given to a native plug-in: {error}.") from None

    def open(self, step: int) -> None:
        """Run the step that makes the state."""
        frame = Frame((), (), self._params, None)
        if abi.Step(step)(frame.address):
            raise self._failure(frame)
        self._state = frame.call.state

    def close(self, step: int) -> Any:
        """Run the step that ends the state. Returns its summary, if any."""
        return self.bind(step, {}, {"summary": datatypes.ANY}, optional_outputs=True)()

    def bind(
        self,
        step: int,
        inputs: Mapping[str, DataType],
        outputs: Mapping[str, DataType],
        *,
        optional_outputs: bool = False,
    ) -> Callable[..., Any]:
        """A step as a function, safe from many threads, from inputs to its lone output or a tuple of them."""
        function, finish = abi.Step(step), self._finish
        writers = [(_offset(index), writer_for(kind)) for index, kind in enumerate(inputs.values())]
        readers = [(_offset(index), reader_for(kind)) for index, kind in enumerate(outputs.values())]
        lone = readers[0][1] if len(readers) == 1 else None
        # Reading numbers and adopting arrays leaves the plug-in nothing to free.
        leaves_memory = not all(kind in _PLAIN_TYPES + _ARRAY_TYPES for kind in outputs.values())
        idle: list[Frame] = []

        def call(*values: Any) -> Any:
            try:
                frame = idle.pop()
            except IndexError:
                frame = Frame(list(inputs), list(outputs), self._params, self._state)
            lent: list[Any] = []
            slots = frame.inputs
            try:
                for (at, write), value in zip(writers, values):
                    (write_any if value is None else write)(slots, at, value, lent)
            except _WRITING_ERRORS as error:
                name = list(inputs)[at // VALUE_BYTES]
                reason = f"cannot be given to a native plug-in as {inputs[name]}: {error}"
                raise PvpError(f'The input "{name}" ({type(value).__name__}) {reason}.') from None
            if function(frame.address):
                raise self._failure(frame)
            slots, at = frame.outputs, KIND_OFFSET
            try:
                if optional_outputs and slots == frame.unset_outputs:
                    result = None
                elif lone:
                    result = lone(slots, at)
                else:
                    results = []
                    for at, read in readers:
                        results.append(read(slots, at))
                    result = tuple(results) or None
            except (ValueError, TypeError, IndexError, RecursionError) as error:
                finish(frame.address)
                raise PvpError(f'The output "{list(outputs)[at // VALUE_BYTES]}" {error}.') from None
            if leaves_memory or frame.error[KIND_OFFSET]:
                finish(frame.address)
            slots[:] = frame.unset_outputs
            idle.append(frame)
            return result

        return call

    def _failure(self, frame: Frame) -> PvpError:
        given = frame.call.error.kind == abi.STRING
        message = reader_for(datatypes.STRING)(frame.error, KIND_OFFSET).strip() if given else ""
        self._finish(frame.address)
        return PvpError(message or "The plug-in failed without saying why.")


def _readings(kind: DataType, value: Any) -> list[tuple[DataType, Any]]:
    """A parameter without a type is offered as it stands, then as each type that it converts to."""
    readings = [(kind, value)]
    if kind in (datatypes.JSON, datatypes.ANY) and value is not None:
        for other in _READINGS:
            with suppress(PvpError, *_WRITING_ERRORS):
                converted = convert(value, other)
                writer_for(other)(abi.Value(), KIND_OFFSET, converted, [])  # 1e30 is an int, but not in C.
                readings.append((other, converted))
    return readings


def _offset(index: int) -> int:
    return index * VALUE_BYTES + KIND_OFFSET


def _leave_unset(buffer: Any, at: int, value: Any, lent: list[Any]) -> None:
    """The writer of a slot that is filled later."""
