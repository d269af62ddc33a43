"""Holding a user's `forward`, `lower` and `output_shapes` against each other, over batches and odd sizes.

The net's own inputs are varied, and the layers before a user's make its inputs. So those always fit
together, and a layer is never blamed for a size that the net could not bring to it.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pvp.errors import PvpError
from pvp.nn.blame import blamed, is_built_in
from pvp.nn.errors import LayerError
from pvp.nn.inspection.comparison import difference, evaluated
from pvp.nn.inspection.samples import noise, running_layers
from pvp.nn.layer import Layer
from pvp.nn.model import LayerCall
from pvp.nn.net import Net
from pvp.nn.ops import UNKNOWN, Array, Shape
from pvp.nn.ops.base import show_shape
from pvp.nn.ops.forward import declared_shapes, lower_to_forward
from pvp.nn.trace import needed_layers

# Batches, and what is added to height and width. Some nets take only multiples of their total stride.
_VARIATIONS = ((2, 0, 0), (3, 0, 0), (1, 1, 3), (1, -3, 6), (2, 13, -1), (1, 32, 64))


@dataclass
class LayerCheck:
    name: str
    type: str
    parts: list[str]  # Which of the three the layer has.
    agreed: list[list[Shape]] = field(default_factory=list)  # The shapes of its inputs in each trial.
    refused: list[list[Shape]] = field(default_factory=list)  # Every part that computes raised an error.
    problem: str = ""


class _Disagreement(Exception):
    pass


def check_users_layers(net: Net, feeds: dict[str, Array], tolerance: float) -> list[LayerCheck]:
    layers, constants = running_layers(net)
    checks = {
        call: LayerCheck(call.layer.layer_name, call.layer.layer_type, _parts(call.layer))
        for call in layers
        if not is_built_in(type(call.layer))
    }
    calls = needed_layers(layers, [name for call in checks for name in call.outputs])
    for inputs, may_refuse in _trials(net, feeds) if checks else ():
        blobs = {**constants, **inputs}
        for call in calls:
            if not all(name in blobs for name in call.inputs if name):
                continue
            if call in checks:
                blobs |= _tried(call, checks[call], blobs, tolerance, may_refuse=may_refuse)
                continue
            try:
                blobs |= evaluated(call, blobs)
            except PvpError:
                if inputs is feeds:
                    raise
    return list(checks.values())


def _has_own_lower(layer: Layer) -> bool:
    """A native layer's only calls its `forward`, as the default does."""
    from pvp.nn.native_layers import NativeLayer

    return type(layer).lower is not lower_to_forward and not isinstance(layer, NativeLayer)


def _parts(layer: Layer) -> list[str]:
    present = {
        "forward": hasattr(layer, "forward"),
        "lower": _has_own_lower(layer),
        "output_shapes": type(layer).output_shapes is not Layer.output_shapes,
    }
    return [part for part, is_present in present.items() if is_present]


def _trials(net: Net, feeds: dict[str, Array]) -> Iterator[tuple[dict[str, Array], bool]]:
    """Inputs, and whether a layer may refuse them: its weights may fix a size, but never the batch."""
    yield feeds, False
    base = {name: x.shape for name, x in feeds.items()}
    yield noise(net, base, lowest=-1), True
    for batch, taller, wider in _VARIATIONS:
        shapes = {name: _varied(shape, net.format, batch, taller, wider) for name, shape in base.items()}
        if shapes != base:
            same_size = not (taller or wider)
            yield noise(net, shapes, lowest=0 if same_size else -1), not same_size


def _varied(shape: Shape, format: str, batch: int, taller: int, wider: int) -> Shape:
    sizes, has_batch = list(shape), format != "ncnn"
    if has_batch and len(shape) > 1:
        sizes[0] = batch if batch != shape[0] or batch == 1 else 1
    if len(shape) >= 3 + has_batch:
        channels_last = format == "onnx" and shape[-1] in (1, 3) and shape[1] not in (1, 3)
        for axis, more in ((-2 - channels_last, taller), (-1 - channels_last, wider)):
            sizes[axis] = max(sizes[axis] + more, 1)
    return tuple(sizes)


