"""Ops whose usual ONNX form takes in their neighbours: biases, batch norms, Relu and Clip."""

from typing import Any, NamedTuple

import numpy as np

from pvp.nn import ops
from pvp.nn.formats.onnx.layers.elementwise import OPERATORS
from pvp.nn.formats.onnx.writer.exporter import Exporter, Input, Rules
from pvp.nn.formats.onnx.writer.probing import Step
from pvp.nn.formats.onnx.writer.rules import window_attributes
from pvp.nn.ops import Array


class _Affine(NamedTuple):
    """x × scale + shift for each channel, which is what the `steps` come to."""

    steps: list[Step]
    scale: Array
    shift: Array


def _constant_operand(step: Step | None, *functions: str) -> Array | None:
    """The second operand of a step that applies one of the functions to float32, without broadcasting it."""
    if step is None or step.op not in map(ops.Elementwise, functions):
        return None
    x = step.inputs[0]
    return (
        step.inputs[1].constant
        if x.first.dtype == np.float32 and x.shapes == step.outputs[0].shapes
        else None
    )


def _affine_from(out: Exporter, step: Step | None, channels: int) -> _Affine:
    steps, scale, shift = [], np.ones(channels), np.zeros(channels)
    while step and (operand := _constant_operand(step, "add", "subtract", "multiply", "divide")) is not None:
        padded = (1,) * (step.outputs[0].first.ndim - operand.ndim) + operand.shape
        if operand.size != padded[1] or not np.isfinite(operand).all():
            break
        function, vector = step.op.function, operand.ravel().astype(np.float64)
        if function in ("add", "subtract"):
            shift = shift + (vector if function == "add" else -vector)
        elif function == "multiply" or vector.all():
            factor = vector if function == "multiply" else 1 / vector
            scale, shift = scale * factor, shift * factor
        else:
            break
        steps.append(step)
        step = out.sole_reader(step)
    return _Affine(steps, scale.astype(np.float32), shift.astype(np.float32))


def _write_for(out: Exporter, steps: list[Step], operator: str, *inputs: Input, **attributes: Any) -> None:
    for step in steps[:-1]:
        out.absorb(step)
    out.write(steps[-1], operator, *inputs, **attributes)


def _convolution(out: Exporter, step: Step) -> None:
    (x, given), op = step.inputs, step.op
    attributes = {"group": op.groups, **window_attributes(step, [each.window for each in step.ops])}
    transposed = isinstance(op, ops.ConvTranspose)
    if transposed and min(attributes["pads"]) < 0:
        return _extended_transposed(out, step, attributes)
    operator, weight = type(op).__name__, given.constant
    if weight is None:
        return out.write(step, operator, x, given, **attributes)
    steps, scale, shift = _affine_from(out, out.sole_reader(step), step.outputs[0].first.shape[1])
    if (scale != 1).any():
        grouped = weight.reshape(op.groups, -1, *weight.shape[1:])
        layout = (op.groups, 1, -1) if transposed else (op.groups, -1, 1)
        weight = (grouped * scale.reshape(*layout, *[1] * (weight.ndim - 2))).reshape(weight.shape)
    return _write_for(out, [step, *steps], operator, x, weight, *[shift][: len(steps)], **attributes)


def _extended_transposed(out: Exporter, step: Step, attributes: dict[str, Any]) -> None:
    pads = np.reshape(attributes["pads"], (2, -1))
    result = out.node("ConvTranspose", *step.inputs, **attributes | {"pads": pads.clip(0).ravel().tolist()})
    out.write(step, "Pad", result, np.pad((-pads).clip(0), ((0, 0), (2, 0))).ravel())


def _matmul(out: Exporter, step: Step) -> None:
    x, weight = step.inputs[0], step.inputs[1].constant
    if weight is None or weight.dtype != np.float32 or not x.first.ndim == weight.ndim == 2:
        return out.write(step, "MatMul", *step.inputs)
    steps, scale, shift = _affine_from(out, out.sole_reader(step), weight.shape[1])
    scaled = weight * scale if (scale != 1).any() else weight
    return _write_for(out, [step, *steps], "Gemm", x, scaled.T, shift, transB=1)


def _batch_norm(out: Exporter, step: Step) -> bool:
    x = step.inputs[0]
    if x.first.ndim < 2 or len(set(x.sizes(1))) > 1:
        return False
    steps, scale, shift = _affine_from(out, step, x.first.shape[1])
    if len(steps) < 2 or all(each.inputs[1].first.size == 1 for each in steps):
        return False
    statistics = np.zeros_like(scale), np.ones_like(scale)
    _write_for(out, steps, "BatchNormalization", x, scale, shift, *statistics, epsilon=0.0)
    return True


def _activation(out: Exporter, step: Step) -> bool:
    operand, x = _constant_operand(step, "maximum", "prelu"), step.inputs[0]
    if operand is None or operand.size != 1:
        return False
    following = out.sole_reader(step)
    high = _constant_operand(following, "minimum")
    if step.op.function == "prelu":
        out.write(step, "LeakyRelu", x, alpha=operand.item())
    elif following and high is not None and high.size == 1:
        _write_for(out, [step, following], "Clip", x, operand.reshape(()), high.reshape(()))
    elif operand.item() == 0:
        out.write(step, "Relu", x)
    else:
        out.write(step, "Clip", x, operand.reshape(()))
    return True


def _elementwise(out: Exporter, step: Step) -> None:
    if _batch_norm(out, step) or _activation(out, step):
        return
    inputs, one = step.inputs, np.ones((), step.outputs[0].first.dtype)
    match step.fixed_op.function:
        case "expm1":
            out.write(step, "Sub", out.node("Exp", *inputs), one)
        case "log1p":
            out.write(step, "Log", out.node("Add", *inputs, one))
        case "mod" if one.dtype.kind == "f":
            multiple = out.node("Mul", out.node("Floor", out.node("Div", *inputs)), inputs[1])
            out.write(step, "Sub", inputs[0], multiple)
        case "mod" | "fmod" as function:
            out.write(step, "Mod", *inputs, fmod=function == "fmod")
        case "left_shift" | "right_shift" as function:
            out.write(step, "BitShift", *inputs, direction=function.removesuffix("_shift").upper())
        case function:
            out.write(step, {"power": "Pow", "where": "Where", **OPERATORS}[function], *inputs)


RULES: Rules = {
    ops.Conv: _convolution,
    ops.ConvTranspose: _convolution,
    ops.MatMul: _matmul,
    ops.Elementwise: _elementwise,
}
