"""Where each value lies in memory.

Shapes stay in the model's order of axes; layout is only a matter of strides. A result is written straight
to where it is wanted (its part of a concatenation, or the caller's array) whenever its kernel can.
"""

from collections.abc import Callable, Sequence

from pvp.nn import ops
from pvp.nn.codegen.targets import CACHE_LINE
from pvp.nn.graph import Graph, Node, Value
from pvp.nn.kernels.elements import BF16
from pvp.nn.ops import UNKNOWN, TensorType
from pvp.nn.plan.views import Space, View


class Places(dict[Value, View]):
    """An `order` lists axes from the outermost. The values in `narrow` may be stored as bf16."""

    def __init__(self, graph: Graph, narrow: set[Value]) -> None:
        self.inputs = {name: View.fresh("input", x.type) for name, x in graph.inputs.items()}
        self.outputs = {name: View.fresh("output", x.type) for name, x in graph.outputs.items()}
        super().__init__((x, self.inputs[name]) for name, x in graph.inputs.items())
        self._results = {x: self.outputs[name] for name, x in graph.outputs.items()}
        self._narrow, self._readers = narrow, dict[Value, list[Node]]()
        for node in graph.nodes:
            for value in node.inputs:
                self._readers.setdefault(value, []).append(node)

    def __missing__(self, constant: Value) -> View:
        return self.setdefault(constant, View.of_array(constant.numpy()))

    def choose(self, value: Value, order: Sequence[int], fits: Callable[[View], bool] | None = None) -> View:
        """Where `value` is wanted if that `fits`, which by default means the same innermost axis."""
        if value not in self:
            inner = [axis for axis in order if value.shape[axis] > 1][-1:]
            dtype = BF16.dtype if value in self._narrow else value.dtype
            wanted = self.wanted(value, order)
            usable = wanted and (fits(wanted) if fits else all(map(wanted.is_dense_along, inner)))
            if wanted and usable and wanted.dtype in (dtype, value.dtype):
                self[value] = wanted
            else:
                self[value] = temporary(TensorType(value.shape, dtype), order)
        return self[value]

    def choose_for_numpy(self, value: Value) -> View:
        space: Space = "output" if UNKNOWN in value.shape else "arena"
        return self.setdefault(value, self._results.get(value) or View.fresh(space, value.type))

    def wanted(self, value: Value, order: Sequence[int]) -> View | None:
        """A place for `value` that would spare a later copy."""
        if value in self._results:
            return self._results[value]
        places = (self._wanted_by(reader, value, order) for reader in self._readers.get(value, ()))
        return next(filter(None, places), None)

    def _wanted_by(self, reader: Node, value: Value, order: Sequence[int]) -> View | None:
        result = reader.outputs[0]
        match reader.op:
            case ops.Concat(axis) if reader.inputs.count(value) == 1:
                start = sum(x.shape[axis] for x in reader.inputs[: reader.inputs.index(value)])
                return self.choose(result, order).narrow(axis, range(start, start + value.shape[axis]))
            case ops.Transpose(axes):
                wanted = self.wanted(result, [axes.index(axis) for axis in order])
                return wanted and wanted.untranspose(axes)
            case ops.Reshape():
                ideal = View.fresh("arena", value.type, order).reshape(result.shape)
                wanted = ideal and self.wanted(result, ideal.order())
                return wanted and wanted.reshape(value.shape)
        return None


def temporary(type: TensorType, order: Sequence[int]) -> View:
    """Rows a multiple of 1 KB apart would crowd into a few cache sets, so they get a spare line."""
    inner, size = type.shape[order[-1]] if order else 1, type.dtype.itemsize
    crowded = inner * size % 1024 == 0 and 0 < 16 * inner < type.size
    return View.fresh("arena", type, order, spare=CACHE_LINE // size if crowded else 0)
