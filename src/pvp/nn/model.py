"""What a format's reader makes of a file: layers wired by name, at no particular input size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pvp.errors import suggestion
from pvp.nn.builder import MAX_TENSOR_BYTES
from pvp.nn.errors import InputError, ModelError
from pvp.nn.ops import FLOAT32, Array, Shape
from pvp.nn.ops.base import show_shape

if TYPE_CHECKING:
    from pvp.nn.layer import Layer

# Shapes by input name. A bare shape does for a model with one input.
Shapes = Mapping[str, Sequence[int]] | Sequence[int]


@dataclass(frozen=True)
class InputSpec:
    """The shape that the file declares, with None for a free axis, or None for none at all.

    It is only a default: a net takes any shape of that rank which its layers allow.
    """

    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any] = FLOAT32

    def example_shape(self) -> Shape | None:
        """The declared shape at batch 1, if that leaves no axis free."""
        if self.shape is None or None in self.shape[1:]:
            return None
        return tuple(1 if size is None else size for size in self.shape)

    def check(self, name: str) -> None:
        sizes = [size for size in self.shape or () if size is not None]
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise ModelError(f"{name}: {sizes} is not a shape")
        if math.prod(sizes) * self.dtype.itemsize > MAX_TENSOR_BYTES:
            raise ModelError(f"{name}: shape {sizes} is over the limit of {MAX_TENSOR_BYTES >> 30} GiB")


@dataclass(frozen=True, eq=False)
class LayerCall:
    """One layer and its wiring. An empty name is an optional input or output that is left out."""

    layer: Layer
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """Layers are in execution order, and every name is written once."""

    format: str
    inputs: dict[str, InputSpec]
    layers: list[LayerCall]
    outputs: tuple[str, ...]
    constants: dict[str, Array] = field(default_factory=dict)
    converted_from: str = ""  # The format that it was trained in, whose conventions its inputs still follow.

    @property
    def is_quantized(self) -> bool:
        """Weights alone that are stored as integers do not count."""
        return any(x.layer.is_quantized and x.inputs[0] not in self.constants for x in self.layers)

    def named_shapes(self, shapes: Shapes) -> dict[str, Shape]:
        if not isinstance(shapes, Mapping):
            read = {name for call in self.layers for name in call.inputs}
            names = [name for name in self.inputs if name in read]
            if shapes and len(names) != 1:
                raise ModelError(f"the model has the inputs {names}: say which one is meant")
            shapes = dict.fromkeys(names if shapes else (), shapes)
        for name, shape in shapes.items():
            if name not in self.inputs:
                raise ModelError(f'the model has no input "{name}". {suggestion(name, self.inputs)}')
            declared = self.inputs[name].shape
            if declared is not None and len(declared) != len(shape):
                raise InputError(
                    f'input "{name}" must have {len(declared)} axes, like {show_shape(declared)},'
                    f" not the {len(shape)} of {list(shape)}"
                )
            InputSpec(tuple(shape)).check(f'input "{name}"')
        return {name: tuple(shape) for name, shape in shapes.items()}

    def with_input_shapes(self, shapes: Shapes) -> Model:
        changed = {name: replace(self.inputs[name], shape=x) for name, x in self.named_shapes(shapes).items()}
        return replace(self, inputs=self.inputs | changed)