def _tried(
    call: LayerCall, check: LayerCheck, blobs: Mapping[str, Array], tolerance: float, *, may_refuse: bool
) -> dict[str, Array]:
    """Records one trial, and returns the layer's outputs if it has any to go on with."""
    shapes = [blobs[name].shape for name in call.inputs if name]
    try:
        results = _agreed_results(call, check.parts, blobs, tolerance, may_refuse=may_refuse)
    except _Disagreement as disagreement:
        check.problem = check.problem or f"given {', '.join(map(show_shape, shapes))}: {disagreement}"
        return {}
    outcomes = check.agreed if results else check.refused
    if shapes not in outcomes:
        outcomes.append(shapes)
    return results


def _agreed_results(
    call: LayerCall, parts: list[str], blobs: Mapping[str, Array], tolerance: float, *, may_refuse: bool
) -> dict[str, Array]:
    results, errors = {}, {}
    for part in parts:
        try:
            results[part] = _RUNS[part](call, blobs)
        except PvpError as error:
            if error.__cause__ is None:  # It did not raise, but returned something wrong.
                raise _Disagreement(_without_name(error, call)) from None
            errors[part] = error
    computed = [part for part in ("lower", "forward") if part in results]
    if errors:
        if not computed and (may_refuse or "output_shapes" in errors):
            return {}
        part, failure = next(iter(errors.items()))
        others = f", though {computed[0]} does not" if computed else ""
        raise _Disagreement(f"{part} fails{others}:\n{_without_name(failure, call).lstrip()}")
    for name, declared in results.get("output_shapes", {}).items():
        actual = results[computed[0]][name].shape
        if len(actual) != len(declared) or any(n not in (m, UNKNOWN) for m, n in zip(actual, declared)):
            raise _Disagreement(
                f'{computed[0]} gives "{name}" the shape {show_shape(actual)},'
                f" but output_shapes is {show_shape(declared)}"
            )
    for name, expected in results["forward"].items() if len(computed) == 2 else ():
        found = difference(results["lower"][name], expected)
        if found.error > tolerance:
            raise _Disagreement(f'lower and forward differ. From lower, "{name}" {found.where}')
    return dict(results[computed[0]])


def _without_name(error: PvpError, call: LayerCall) -> str:
    return re.sub(rf"^{re.escape(str(call.layer))}((, given .*?\])?( failed)?:)? ?", "", str(error))


def _shapes(call: LayerCall, blobs: Mapping[str, Array]) -> dict[str, Shape]:
    try:
        declared = declared_shapes(call.layer, [blobs[name].shape if name else None for name in call.inputs])
    except LayerError:
        raise
    except Exception as error:
        raise blamed(call.layer, error) from error
    return {name: shape for name, shape in zip(call.outputs, declared) if name}


def _forward(call: LayerCall, blobs: Mapping[str, Array]) -> dict[str, Array]:
    """As a net calls it, except that beside a `lower` it need not declare its shapes."""
    layer = call.layer
    if not _has_own_lower(layer):
        return evaluated(call, blobs)
    arrays = [blobs[name].view() if name else None for name in call.inputs]
    for array in arrays:
        if array is not None:
            array.flags.writeable = False
    try:
        returned = layer.forward(*arrays)
    except Exception as error:
        raise blamed(layer, error) from error
    results = returned if isinstance(returned, list | tuple) else [returned]
    if any(call.outputs[len(results) :]) or not all(isinstance(x, np.ndarray | np.generic) for x in results):
        raise LayerError(f"forward must return {len(call.outputs)} NumPy arrays, not {returned!r:.60}")
    return {name: np.asarray(result) for name, result in zip(call.outputs, results) if name}


_RUNS: dict[str, Callable[[LayerCall, Mapping[str, Array]], dict[str, Any]]] = {
    "forward": _forward,
    "lower": evaluated,
    "output_shapes": _shapes,
}
