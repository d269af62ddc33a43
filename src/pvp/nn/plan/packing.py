"""Weights rearranged into the order in which kernels read them."""

import math
from collections.abc import Iterator

import numpy as np

from pvp.nn.kernels.elements import FP32, SHORT, Element
from pvp.nn.kernels.tile import Blocks
from pvp.nn.kernels.transforms import Transform
from pvp.nn.kernels.winograd import SHORT_SCALE
from pvp.nn.ops import Array
from pvp.nn.weights import WeightStore


def _panels(packed: Array, weight: Array, blocks: Blocks) -> Iterator[tuple[Array, Array]]:
    """Each block's part of `packed` (matrix, column, depth) as (matrix, depth, column), with its weights."""
    matrices, _, depth = packed.shape
    for group in range(blocks.groups):
        own = weight[group * blocks.channels :][: blocks.channels]
        columns = packed[:, group * blocks.padded_channels :][:, : blocks.padded_channels]
        for start in range(0, blocks.channels, blocks.width):
            kept = slice(start, start + blocks.width)
            yield columns[:, kept].reshape(matrices, depth, -1), own[kept]


def _interleave(panel: Array, rows: Array, element: Element) -> None:
    """Rows (run, value, column) into a panel of words, each with several neighbours from one run."""
    runs, _, columns = rows.shape
    words = panel.view(element.dtype).reshape(runs, -1, panel.shape[-1], element.pack)
    for i in range(element.pack):
        every = rows[:, i :: element.pack]
        words[:, : every.shape[1], :columns, i] = element.encode(every)


def pack_direct(store: WeightStore, weight: Array, blocks: Blocks, run: int, element: Element) -> Array:
    """Rows go by kernel row, kernel column and input channel, with each run padded to whole words."""
    depth = weight[0].size // run * math.ceil(run / element.pack)
    packed = store.zeros((1, blocks.groups * blocks.padded_channels, depth))
    for panel, part in _panels(packed, weight, blocks):
        _interleave(panel, part.transpose(2, 3, 1, 0).reshape(-1, run, len(part)), element)
    return packed


def pack_winograd(
    store: WeightStore,
    weight: Array,
    blocks: Blocks,
    down: Transform,
    across: Transform,
    strides: tuple[int, int],
    element: Element,
) -> Array:
    """A matrix for each point, whose rows go by phase of the stride and input channel."""
    _, inputs, rows, columns = weight.shape
    matrix = np.kron(down.weight_matrix(), across.weight_matrix()).astype(np.float32)
    matrix *= SHORT_SCALE if element is SHORT else 1
    depth = math.prod(strides) * inputs // element.pack
    packed = store.zeros((len(matrix), blocks.groups * blocks.padded_channels, depth))
    for panels, part in _panels(packed, weight, blocks):
        shape = down.taps * strides[0], across.taps * strides[1], inputs, panels.shape[2]
        taps = np.zeros(shape, np.float32)
        taps[:rows, :columns, :, : len(part)] = part.transpose(2, 3, 1, 0)
        phased = taps.reshape(down.taps, strides[0], across.taps, -1).swapaxes(1, 2)
        transformed = matrix @ phased.reshape(down.taps * across.taps, -1)
        _interleave(panels, transformed.reshape(len(matrix), -1, panels.shape[2]), element)
    return packed


def pack_depthwise(store: WeightStore, weight: Array, lanes: int) -> Array:
    return pack_direct(store, weight, Blocks(len(weight), 1, lanes), 1, FP32)
