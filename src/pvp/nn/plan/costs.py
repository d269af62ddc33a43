"""The cost model: which tile and which algorithm, from one sample's shape and the target alone.

Costs are cycles on a core with two multiply-add units of latency 4 and two loads a cycle.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from pvp.nn.codegen.targets import Target
from pvp.nn.kernels.transforms import MAX_SIZE, Transform
from pvp.nn.ops import Window

# Bytes a cycle that one core streams, measured on Zen 5.
MEMORY_RATE, LAST_CACHE_RATE = 9, 22
# Time of skipping zeros against multiplying them, when about half the inputs are.
SKIPPING_RATIO = 0.65
# From this many pixels up, a tile's waste at the end is negligible, and one kernel serves all sizes.
MANY_PIXELS = 256


class Tiling(NamedTuple):
    pixels: int
    vectors: int
    cycles: float  # For one step in depth, over all pixels and channels.


def _step_cycles(target: Target, pixels: int, vectors: int) -> float:
    loads = vectors + (pixels / 4 if target.by_element else pixels)
    # Weights come from L2, which gives one vector a cycle. The last term prefers tiles with loads to spare.
    return max(pixels * vectors / 2, loads / 2, vectors, 4) + loads / 20


def best_tiling(target: Target, pixels: int, channels: int) -> Tiling:
    if pixels < MANY_PIXELS:
        return _best_tiling(target, pixels, channels)
    typical = _best_tiling(target, 840, channels)  # Every tile size divides 840.
    return typical._replace(cycles=typical.cycles * pixels / 840)


@lru_cache(4096)
def _best_tiling(target: Target, pixels: int, channels: int) -> Tiling:
    total, options = math.ceil(channels / target.lanes), []
    for rows in (1, 2, 3, 4, 5, 6, 7, 8):
        held = rows if target.by_element else 1 if target.fused else 2  # Registers for the inputs.
        for vectors in range(1, min(total, 8, (target.registers - held) // (rows + 1)) + 1):
            whole, rest = divmod(total, vectors)
            cycles = whole * _step_cycles(target, rows, vectors) + bool(rest) * _step_cycles(
                target, rows, rest
            )
            options.append(Tiling(rows, vectors, cycles * math.ceil(pixels / rows)))
    return min(options, key=lambda tiling: tiling.cycles)


def skipping_pays(target: Target, run: int, channels: int) -> bool:
    """Fewer than four vectors leave the units waiting on each other, and short runs on branches."""
    return target.is_x86 and target.fused and channels > 3 * target.lanes and run >= 32


class ConvShape(NamedTuple):
    window: Window
    inputs: int  # in a group
    outputs: int  # in a group
    groups: int
    height: int  # of the output
    width: int


def direct_cycles(target: Target, conv: ConvShape, rate: float, skipping: bool) -> float:
    depth = conv.inputs * math.prod(conv.window.kernel) * conv.groups
    multiplying = depth * best_tiling(target, conv.height * conv.width, conv.outputs).cycles
    return _overlapped(multiplying * (SKIPPING_RATIO if skipping else 1), 4 * depth * conv.outputs / rate)


class WinogradChoice(NamedTuple):
    down: Transform
    across: Transform
    tiling: Tiling
    cycles: float


def best_winograd(target: Target, conv: ConvShape, rate: float) -> WinogradChoice | None:
    window = conv.window
    taps = [math.ceil(size / stride) for size, stride in zip(window.kernel, window.strides)]
    if window.dilations != (1, 1) or not 1 < max(taps) < MAX_SIZE:
        return None
    down, across = (
        [Transform(m, r) for m in range(2, MAX_SIZE + 2 - r)] if r > 1 else [Transform(1, 1)] for r in taps
    )
    return min(
        (winograd_cost(target, conv, rate, a, b) for a in down for b in across), key=lambda x: x.cycles
    )


def winograd_cost(
    target: Target, conv: ConvShape, rate: float, down: Transform, across: Transform
) -> WinogradChoice:
    tiles = math.ceil(conv.height / down.outputs) * math.ceil(conv.width / across.outputs)
    points, phases = down.size * across.size, math.prod(conv.window.strides)
    tiling, depth = best_tiling(target, tiles, conv.outputs), conv.inputs * phases * conv.groups
    multiplying = points * (depth + 3 * conv.groups) * tiling.cycles
    vectors = phases * math.ceil(conv.inputs * conv.groups / target.lanes) + conv.groups * math.ceil(
        conv.outputs / target.lanes
    )
    transforming = tiles * (vectors * points * (1.6 + (down.size + across.size) / 10) + 40)
    cycles = _overlapped(multiplying, 4 * points * depth * conv.outputs / rate) + transforming
    return WinogradChoice(down, across, tiling, cycles)


def _overlapped(computing: float, streaming: float) -> float:
    return max(computing, streaming) + 0.2 * min(computing, streaming)
