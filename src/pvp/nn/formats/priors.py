"""SSD's prior boxes, and the decoding of a net's offsets from them."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

import numpy as np

from pvp.nn.builder import Builder
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.ops import Array, Shape

Coding = Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"]


def prior_sizes(smallest: Sequence[float], largest: Sequence[float], ratios: Sequence[float]) -> Array:
    """The width and height of each box of one cell."""
    check(smallest and len(largest) in (0, len(smallest)), "give min sizes, and a max size for each or none")
    sizes = []
    for low, high in zip_longest(smallest, largest):
        sizes += [(side, side) for side in ([low] if high is None else [low, math.sqrt(low * high)])]
        sizes += [(low * math.sqrt(ratio), low / math.sqrt(ratio)) for ratio in ratios]
    return np.array(sizes)


def prior_boxes(
    graph: Builder,
    sizes: Array,
    variances: Sequence[float],
    cells: Shape,
    image: Sequence[int],
    steps: Sequence[float],
    offset: float,
    clip: bool,
) -> Value:
    """Two rows: corners as fractions of the image, and their variances. Pairs are (height, width)."""
    lows_and_highs = []
    for count, size, step, sides in zip(cells, map(graph.measure, image), steps, sizes.T[::-1]):
        centres = (graph.positions(count) + offset) * (step or size / graph.measure(count))
        lows_and_highs.append((centres[:, None, None] + np.outer(sides, [-0.5, 0.5])) / size)
    ys, xs = (graph.clip(ends, 0, 1) if clip else ends for ends in lows_and_highs)
    grid = (*cells, len(sizes), 2)
    corners = graph.stack([graph.broadcast_to(xs, grid), graph.broadcast_to(ys[:, None], grid)], -1).reshape(
        -1, 4
    )
    spreads = graph.broadcast_to(graph.measure(1) * variances, corners.shape)
    return graph.stack([corners, spreads]).reshape(2, -1)


def decoded_boxes(
    graph: Builder, offsets: Value, priors: Value, coding: Coding, *, scaled: bool = True
) -> Value:
    """xyxy boxes from `offsets` [images, priors, classes, 4], which `scaled` multiplies by the variances."""
    corners, variances = (row.reshape(-1, 1, 4) for row in (priors[0], priors[1]))
    low, high = corners[..., :2], corners[..., 2:]
    size = high - low
    moves = offsets * variances if scaled else offsets
    if coding == "CORNER":
        return moves + corners
    if coding == "CORNER_SIZE":
        return moves * graph.concat([size, size], -1) + corners
    centre = moves[..., :2] * size + (low + high) * 0.5
    half = graph.exp(moves[..., 2:]) * (size * 0.5)
    return graph.concat([centre - half, centre + half], -1)
