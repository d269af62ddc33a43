"""Recurrent layers, unrolled. They take [time, streams, ...], and flags that are 0 at a start."""

import math
from typing import Literal

from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats import recipes
from pvp.nn.formats.caffe.layers.base import Weighted
from pvp.nn.graph import Value
from pvp.nn.layer import layer
from pvp.nn.ops import Array, Shape
from pvp.nn.ops.base import require


class Recurrent(Weighted):
    blocks = ("recurrent_param",)
    ignored = frozenset({"debug_info"})
    refuses = "`expose_hidden`, and a static third bottom. Every call starts from a state of zeros."

    num_output: PositiveInt
    expose_hidden: Literal[False] = False

    def projected(self, x: Value, flags: Value, weight: Array, bias: Array) -> Value:
        require(flags.shape == x.shape[:2], "the second bottom must be [time, streams]")
        return x.reshape(*flags.shape, weight.shape[1]) @ weight.T + bias


@layer("LSTM")
class LSTM(Recurrent):
    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        gates = 4 * self.num_output
        return [(gates, math.prod(shapes[0][2:])), (gates,), (gates, self.num_output)]

    def lower(self, graph: Builder, x: Value, flags: Value) -> Value:
        weight, bias, recurrence = self.fitted(x)
        inputs, size = self.projected(x, flags, weight, bias), self.num_output
        hidden = cell = graph.broadcast_to(0.0, (x.shape[1], size))
        steps = []
        for time in range(x.shape[0]):
            continued = flags[time, :, None]
            gates = inputs[time] + (hidden * continued) @ recurrence.T
            enter, forget, leave, new = recipes.cut(gates, 1, [size, 2 * size, 3 * size])
            cell = continued * graph.sigmoid(forget) * cell + graph.sigmoid(enter) * graph.tanh(new)
            hidden = graph.sigmoid(leave) * graph.tanh(cell)
            steps.append(hidden[None])
        return graph.concat(steps)


@layer("RNN")
class RNN(Recurrent):
    def weight_shapes(self, *shapes: Shape) -> list[Shape]:
        size = self.num_output
        return [(size, math.prod(shapes[0][2:])), (size,), (size, size), (size, size), (size,)]

    def lower(self, graph: Builder, x: Value, flags: Value) -> Value:
        weight, bias, recurrence, out_weight, out_bias = self.fitted(x)
        inputs = self.projected(x, flags, weight, bias)
        hidden = graph.broadcast_to(0.0, (x.shape[1], self.num_output))
        steps = []
        for time in range(x.shape[0]):
            hidden = graph.tanh(inputs[time] + (hidden * flags[time, :, None]) @ recurrence.T)
            steps.append(hidden[None])
        return graph.tanh(graph.concat(steps) @ out_weight.T + out_bias)
