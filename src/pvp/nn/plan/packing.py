"""Weights rearranged into the order in which kernels read them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pvp.nn.kernels.tile import Blocks
from pvp.nn.kernels.transforms import Transform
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


def pack_direct(store: WeightStore, weight: Array, blocks: Blocks) -> Array:
    """Rows go by kernel row, kernel column and input channel."""
    packed = store.zeros((1, blocks.groups * blocks.padded_channels, weight[0].size))
    for panel, part in _panels(packed, weight, blocks):
        panel.reshape(*part.shape[2:], part.shape[1], -1)[..., : len(part)] = part.transpose(2, 3, 1, 0)
    return packed


def pack_winograd(
    store: WeightStore,
    weight: Array,
    blocks: Blocks,
    down: Transform,
    across: Transform,
    strides: tuple[int, int],
) -> Array:
    """A matrix for each point, whose rows go by phase of the stride and input channel."""
    _, inputs, rows, columns = weight.shape
    matrix = np.kron(down.weight_matrix(), across.weight_matrix()).astype(np.float32)
    packed = store.zeros((len(matrix), blocks.groups * blocks.padded_channels, math.prod(strides) * inputs))
    for panels, part in _panels(packed, weight, blocks):
        taps = np.zeros(
            (down.taps * strides[0], across.taps * strides[1], inputs, panels.shape[2]), np.float32
        )
        taps[:rows, :columns, :, : len(part)] = part.transpose(2, 3, 1, 0)
        phased = taps.reshape(down.taps, strides[0], across.taps, -1).swapaxes(1, 2)
        np.matmul(matrix, phased.reshape(down.taps * across.taps, -1), out=panels.reshape(len(matrix), -1))
    return packed


def pack_depthwise(store: WeightStore, weight: Array, lanes: int) -> Array:
    return pack_direct(store, weight, Blocks(len(weight), 1, lanes))
