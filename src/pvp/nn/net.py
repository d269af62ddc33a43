"""A loaded model: it takes arrays of any size, and keeps a plan for each recent one."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from pvp.cores import available_cores
from pvp.errors import suggestion
from pvp.nn.errors import InputError, ModelError
from pvp.nn.graph import Graph
from pvp.nn.images import taking_images
from pvp.nn.model import InputSpec, LayerCall, Model
from pvp.nn.ops import Array, Shape, TensorType
from pvp.nn.ops.base import show_shape
from pvp.nn.trace import Stage, fold_constant_layers, needed_layers, trace

PLANS_KEPT = 128

Runner = Callable[[dict[str, Array]], dict[str, Array]]


class Backend(Protocol):
    def prepare(self, graph: Graph, threads: int) -> Runner: ...


class Reference:
    """The backend that runs every op as its NumPy reference."""

    def prepare(self, graph: Graph, threads: int) -> Runner:
        return graph.evaluate


class Net:
    """Made by `pvp.nn.load`. Safe to call from many threads, and after a fork."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        *,
        threads: int | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        self.model, self.backend, self.format = model, backend, model.format
        self.threads = available_cores() if threads is None else _checked_threads(threads)
        self.outputs = tuple([outputs] if isinstance(outputs, str) else outputs or model.outputs)
        known = [*model.inputs, *(name for call in model.layers for name in call.outputs), *model.constants]
        for name in self.outputs:
            if not name or name not in known:
                raise ModelError(f'the model has no blob "{name}". {suggestion(name, known)}')
        layers, constants = fold_constant_layers(needed_layers(model.layers, self.outputs), model.constants)
        read = {name for call in layers for name in call.inputs}.union(self.outputs)
        self.inputs: dict[str, InputSpec] = {name: x for name, x in model.inputs.items() if name in read}
        self._first = _Stages(layers, constants, self.outputs, backend)

    def run(
        self, inputs: Mapping[str, ArrayLike] | ArrayLike, threads: int | None = None
    ) -> dict[str, Array]:
        """The outputs by name. A bare array does for a net with one input."""
        if threads is not None and isinstance(threads, Mapping):
            feeds = ", ".join(f'"{name}": ...' for name in self.inputs)
            raise InputError(
                f"run takes the inputs first, and no list of outputs: write net.run({{{feeds}}}), which"
                " returns a dict by name. To choose the outputs, give outputs=[...] to pvp.nn.load"
            )
        count = self.threads if threads is None else _checked_threads(threads)
        return self._first.run(self._feeds(inputs), frozenset(), count)

    def stage(self, shapes: Mapping[str, Shape]) -> Stage:
        """The graph for these input shapes, up to any layer that must see the data first."""
        types = {name: TensorType(tuple(shapes[name]), spec.dtype) for name, spec in self.inputs.items()}
        return trace(self._first.layers, types, self._first.constants, self.outputs)

    def for_images(
        self,
        *,
        color: str = "rgb",
        mean: ArrayLike = 0.0,
        std: ArrayLike = 1.0,
        layout: str = "nchw",
    ) -> Net:
        """This net, taking N×H×W×C uint8 images in OpenCV's channel order.

        `color` and `layout` say what the model expects. `mean` and `std` are in pixel units and in the
        model's channel order.
        """
        numbers = {"mean": np.ravel(mean).tolist(), "std": np.ravel(std).tolist()}
        model = taking_images(self.model, {"color": color, "layout": layout, **numbers})
        return Net(model, self.backend, threads=self.threads, outputs=self.outputs)

    def _feeds(self, inputs: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, Array]:
        if isinstance(inputs, np.ndarray) or not isinstance(inputs, Mapping):
            if len(self.inputs) != 1:
                raise InputError(f"the net has inputs {list(self.inputs)}: give a dict of arrays by name")
            return {name: _conformed(name, spec, inputs) for name, spec in self.inputs.items()}
        for name in inputs:
            if name not in self.model.inputs:
                raise InputError(f'the net has no input "{name}". {suggestion(str(name), self.inputs)}')
        if missing := [name for name in self.inputs if name not in inputs]:
            raise InputError(f'input "{missing[0]}" is missing; the net needs {list(self.inputs)}')
        return {name: _conformed(name, spec, inputs[name]) for name, spec in self.inputs.items()}


def _checked_threads(threads: int) -> int:
    if not isinstance(threads, int | float | np.number):
        raise InputError(
            f"threads must be a number, not {type(threads).__name__}."
            ' Several inputs go in one dict, as in net.run({"a": a, "b": b})'
        )
    if not 1 <= threads <= 1024:
        raise InputError(f"threads must be from 1 to 1024, not {threads}")
    return threads


def _conformed(name: str, spec: InputSpec, given: Any) -> Array:
    array = np.asarray(given)
    if array.dtype != spec.dtype and not np.can_cast(array.dtype, spec.dtype, "same_kind"):
        raise InputError(f'input "{name}" must hold {spec.dtype}, not {array.dtype}')
    if spec.shape is not None and array.ndim != len(spec.shape):
        raise InputError(
            f'input "{name}" must have {len(spec.shape)} axes, like {show_shape(spec.shape)},'
            f" but its shape is {show_shape(array.shape)}"
        )
    return np.asarray(array, spec.dtype, order="C")


# An input's name, shape and element type, and its bytes if the stage is traced for those very contents.
_Signature = tuple[tuple[str, Shape, np.dtype[Any], bytes | None], ...]
type _Prepared = tuple[Runner, _Stages | None, frozenset[str]]


class _Slot:
    """Threads that meet a new size together wait for one of them, or each would do all the work."""

    def __init__(self) -> None:
        self.prepared: _Prepared | None = None
        self.locks: dict[int, threading.RLock] = {}  # By process, since a fork may inherit one that is held.


class _Stages:
    """Layers that are still to run, and the plans made for them."""

    def __init__(
        self, layers: list[LayerCall], constants: dict[str, Array], outputs: tuple[str, ...], backend: Backend
    ) -> None:
        self.layers, self.constants, self.outputs, self.backend = layers, constants, outputs, backend
        self._slot_for = lru_cache(PLANS_KEPT)(lambda signature, threads: _Slot())

    def run(self, feeds: dict[str, Array], fixed: frozenset[str], threads: int) -> dict[str, Array]:
        signature = tuple(
            [(k, x.shape, x.dtype, x.tobytes() if k in fixed else None) for k, x in feeds.items()]
        )
        slot = self._slot_for(signature, threads)
        if slot.prepared is None:
            with slot.locks.setdefault(os.getpid(), threading.RLock()):
                slot.prepared = slot.prepared or self._prepare(signature, threads)
        runner, later, demanded = slot.prepared
        results = runner(feeds)
        return results if later is None else later.run(results, demanded, threads)

    def _prepare(self, signature: _Signature, threads: int) -> _Prepared:
        types, constants = {}, dict(self.constants)
        for name, shape, dtype, contents in signature:
            if contents is None:
                types[name] = TensorType(shape, dtype)
            else:
                constants[name] = np.frombuffer(contents, dtype).reshape(shape)
        stage = trace(self.layers, types, constants, self.outputs)
        if not stage.waiting:
            return self.backend.prepare(stage.graph, threads), None, frozenset()
        results = stage.graph.outputs
        constants.update((name, x.constant) for name, x in results.items() if x.constant is not None)
        variable = {name: x for name, x in results.items() if x.constant is None}
        runner = self.backend.prepare(Graph(stage.graph.inputs, stage.graph.nodes, variable), threads)
        return runner, _Stages(stage.waiting, constants, self.outputs, self.backend), stage.demanded
