"""Native layers in an exported model: each of their steps is a kernel that calls the linked code."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pvp.nn.codegen.emitter import Code
from pvp.nn.codegen.values import Int, Pointer
from pvp.nn.export.function import address, array, constant, copy_bytes, raw, text
from pvp.nn.kernels.base import Kernel, KernelCode
from pvp.nn.native_layers import NativeLayer
from pvp.nn.ops import FLOAT32, UNKNOWN, Array, TensorType
from pvp.nn.ops.forward import Forward
from pvp.nn.plan.jobs.strided import copy_job
from pvp.nn.plan.steps import Arguments, Call, NumpyStep, Phase, Plan
from pvp.nn.plan.views import View
from pvp.nn.plan.views import constant as constant_buffer
from pvp.nn.runtime.driver import as_words
from pvp.nn.runtime.layout import as_array
from pvp.plugins.native import abi
from pvp.plugins.native.layers import Description, describe, described

# The layers' memory starts with the text of the first failure, or an empty one. Then each has two words.
_MESSAGE_BYTES = 1024
_STATE, _IS_OPEN = 0, 1

_VALUE_TYPE = (
    f"{{ptr, [{abi.Value.data.offset - 8} x i8], ptr, [{abi.VALUE_BYTES - abi.Value.count.offset} x i8]}}"
)
_VALUE_WORDS, _DATA = abi.VALUE_BYTES // 8, abi.Value.data.offset // 8


def native_layer_of(step: NumpyStep) -> NativeLayer | None:
    """The step's layer, if an exported model can call it."""
    if not (isinstance(step.op, Forward) and isinstance(step.op.layer, NativeLayer)):
        return None
    sized = all(UNKNOWN not in view.shape for view in step.outputs)
    movable = all(x.dtype == FLOAT32 or x.buffer.contents is not None or _is_dense(x) for x in step.inputs)
    return step.op.layer if sized and movable else None


def with_native_calls(plan: Plan) -> Plan:
    """A plan of phases alone, whose first opens the layers and whose last closes them.

    The layers' memory is one more output, the last.
    """
    count = sum(isinstance(step, NumpyStep) for step in plan.steps)
    memory = View.fresh("output", TensorType((_MESSAGE_BYTES + 16 * count,), np.dtype(np.uint8)))
    opening, closing, phases = list[Call](), list[Call](), list[Phase]()
    for step in plan.steps:
        if isinstance(step, Phase):
            phases.append(step)
            continue
        layer = native_layer_of(step)
        assert layer and isinstance(step.op, Forward)
        own: Arguments = {"message": memory.at(0), "own": memory.at(_MESSAGE_BYTES + 16 * len(opening))}
        inputs: list[View | None] = [_dense(view, layer, phases) for view in step.inputs]
        for position in step.op.omitted:
            inputs.insert(position, None)
        opening.append(_call(layer, "init", own, [_stored(x) for x in layer.weights], []))
        phases.append(Phase([[_call(layer, "forward", own, inputs, step.outputs)]], step.labels))
        closing.insert(0, _call(layer, "close", own, [], []))
    steps = [Phase([opening], []), *phases, Phase([closing], [])]
    return replace(plan, outputs={**plan.outputs, "": memory}, steps=list(steps))


def _is_dense(view: View) -> bool:
    flat = view.reshape((view.size,))
    return not view.size or (flat is not None and flat.is_dense_along(0))


def _stored(contents: Array) -> View:
    return View.fresh("constant", TensorType(contents.shape, contents.dtype))._replace(
        buffer=constant_buffer(contents).buffer
    )


def _dense(view: View, layer: NativeLayer, phases: list[Phase]) -> View:
    """The view itself, or a row-major copy that is made by new `phases`."""
    if _is_dense(view):
        return view
    if view.buffer.contents is not None:
        return _stored(as_array(view, view.buffer.contents))
    copy = View.fresh("arena", view.type)
    phases += (Phase(tasks, []) for tasks in copy_job(layer.layer_name, copy, view).phases(1))
    return copy


def _call(
    layer: NativeLayer,
    step: Literal["init", "forward", "close"],
    own: Arguments,
    inputs: Sequence[View | None],
    outputs: Sequence[View],
) -> Call:
    tensors = {f"tensor{i}": view.at() for i, view in enumerate([*inputs, *outputs]) if view is not None}
    types = tuple(view and view.type for view in inputs), tuple(view.type for view in outputs)
    return Call(LayerStep(layer, step, *types), own | tensors)


