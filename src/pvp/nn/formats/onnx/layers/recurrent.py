"""Recurrent layers, unrolled over time. The input's share of all steps is one matrix product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from pvp.nn.builder import Builder
from pvp.nn.formats.onnx.layers.base import Operator, onnx
from pvp.nn.graph import Value
from pvp.nn.ops.base import require

MAX_STEPS = 10_000

Activation = Literal["Sigmoid", "Tanh", "Relu", "HardSigmoid"]
Function = Callable[[Value], Value]


class _Recurrent(Operator):
    refuses = (
        f"Activations other than Sigmoid, Tanh, Relu and HardSigmoid, and more than {MAX_STEPS:,} steps."
    )
    ignored = frozenset({"hidden_size"})  # The weights tell it.
    usual_activations: ClassVar[tuple[Activation, ...]]

    activations: tuple[Activation, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    layout: Literal[0, 1] = 0

    def step(self, x: Value, states: list[Value], cell: _Cell) -> list[Value]:
        """The next states, the hidden one first. `x` has been through the input's weights and bias."""
        raise NotImplementedError

    def unrolled(
        self,
        graph: Builder,
        x: Value,
        weights: Sequence[Value | None],
        lengths: Value | None,
        initial: Sequence[Value | None],
    ) -> list[Value]:
        require(x.ndim == 3, "the input must have 3 axes")
        x = self._time_first(x)
        require(0 < x.shape[0] <= MAX_STEPS, f"it takes from 1 to {MAX_STEPS} steps")
        sequences, finals = [], []
        for index, functions in enumerate(self._functions(graph)):
            cell = _Cell(functions, *(None if w is None else w[index] for w in weights))  # type: ignore[arg-type]
            zeros = graph.broadcast_to(np.zeros((), x.dtype), (x.shape[1], cell.size))
            states = [zeros if state is None else self._time_first(state)[index] for state in initial]
            projected, outputs = (
                graph.split(cell.projected(x.reshape(-1, x.shape[2])), [x.shape[1]] * x.shape[0]),
                {},
            )
            for time in range(x.shape[0])[:: -1 if index or self.direction == "reverse" else 1]:
                stepped = self.step(projected[time], states, cell)
                if lengths is None:
                    outputs[time], states = stepped[0], stepped
                else:
                    running = (lengths > time)[:, None]
                    outputs[time] = graph.where(running, stepped[0], 0)
                    states = [graph.where(running, new, old) for new, old in zip(stepped, states)]
            sequences.append(
                graph.concat([outputs[time] for time in sorted(outputs)]).reshape(*x.shape[:2], -1)
            )
            finals.append(states)
        sequence = graph.stack(sequences, 1)
        last = [graph.stack(states, self.layout) for states in zip(*finals)]
        return [sequence.transpose(2, 0, 1, 3) if self.layout else sequence, *last]

    def _time_first(self, x: Value) -> Value:
        return x.transpose(1, 0, 2) if self.layout else x

    def _functions(self, graph: Builder) -> list[list[Function]]:
        """The activations of each direction."""
        count, directions = len(self.usual_activations), 2 if self.direction == "bidirectional" else 1
        names = self.activations or self.usual_activations * directions
        require(len(names) >= count * directions, f"it needs {count * directions} activations")
        alphas, betas = iter(self.activation_alpha), iter(self.activation_beta)

        def function(name: Activation) -> Function:
            if name != "HardSigmoid":
                return {"Sigmoid": graph.sigmoid, "Tanh": graph.tanh, "Relu": graph.relu}[name]
            alpha, beta = next(alphas, 0.2), next(betas, 0.5)
            return lambda x: graph.clip(x * alpha + beta, 0, 1)

        return [[function(name) for name in names[i * count :][:count]] for i in range(directions)]

    def clipped(self, x: Value) -> Value:
        return x if self.clip is None else x.graph.clip(x, -self.clip, self.clip)


@dataclass
class _Cell:
    """The activations and weights of one direction."""

    functions: list[Function]
    input_weights: Value
    state_weights: Value
    biases: Value | None
    peepholes: Value | None = None

    @property
    def size(self) -> int:
        return self.state_weights.shape[-1]

    def gates(self, x: Value) -> list[Value]:
        return x.graph.split(x, [self.size] * (x.shape[-1] // self.size), -1)

    def projected(self, x: Value) -> Value:
        product = x @ self.input_weights.T
        return product if self.biases is None else product + self.biases[: product.shape[-1]]

    def recurred(self, hidden: Value, gates: slice | None = None) -> Value:
        weights, biases = self._state_terms
        product = hidden @ (weights if gates is None else weights[:, gates])
        return product if biases is None else product + (biases if gates is None else biases[gates])

    @cached_property
    def _state_terms(self) -> tuple[Value, Value | None]:
        return self.state_weights.T, None if self.biases is None else self.biases[self.biases.size // 2 :]


class _OneState(_Recurrent):
    def lower(
        self,
        graph: Builder,
        x: Value,
        input_weights: Value,
        state_weights: Value,
        biases: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
    ) -> list[Value]:
        return self.unrolled(graph, x, (input_weights, state_weights, biases), lengths, [hidden])


@onnx("RNN")
class RNN(_OneState):
    usual_activations = ("Tanh",)

    def step(self, x: Value, states: list[Value], cell: _Cell) -> list[Value]:
        return [cell.functions[0](self.clipped(x + cell.recurred(states[0])))]


@onnx("GRU")
class GRU(_OneState):
    usual_activations = ("Sigmoid", "Tanh")

    linear_before_reset: bool = False

    def step(self, x: Value, states: list[Value], cell: _Cell) -> list[Value]:
        (hidden,), (gate, activation), split = states, cell.functions, 2 * cell.size
        recurred = cell.recurred(hidden, None if self.linear_before_reset else slice(split))
        update, reset = cell.gates(gate(self.clipped(x[:, :split] + recurred[:, :split])))
        if self.linear_before_reset:
            memory = reset * recurred[:, split:]
        else:
            memory = cell.recurred(reset * hidden, slice(split, None))
        candidate = activation(self.clipped(x[:, split:] + memory))
        return [candidate + update * (hidden - candidate)]


@onnx("LSTM")
class LSTM(_Recurrent):
    usual_activations = ("Sigmoid", "Tanh", "Tanh")

    input_forget: bool = False

    def lower(
        self,
        graph: Builder,
        x: Value,
        input_weights: Value,
        state_weights: Value,
        biases: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
        memory: Value | None = None,
        peepholes: Value | None = None,
    ) -> list[Value]:
        return self.unrolled(
            graph, x, (input_weights, state_weights, biases, peepholes), lengths, [hidden, memory]
        )

    def step(self, x: Value, states: list[Value], cell: _Cell) -> list[Value]:
        (hidden, memory), (squash, activation, output) = states, cell.functions
        *gates, candidate = cell.gates(x + cell.recurred(hidden))
        require(len(gates) == 3, "the weights must be for four gates")

        def gate(index: int, seen: Value) -> Value:
            peeping = (
                gates[index]
                if cell.peepholes is None
                else gates[index] + cell.gates(cell.peepholes)[index] * seen
            )
            return squash(self.clipped(peeping))

        admit = gate(0, memory)
        keep = 1 - admit if self.input_forget else gate(2, memory)
        memory = keep * memory + admit * activation(self.clipped(candidate))
        return [gate(1, memory) * output(memory), memory]
