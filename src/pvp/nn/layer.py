"""The layer API. Built-in layers and users' layers are written the same way."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, ClassVar, Self

from pvp.errors import suggestion
from pvp.nn.blame import blamed, is_built_in
from pvp.nn.errors import LayerError, ModelError
from pvp.nn.ops import Array, Shape
from pvp.nn.ops.forward import lower_to_forward
from pvp.nn.parameters import Id, checked_parameters

__all__ = ["FORMATS", "Id", "Layer", "LayerTable", "layer", "layers_in"]

FORMATS = ("caffe", "onnx", "ncnn")


class Layer:
    """Annotated class attributes are parameters, read from the model. One with no default is required.

    A layer says what it computes with `lower`, or with `forward` and `output_shapes`, or with all three.
    """

    # Parameters that cannot change the result. Any other that the class does not declare is an error.
    ignored: ClassVar[frozenset[str]] = frozenset()

    # For the manual: what of the format's own definition this class does not run.
    refuses: ClassVar[str] = ""

    # Whether it reads or makes 8-bit steps, which is what makes a model an int8 one.
    is_quantized: ClassVar[bool] = False

    layer_name = ""
    layer_type = ""
    output_count = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not is_built_in(cls.lower):
            cls.lower = _following_numpy(cls.lower)

    def init(self, weights: list[Array]) -> None:
        """Check and keep the layer's weights."""

    # (graph, *inputs) -> a value, or a sequence of them. It is called once for each set of input shapes.
    lower: ClassVar[Callable[..., Any]] = lower_to_forward

    # (*arrays) -> an array, or a tuple of them. The arrays are read-only, and valid only during the call.
    forward: ClassVar[Callable[..., Any]]

    # (*shapes) -> a shape for each output, with None for a size that depends on the data.
    output_shapes: ClassVar[Callable[..., Any]] = lambda self, *shapes: [shapes[0]] * self.output_count

    # (*dtypes) -> an element type for each output. Without it, a trial call of `forward` shows them.
    output_dtypes: ClassVar[Callable[..., Any]]

    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        """Caffe only: the blobs to make up for these input shapes, when a net is loaded untrained."""
        return []

    def read_weights(self, file: Any) -> list[Array]:
        """ncnn only: take this layer's arrays from the .bin, with `file.tagged(n)` and `file.raw(n)`."""
        return []

    def __str__(self) -> str:
        return f'layer "{self.layer_name}" ({self.layer_type})'

    @classmethod
    def create(
        cls, name: str, type: str, parameters: Mapping[str, Any], weights: Sequence[Array], output_count: int
    ) -> Self:
        return cls.configured(name, type, parameters, output_count).with_weights(weights)

    @classmethod
    def configured(cls, name: str, type: str, parameters: Mapping[str, Any], output_count: int) -> Self:
        """The layer with its parameters set, for a reader that needs those to find its weights."""
        self = cls.__new__(cls)
        self.layer_name, self.layer_type, self.output_count = name, type, output_count
        if cls.lower is lower_to_forward and not hasattr(cls, "forward"):
            raise LayerError(f"{self}: class {cls.__name__} needs a `forward` or a `lower` method")
        try:
            cls.__init__(self)
            given = {key: value for key, value in parameters.items() if key not in cls.ignored}
            vars(self).update(checked_parameters(cls, given))
        except Exception as error:
            raise blamed(self, error) from error
        return self

    def with_weights(self, weights: Sequence[Array]) -> Self:
        try:
            self.init(list(weights))
        except Exception as error:
            raise blamed(self, error) from error
        return self

    def check_input_count(self, count: int) -> None:
        least, most = _input_counts(type(self))  # type: ignore[arg-type]
        if not least <= count <= most:
            wanted = least if least == most else f"at least {least}" if count < least else f"at most {most}"
            raise ModelError(f"{self} has {count} inputs in the model, but takes {wanted}")


LayerTable = Mapping[tuple[str, str], type[Layer]]


def _following_numpy(lower: Callable[..., Any]) -> Callable[..., Any]:
    """It wraps the method because tracing, a model's subgraphs and converting each call that."""

    @wraps(lower)
    def wrapper(self: Layer, graph: Any, *inputs: Any, **options: Any) -> Any:
        before, graph.follows_numpy = graph.follows_numpy, True
        try:
            return lower(self, graph, *inputs, **options)
        finally:
            graph.follows_numpy = before

    return wrapper


@cache
def _input_counts(cls: type[Layer]) -> tuple[int, float]:
    method, skipped = (cls.forward, 1) if cls.lower is lower_to_forward else (cls.lower, 2)
    arguments = inspect.signature(method, annotation_format=Format.FORWARDREF).parameters.values()
    positional = [x for x in arguments if x.kind <= x.POSITIONAL_OR_KEYWORD][skipped:]
    unlimited = any(x.kind == x.VAR_POSITIONAL for x in arguments)
    return sum(x.default is x.empty for x in positional), float("inf") if unlimited else len(positional)


def layer[LayerClass: type[Layer]](*types: str, format: str = "caffe") -> Callable[[LayerClass], LayerClass]:
    """Mark a class as the layer of these types in one format: "caffe", "onnx" or "ncnn"."""
    if not types or not all(isinstance(name, str) for name in types):
        raise LayerError('name the type that the model uses, as in @pvp.nn.layer("Filter")')
    if format not in FORMATS:
        raise LayerError(f'there is no format "{format}". {suggestion(format, FORMATS)}')

    def mark(cls: LayerClass) -> LayerClass:
        if not issubclass(cls, Layer):
            raise LayerError(f"class {cls.__name__} must derive from pvp.nn.Layer")
        cls._keys = (*vars(cls).get("_keys", ()), *((format, name) for name in types))  # type: ignore[attr-defined]
        return cls

    return mark


def layers_in(namespace: Mapping[str, object]) -> dict[tuple[str, str], type[Layer]]:
    """The marked classes of a module, by format and type."""
    classes = (x for x in namespace.values() if isinstance(x, type) and issubclass(x, Layer))
    return {key: cls for cls in classes for key in vars(cls).get("_keys", ())}