@dataclass(frozen=True)
class LayerStep(Kernel):
    """Once a step has failed, only `close` is called, and only for the layers that were opened."""

    layer: NativeLayer
    step: Literal["init", "forward", "close"]
    inputs: tuple[TensorType | None, ...]
    outputs: tuple[TensorType, ...]

    def emit(self, code: KernelCode) -> None:
        symbol = f"pvp_layer_{self.layer.steps.name}"
        code.declarations[symbol] = f"@{symbol} = external global i8"
        step = Pointer(code, "ptr", f"@{symbol}", "i64")[getattr(Description, self.step).offset // 8]
        own, message = code.pointer("own", "i64"), code.pointer("message", "i8")
        with code.when(own[_IS_OPEN].equals(1) if self.step == "close" else message[0].equals(0)):
            with code.when(~step.equals(0)):
                self._invoke(code, as_words(step), own)
            if self.step == "init":
                own[_IS_OPEN] = message[0].equals(0).select(code.integer(1), 0)

    def _invoke(self, code: KernelCode, step: Pointer, own: Pointer) -> None:
        call = self._arguments(code)
        state, error = call + abi.Call.state.offset // 8, call + abi.Call.error.offset // 8
        state[0] = own[_STATE]
        failed = ~code.emit(Int, "i32", f"call i32 {step.name}({call})").equals(0)
        if self.step == "init":
            own[_STATE] = state[0]
        with code.when(failed):
            has_reason = (error.of("i32")[abi.KIND_OFFSET // 4]).equals(abi.STRING)
            self._fail(code, has_reason.select(as_words(error[_DATA]), text(code, "It did not say why.")))
        with code.when(~failed):
            self._take_outputs(code, as_words(call[abi.Call.outputs.offset // 8 + _DATA]))
        code.call_void("pvp_finish", call)

    def _arguments(self, code: KernelCode) -> Pointer:
        """A `pvp_call` on the stack."""
        inputs, outputs = (
            self._record(code, b"input", self.inputs, 0),
            self._record(code, b"output", self.outputs, len(self.inputs)),
        )
        records = [inputs[0], _initializer(code, self.layer.parameter_record), outputs[0]]
        call = code.stack_slot(f"[{ctypes.sizeof(abi.Call) // 8} x i64]").of("i64")
        _clear(code, call, ctypes.sizeof(abi.Call))
        copy_bytes(code, call, constant(code, array(_VALUE_TYPE, records)), len(records) * abi.VALUE_BYTES)
        call[abi.Call.inputs.offset // 8 + _DATA] = inputs[1]
        call[abi.Call.outputs.offset // 8 + _DATA] = outputs[1]
        for i, type in enumerate(self.outputs, len(self.inputs)):
            _clear(code, code.pointer(f"tensor{i}"), _bytes(type))
        return call

    def _record(
        self, code: KernelCode, noun: bytes, types: Sequence[TensorType | None], first: int
    ) -> tuple[str, Pointer]:
        """A record of tensors, and the stack memory that is to be its data."""
        values = code.stack_slot(f"[{len(types) * _VALUE_WORDS} x i64]").of("i64")
        for i, type in enumerate(types):
            value = values + i * _VALUE_WORDS
            copy_bytes(code, value, constant(code, _initializer(code, _tensor(i, type))), abi.VALUE_BYTES)
            if type is not None:
                value[_DATA] = code.pointer(f"tensor{first + i}")
        return _initializer(code, abi.Value(name=noun, kind=abi.RECORD, count=len(types))), values

    def _take_outputs(self, code: KernelCode, values: Pointer) -> None:
        """A layer may make an output of its own instead of filling the one given."""
        for i, type in enumerate(self.outputs):
            value, given = values + i * _VALUE_WORDS, code.pointer(f"tensor{len(self.inputs) + i}")
            fits = value.of("i32")[abi.Value.dtype.offset // 4].equals(abi.DTYPES.index(type.dtype))
            for word, size in enumerate((len(type.shape), *type.shape), abi.Value.count.offset // 8):
                fits &= value[word].equals(size)
            fits &= ~value[_DATA].equals(0)
            with code.when(~fits):
                self._fail(code, text(code, f"Its output {i} is not the {type} that it declared."))
            with code.when(fits & ~value[_DATA].equals(address(given))):
                copy_bytes(code, given, as_words(value[_DATA]), _bytes(type))

    def _fail(self, code: KernelCode, reason: Pointer) -> None:
        message, start = code.pointer("message", "i8"), f"{self.layer} failed: "[: _MESSAGE_BYTES // 8]
        code.call(Pointer, "ptr", "strcpy", message, text(code, start))
        code.call(Pointer, "ptr", "strncat", message, reason, f"i64 {_MESSAGE_BYTES // 4 - 1}")


def _bytes(type: TensorType) -> int:
    return type.size * type.dtype.itemsize


def _clear(code: Code, memory: Pointer, size: int) -> None:
    code.call(Pointer, "ptr", "memset", memory, "i32 0", f"i64 {size}")


def _tensor(index: int, type: TensorType | None) -> abi.Value:
    value = abi.Value(name=b"%d" % index)
    describe(value, type)
    return value


def _initializer(code: Code, value: abi.Value) -> str:
    """A `pvp_value` of this process, and all that it points to, as constants."""
    data = "ptr null"
    if value.data and value.kind >= abi.LIST:
        children = (abi.Value * value.count).from_address(value.data)
        data = str(constant(code, array(_VALUE_TYPE, (_initializer(code, child) for child in children))))
    elif value.data:
        size = value.count + 1 if value.kind == abi.STRING else _bytes(TensorType(*described(value)))
        data = str(constant(code, raw(ctypes.string_at(value.data, size))))
    name = "ptr null" if value.name is None else constant(code, raw(value.name + b"\0"))
    between, after = bytes(value)[8 : abi.Value.data.offset], bytes(value)[abi.Value.count.offset :]
    return f"{_VALUE_TYPE} {{{name}, {raw(between)}, {data}, {raw(after)}}}"
