"""The layer API. Built-in layers and users' layers are written the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Self, TypeVar, get_origin, get_type_hints

import pydantic

from pvp.errors import suggestion
from pvp.nn.errors import ModelError
from pvp.nn.ops import Array


class Layer:
    """Annotated class attributes are parameters, read from the model. One with no default is required."""

    # Parameters that cannot change the result. Any other that the class does not declare is an error.
    ignored: ClassVar[frozenset[str]] = frozenset()

    layer_name = ""
    layer_type = ""
    output_count = 1

    @classmethod
    def create(
        cls, name: str, type: str, parameters: Mapping[str, Any], weights: Sequence[Array], output_count: int
    ) -> Self:
        self = cls()
        self.layer_name, self.layer_type, self.output_count = name, type, output_count
        schema = _parameter_schema(cls)  # type: ignore[arg-type]
        try:
            checked = schema.model_validate({k: v for k, v in parameters.items() if k not in cls.ignored})
        except pydantic.ValidationError as error:
            problems = "; ".join(_describe(problem, schema) for problem in error.errors())
            raise ModelError(f'layer "{name}" ({type}): {problems}') from None
        vars(self).update(checked)
        self.init(list(weights))
        return self

    def init(self, weights: list[Array]) -> None:
        """Check and keep the layer's weights."""

    # (graph, *inputs) -> a value, or a sequence of them. It is called once for each set of input shapes.
    lower: ClassVar[Callable[..., Any]]


@cache
def _parameter_schema(cls: type[Layer]) -> type[pydantic.BaseModel]:
    hints = get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {
        name: (hint, getattr(cls, name, ...))
        for name, hint in hints.items()
        if get_origin(hint) is not ClassVar
    }
    config = pydantic.ConfigDict(extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())
    return pydantic.create_model(cls.__name__, __config__=config, **fields)


def _describe(problem: Mapping[str, Any], schema: type[pydantic.BaseModel]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f'parameter "{name}" is not supported. {suggestion(name, schema.model_fields)}'
    if problem["type"] == "missing":
        return f'parameter "{name}" is missing'
    return f'parameter "{name}" is {problem["input"]!r}: {problem["msg"]}'


LayerClass = TypeVar("LayerClass", bound=type[Layer])


def layer(*types: str, format: str = "caffe") -> Callable[[LayerClass], LayerClass]:
    """Mark a class as the layer of these types in one format: "caffe", "onnx" or "ncnn"."""

    def mark(cls: LayerClass) -> LayerClass:
        cls._keys = (*vars(cls).get("_keys", ()), *((format, name) for name in types))  # type: ignore[attr-defined]
        return cls

    return mark


def layers_in(namespace: Mapping[str, object]) -> dict[tuple[str, str], type[Layer]]:
    """The marked classes of a module, by format and type."""
    classes = (x for x in namespace.values() if isinstance(x, type) and issubclass(x, Layer))
    return {key: cls for cls in classes for key in vars(cls).get("_keys", ())}
