"""The layers of a C or C++ library, as classes like any user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from pvp.datatypes import DataType
from pvp.errors import PvpError
from pvp.nn.builder import Builder
from pvp.nn.errors import LayerError, ModelError
from pvp.nn.graph import Value
from pvp.nn.layer import Layer, layer
from pvp.nn.ops import Array, TensorType
from pvp.nn.ops.forward import Forward
from pvp.plugins.native.layers import LayerInstance, LayerSteps, layers_of

_ANNOTATIONS = {"int": int, "float": float, "bool": bool, "string": str}


class NativeLayer(Layer):
    """`steps`, `parameter_record` and `weights` are all that an exported model needs to call it."""

    steps: ClassVar[LayerSteps]

    def init(self, weights: list[Array]) -> None:
        arguments = {name: getattr(self, name) for name in self.steps.parameters}
        self.weights = weights
        with self._blamed():
            self._instance = LayerInstance(self.steps, arguments, weights, self.output_count)
        self.parameter_record = self._instance.parameter_record
        self._output_types = lru_cache(64)(self._instance.output_types)

    def check_input_count(self, count: int) -> None:
        if self.steps.input_count not in (0, count):
            raise ModelError(f"{self} has {count} inputs in the model, but takes {self.steps.input_count}")

    def lower(self, graph: Builder, *inputs: Value | None) -> tuple[Value, ...]:
        """Its one step declares both shapes and element types, so no trial call is needed."""
        with self._blamed():
            types = self._output_types(*(None if x is None else (x.shape, x.dtype) for x in inputs))
        omitted = tuple(i for i, x in enumerate(inputs) if x is None)
        op = Forward(self, tuple(TensorType(*each) for each in types), omitted)
        return graph.apply_many(op, *(x for x in inputs if x is not None))

    def forward(self, *inputs: Array | None) -> list[Array]:
        try:
            types = self._output_types(*[None if x is None else (x.shape, x.dtype) for x in inputs])
            return self._instance.forward(inputs, types)
        except PvpError as error:
            raise self._failure(error) from error

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except PvpError as error:
            raise self._failure(error) from error

    def _failure(self, error: PvpError) -> LayerError:
        return LayerError(f"{self} failed in {self.steps.library.path.name}: {error}")


def native_layers(path: Path) -> list[type[Layer]]:
    try:
        described = layers_of(path)
    except PvpError as error:
        raise LayerError(f"layers: {error}") from None
    if not described:
        raise ModelError(f"{path} defines no layer: export one with PVP_LAYER(Type)")
    return [_as_class(steps) for steps in described]


def _as_class(steps: LayerSteps) -> type[Layer]:
    annotations = {name: _annotation(kind) for name, kind in steps.parameters.items()}
    annotations |= {name: annotations[name] | None for name, x in steps.defaults.items() if x is None}
    members = {"__module__": steps.library.path.name, "__annotations__": annotations, **steps.defaults}
    cls = type(steps.name, (NativeLayer,), {**members, "steps": steps})
    return layer(steps.type, format=steps.format)(cls)


def _annotation(kind: DataType) -> Any:
    if kind.element:
        return list[_annotation(kind.element)]  # type: ignore[misc]
    return _ANNOTATIONS.get(kind.name, object)
