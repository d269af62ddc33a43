"""Tensors as strides over buffers, so that slicing, transposing and most reshaping move nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from pvp.nn.codegen.targets import CACHE_LINE
from pvp.nn.kernels.elements import ELEMENTS, Element
from pvp.nn.ops import FLOAT32, Array, Shape, TensorType

Space = Literal[
    "arena",  # Shared by all threads, and reused once the tensor is dead.
    "band",  # A thread's own, for the length of a task.
    "work",  # A thread's own, for the length of a few calls. All of these overlap.
    "packed",  # Weights, shared between plans.
    "constant",
    "input",
    "output",
]


@dataclass(eq=False)
class Buffer:
    space: Space
    size: int
    contents: Array | None = None


def whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0  # in bytes


def constant(array: Array, space: Space = "constant") -> Address:
    return Address(Buffer(space, array.nbytes, array))


class View(NamedTuple):
    buffer: Buffer
    offset: int  # in elements, like the strides
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any] = FLOAT32

    @classmethod
    def fresh(
        cls, space: Space, type: TensorType, order: Sequence[int] | None = None, spare: int = 0
    ) -> View:
        """`order` lists the axes from the outermost. The innermost gets `spare` unused elements."""
        strides, size = [0] * len(type.shape), 1
        for axis in reversed(range(len(type.shape)) if order is None else order):
            strides[axis], size, spare = size, size * (type.shape[axis] + spare), 0
        return cls(Buffer(space, size * type.dtype.itemsize), 0, type.shape, tuple(strides), type.dtype)

    @classmethod
    def of_array(cls, array: Array) -> View:
        compact = array[*(slice(None) if stride else slice(1) for stride in array.strides), ...]
        view = cls.fresh("constant", TensorType(compact.shape, compact.dtype))
        view.buffer.contents = np.asarray(compact, order="C")
        return view.broadcast(array.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_elements(self) -> int:
        return math.prod(size for size, stride in zip(self.shape, self.strides) if stride)

    @property
    def element(self) -> Element:
        return ELEMENTS[self.dtype]

    def at(self, *index: int) -> Address:
        elements = self.offset + sum(i * stride for i, stride in zip(index, self.strides))
        return Address(self.buffer, elements * self.dtype.itemsize)

    def order(self) -> list[int]:
        """The axes from the outermost. Those that do not move come first."""
        distances = [abs(stride) if self.moves(i) else math.inf for i, stride in enumerate(self.strides)]
        return sorted(range(len(distances)), key=lambda axis: -distances[axis])

    def moves(self, axis: int) -> bool:
        return self.shape[axis] > 1 and self.strides[axis] != 0

    def is_dense_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def same_place(self, other: View) -> bool:
        strides = zip(self.shape, self.strides, other.strides)
        return self[:3] == other[:3] and all(size == 1 or a == b for size, a, b in strides)

    def transpose(self, axes: Sequence[int]) -> View:
        shape, strides = tuple(self.shape[i] for i in axes), tuple(self.strides[i] for i in axes)
        return View(self.buffer, self.offset, shape, strides, self.dtype)

    def untranspose(self, axes: Sequence[int]) -> View:
        return self.transpose([axes.index(i) for i in range(len(axes))])

    def narrow(self, axis: int, kept: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * kept.step
        offset = self.offset + (kept.start * self.strides[axis] if kept else 0)
        return View(self.buffer, offset, tuple(shape), tuple(strides), self.dtype)

    def broadcast(self, shape: Shape) -> View:
        own = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides)]
        return View(self.buffer, self.offset, shape, (0,) * (len(shape) - len(own)) + tuple(own), self.dtype)

    def reshape(self, shape: Shape) -> View | None:
        """None if the elements would have to move."""
        strides = [0] * len(shape)
        for old, new in matching_axes(self.shape, shape) if self.size else ():
            if any(self.strides[a] != self.strides[b] * self.shape[b] for a, b in pairwise(old)):
                return None
            stride = self.strides[old[-1]]
            for axis in reversed(new):
                strides[axis], stride = stride, stride * shape[axis]
        return View(self.buffer, self.offset, shape, tuple(strides), self.dtype)


def matching_axes(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes. Axes of size 1 are left out."""
    olds, news = (iter([i for i, size in enumerate(shape) if size > 1]) for shape in (old, new))
    for first, second in zip(olds, news):
        a, b = [first], [second]
        while surplus := math.prod(old[i] for i in a) - math.prod(new[i] for i in b):
            (b if surplus > 0 else a).append(next(news if surplus > 0 else olds))
        yield a, b


class Loop(NamedTuple):
    size: int
    strides: Shape  # One for each tensor.


def merged_loops(views: Sequence[View], order: Sequence[int]) -> list[Loop]:
    """The fewest nested loops that walk views of one shape together, outermost first."""
    loops: list[Loop] = []
    for axis in order:
        size, strides = views[0].shape[axis], tuple(view.strides[axis] for view in views)
        if size == 1:
            continue
        if loops and loops[-1].strides == tuple(stride * size for stride in strides):
            size *= loops.pop().size
        loops.append(Loop(size, strides))
    return loops
