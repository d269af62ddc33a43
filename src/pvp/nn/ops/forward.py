"""The op that calls a layer's NumPy `forward`, and holds it to the shapes that it declared."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pvp.nn.blame import blamed
from pvp.nn.errors import LayerError
from pvp.nn.ops.base import FLOAT32, UNKNOWN, Array, Op, Shape, TensorType, show_shape

if TYPE_CHECKING:
    from pvp.nn.builder import Builder
    from pvp.nn.graph import Value
    from pvp.nn.layer import Layer


@dataclass(frozen=True)
class Forward(Op):
    layer: Layer
    types: tuple[TensorType, ...]
    omitted: tuple[int, ...] = ()  # The positions of optional inputs that the model leaves out.

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return self.evaluate(*inputs)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        views: list[Array | None] = []
        for array in inputs:
            view = array.view()
            view.setflags(write=False)  # Other layers may read it too.
            views.append(view)
        for position in self.omitted:
            views.insert(position, None)
        try:
            results = _several(self.layer.forward(*views))
        except Exception as error:
            raise blamed(self.layer, error) from error
        if len(results) != len(self.types):
            raise self._broken(f"{len(results)} results, but the layer has {len(self.types)} outputs")
        return tuple(map(self._checked, results, self.types))

    def _checked(self, result: Any, declared: TensorType) -> Array:
        if type(result) is np.ndarray and (result.shape, result.dtype) == declared:
            return result
        if not isinstance(result, np.ndarray | np.generic):
            raise self._broken(f"{type(result).__name__}, not a NumPy array")
        shape = declared.shape
        if result.ndim != len(shape) or any(n not in (m, UNKNOWN) for m, n in zip(result.shape, shape)):
            raise self._broken(f"shape {show_shape(result.shape)}, but output_shapes is {show_shape(shape)}")
        if result.dtype.kind != declared.dtype.kind:
            raise self._broken(
                f"{result.dtype} elements, where {declared.dtype} was expected: see output_dtypes"
            )
        return np.asarray(result, declared.dtype)

    def _broken(self, what: str) -> LayerError:
        return LayerError(f"{self.layer}: forward returned {what}")


def lower_to_forward(layer: Layer, graph: Builder, *inputs: Value | None) -> tuple[Value, ...]:
    """The `lower` of a layer that has none of its own."""
    shapes = declared_shapes(layer, [None if x is None else x.shape for x in inputs])
    dtypes = _output_dtypes(layer, inputs)
    types = tuple(map(TensorType, shapes, dtypes + [FLOAT32] * len(shapes)))
    omitted = tuple(i for i, x in enumerate(inputs) if x is None)
    return graph.apply_many(Forward(layer, types, omitted), *(x for x in inputs if x is not None))


def declared_shapes(layer: Layer, inputs: list[Shape | None]) -> list[Shape]:
    shapes = _checked_shapes(layer, layer.output_shapes(*inputs))
    if len(shapes) < layer.output_count:
        raise LayerError(f"{layer} has {layer.output_count} outputs, but output_shapes gives {len(shapes)}")
    return shapes


def _several(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def _checked_shapes(layer: Layer, declared: Any) -> list[Shape]:
    try:
        shapes = [tuple(UNKNOWN if n is None else operator.index(n) for n in shape) for shape in declared]
        if all(size >= UNKNOWN for shape in shapes for size in shape):
            return shapes
    except TypeError:
        pass
    raise LayerError(f"{layer}: output_shapes returned {declared!r}, not a list like [(1, 3, 8, 8)]")


def _output_dtypes(layer: Layer, inputs: tuple[Value | None, ...]) -> list[np.dtype[Any]]:
    given = tuple(None if x is None else x.dtype for x in inputs)
    if hasattr(layer, "output_dtypes"):
        return [np.dtype(dtype) for dtype in _several(layer.output_dtypes(*given))]
    tried: dict[object, list[np.dtype[Any]]] = vars(layer).setdefault("_tried_dtypes", {})
    if given not in tried:
        try:
            with np.errstate(all="ignore"):
                results = _several(layer.forward(*map(_stand_in, inputs)))
        except Exception:  # It may need real data. If it fails on that too, the run reports it.
            return []
        dtypes = [getattr(result, "dtype", FLOAT32) for result in results]
        tried[given] = [x if isinstance(x, np.dtype) and x.kind in "biu" else FLOAT32 for x in dtypes]
    return tried[given]


def _stand_in(value: Value | None) -> Array | None:
    if value is None:
        return None
    return np.zeros(value.shape, value.dtype) if value.constant is None else value.constant.copy()
