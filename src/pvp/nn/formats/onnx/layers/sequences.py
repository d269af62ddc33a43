"""Sequences as PyTorch uses them for `chunk`, `split` and `unbind`: made only to be indexed."""

from collections.abc import Iterator, Sequence

from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.layers.base import Operator, integers, number, onnx
from pvp.nn.graph import Value
from pvp.nn.model import LayerCall
from pvp.nn.ops.base import checked_axis, require


@onnx("SplitToSequence")
class SplitToSequence(Operator):
    refuses = "A sequence that anything but SequenceAt reads."

    axis: int = 0
    keepdims: bool = True

    def lower(
        self, graph: Builder, x: Value, split: Value | None = None, position: Value | None = None
    ) -> Value:
        """One element. `without_sequences` brings the position here."""
        axis, sizes = checked_axis(self.axis, x.ndim), integers(split, [1])
        if split is None or split.ndim == 0:
            require(sizes[0] > 0, "the parts must not be empty")
            whole, rest = divmod(x.shape[axis], sizes[0])
            sizes = sizes * whole + [rest] * bool(rest)
        index = number(position)
        require(sum(sizes) == x.shape[axis], f"parts of {sizes} do not make up axis {axis}")
        require(-len(sizes) <= index < len(sizes), f"there is no element {index} among {len(sizes)}")
        start = sum(sizes[:index])
        kept = start if split is None and not self.keepdims else slice(start, start + sizes[index])
        return x[*[slice(None)] * axis, kept]


@onnx("SequenceAt")
class SequenceAt(Operator):
    refuses = "A sequence that SplitToSequence did not make in the same graph."

    def lower(self, graph: Builder, sequence: Value, position: Value) -> Value:
        raise ModelError("it can read only what SplitToSequence made in the same graph")


def without_sequences(calls: Sequence[LayerCall], outputs: Sequence[str]) -> Iterator[LayerCall]:
    """Each SequenceAt becomes a call of the split itself, for that one element."""
    splits = {name: x for x in calls if isinstance(x.layer, SplitToSequence) for name in x.outputs}
    read = list(outputs)
    for call in calls:
        if isinstance(call.layer, SequenceAt) and (split := splits.get(call.inputs[0])):
            yield LayerCall(split.layer, (*(*split.inputs, "")[:2], call.inputs[1]), call.outputs)
        elif not isinstance(call.layer, SplitToSequence):
            read += call.inputs
            yield call
    for name in splits.keys() & read:
        raise ModelError(f"{splits[name].layer}: only SequenceAt may read its sequence")
