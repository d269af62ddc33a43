"""SSD's prior boxes, and the decoding of a net's offsets from them."""

from __future__ import annotations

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
    sizes: Array,
    variances: Sequence[float],
    cells: Shape,
    image: Sequence[float],
    steps: Sequence[float],
    offset: float,
    clip: bool,
) -> Array:
    """Two rows: corners as fractions of the image, and their variances. Pairs are (height, width)."""
    ys, xs = ((np.arange(n) + offset) * (step or size / n) for n, size, step in zip(cells, image, steps))
    centres = np.stack(np.meshgrid(xs, ys), axis=-1)[:, :, None]
    rows = np.empty((2, *cells, len(sizes), 4), np.float32)
    rows[0, ..., :2], rows[0, ..., 2:] = ((centres + side) / image[::-1] for side in (-sizes / 2, sizes / 2))
    rows[1] = variances
    if clip:
        rows[0].clip(0, 1, out=rows[0])
    return rows.reshape(2, -1)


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
