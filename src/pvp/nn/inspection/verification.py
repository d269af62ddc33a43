"""The compiled net against the NumPy reference, and the first layer at which they part."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from pvp.nn import ops
from pvp.nn.inspection.comparison import TOLERANCES, difference, evaluated
from pvp.nn.inspection.layer_checks import LayerCheck, check_users_layers
from pvp.nn.inspection.rounding import precision_of, quantization_losses, rms_error
from pvp.nn.inspection.samples import Inputs, running_layers, sample_inputs
from pvp.nn.model import LayerCall, Shapes
from pvp.nn.net import Net, Reference
from pvp.nn.ops import UNKNOWN, Array, TensorType
from pvp.nn.trace import needed_layers, trace

_STEP_FUNCTIONS = ("floor", "ceil", "round", "sign")
_NEAR_TIE = "decides a near tie otherwise than the reference. Try real inputs"
_ONLY_WHEN_FUSED = "It is right alone, but not together with the layers before it"


@dataclass(frozen=True)
class Fault:
    layer: str
    type: str
    message: str

    def __str__(self) -> str:
        return f'layer "{self.layer}" ({self.type}) {self.message}'


@dataclass
class Verification:
    """Errors are shares of the largest value of the same blob in the reference."""

    inputs: dict[str, TensorType]
    tolerance: float
    users_layers: list[LayerCheck]
    output_errors: dict[str, float] = field(default_factory=dict)
    layer_errors: dict[str, float] = field(default_factory=dict)  # With what the layers before passed on.
    losses: dict[str, float] = field(default_factory=dict)  # Below float32: own RMS errors, worst first.
    faults: list[Fault] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)  # What looks odd, and is no fault.

    @property
    def passed(self) -> bool:
        return not self.faults


def verify(
    net: Net, shapes: Shapes = (), *, inputs: Inputs | None = None, tolerance: float | None = None
) -> Verification:
    """Checks users' layers, then every blob and output of the compiled net, on `inputs` or seeded noise.

    Unless it is given, the tolerance is the one for the net's precision.
    """
    feeds = sample_inputs(net, shapes, inputs)
    checks = check_users_layers(net, feeds, TOLERANCES["fp32"] if tolerance is None else tolerance)
    tolerance = TOLERANCES[precision_of(net)] if tolerance is None else tolerance
    result = Verification(
        {name: TensorType(x.shape, x.dtype) for name, x in feeds.items()}, tolerance, checks
    )
    result.faults = [Fault(check.name, check.type, check.problem) for check in checks if check.problem]
    if result.passed:
        _Comparison(net, feeds, result).run()
    return result


def _fault(call: LayerCall, message: str) -> Fault:
    return Fault(call.layer.layer_name, call.layer.layer_type, message)


class _Comparison:
    def __init__(self, net: Net, feeds: dict[str, Array], result: Verification) -> None:
        self.net, self.feeds, self.result = net, feeds, result
        self.layers, self.constants = running_layers(net)
        names = [*net.outputs, *(name for call in self.layers for name in call.outputs if name)]
        self.names = list(dict.fromkeys(names))
        self.expected = Net(net.model, Reference(), outputs=self.names).run(feeds)
        self.precision = precision_of(net)
        self.difference = partial(difference, bytes_are_steps=net.model.is_quantized)

    def run(self) -> None:
        outputs = self.net.run(self.feeds)
        errors = {name: self.difference(x, self.expected[name]).error for name, x in outputs.items()}
        self.result.output_errors = errors
        blobs = self.compiled(self.names)
        fault = self.first_wrong_layer(blobs, is_finite=all(np.isfinite(x).all() for x in outputs.values()))
        self.result.losses = self.losses(blobs)
        if self.precision == "int8":
            fault = fault or self.first_wrong_rounding(blobs)
        for name in errors if self.precision != "int8" else ():
            if not fault and errors[name] > self.result.tolerance:
                fault = self.first_drift(name, outputs[name])
        self.result.faults += [fault] if fault else []

    def compiled(self, names: Sequence[str]) -> dict[str, Array]:
        net = self.net
        return Net(net.model, net.backend, threads=net.threads, outputs=names).run(self.feeds)

    def mismatch(self, actual: Mapping[str, Array], expected: Mapping[str, Array]) -> str:
        for name in actual:
            found = self.difference(actual[name], expected[name])
            if found.error > self.result.tolerance:
                return f'differs from the reference: "{name}" {found.where}'
        return ""

    def losses(self, blobs: dict[str, Array]) -> dict[str, float]:
        found = dict(quantization_losses(self.layers, {**self.expected, **self.feeds}, self.constants))
        given = {**self.constants, **blobs, **self.feeds}
        for call in self.layers if self.precision == "bf16" else ():
            loss = max(rms_error(blobs[name], x) for name, x in evaluated(call, given).items())
            found[call.layer.layer_name] = max(loss, found.get(call.layer.layer_name, 0))
        worst_first = sorted(found.items(), key=lambda item: -item[1])
        return {layer: loss for layer, loss in worst_first if loss > TOLERANCES["fp32"]}

    def first_wrong_layer(self, blobs: dict[str, Array], *, is_finite: bool) -> Fault | None:
        """Asking for every blob keeps layers apart, so each can be held to what it was really given."""
        given = {**self.constants, **blobs, **self.feeds}
        fault = None
        for call in self.layers:
            own = {name: blobs[name] for name in call.outputs if name}
            error = max(self.difference(x, self.expected[name]).error for name, x in own.items())
            self.result.layer_errors[call.layer.layer_name] = error
            if fault:
                continue
            message = self.mismatch(own, evaluated(call, given)) if error > self.result.tolerance else ""
            if message := _not_finite(own, masks_are_fine=is_finite) or message:
                fault = _fault(call, message)
        return fault

    def first_wrong_rounding(self, blobs: dict[str, Array]) -> Fault | None:
        """A step that rounds the other way spreads. So fused layers are held to the steps they were given."""
        steps = [name for name, x in blobs.items() if x.dtype in (np.int8, np.uint8)]
        fused = self.compiled(list(dict.fromkeys([*steps, *self.net.outputs])))
        given = {**self.constants, **self.feeds}
        for call in self.layers:
            given |= evaluated(call, given)
            own = {name: fused[name] for name in call.outputs if name in fused}
            if message := self.mismatch(own, given):
                if not self.chooses(call) or own.keys() & steps:
                    return _fault(call, f"{message}. {_ONLY_WHEN_FUSED}")
                self.result.notes.append(_fault(call, _NEAR_TIE))
            given |= own
        return None

    def first_drift(self, output: str, actual: Array) -> Fault | None:
        """No layer is wrong alone. So fused layers are, or errors add up, or a near tie falls otherwise."""

        @cache
        def mismatch_at(call: LayerCall) -> str:
            return self.mismatch(self.compiled([name for name in call.outputs if name]), self.expected)

        writers = {name: call for call in self.layers for name in call.outputs if name}
        wrong = [output]
        while wrong:  # Bisection finds where one branch goes wrong, which may be where a wrong one joins it.
            calls = needed_layers(self.layers, wrong[:1])
            call = calls[bisect_left(calls, True, hi=len(calls) - 1, key=lambda x: bool(mismatch_at(x)))]
            wrong = [name for name in call.inputs if name in writers and mismatch_at(writers[name])]
        if mismatch_at(call) and self.chooses(call):
            note = _fault(call, _NEAR_TIE)
            self.result.notes += [note] * (note not in self.result.notes)
            return None
        message = mismatch_at(call) or self.mismatch({output: actual}, self.expected)
        cause = "The losses of the layers before it add up" if self.precision == "bf16" else _ONLY_WHEN_FUSED
        return _fault(call, f"{message}. {cause}")

    def chooses(self, call: LayerCall) -> bool:
        """Whether it ranks, compares or rounds, so that the least change can give quite another result."""
        arrays = {**self.expected, **self.feeds}
        types = {
            name: TensorType(x.shape, x.dtype) for name in call.inputs if (x := arrays.get(name)) is not None
        }
        stage = trace([call], types, self.constants, [name for name in call.outputs if name])
        return any(
            (isinstance(node.op, ops.Elementwise) and node.op.function in _STEP_FUNCTIONS)
            or any(x.dtype.kind != "f" or UNKNOWN in x.shape for x in node.outputs)
            for node in stage.graph.nodes
        )


def _not_finite(blobs: Mapping[str, Array], *, masks_are_fine: bool) -> str:
    """Attention masks are made of -inf on purpose."""
    for name, blob in blobs.items():
        odd = ~np.isfinite(blob) & ((blob != -np.inf) | (not masks_are_fine))
        if count := int(odd.sum()):
            place = np.unravel_index(np.argmax(odd), odd.shape)
            return (
                f'is not finite: "{name}" is {blob[place]} at {list(map(int, place))},'
                f" and {count} of its {blob.size} values are not finite"
            )
    return ""
