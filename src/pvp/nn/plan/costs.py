"""The cost model: which algorithm and which tile.

Costs are cycles on a core with two multiply-add units of latency 4 and two loads a cycle. The algorithm
fixes the order of summation, so it depends on one sample's shape alone. The tile does not change a bit.

A layer keeps to its usual kernels unless another saves enough to be worth compiling, so a net that meets
hundreds of sizes compiles few.
"""

import math
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from pvp.nn.codegen.targets import Target
from pvp.nn.kernels.elements import FP32, SHORT, Element
from pvp.nn.kernels.transforms import MAX_SIZE, Transform
from pvp.nn.ops import Window

# Bytes a cycle that one core streams, measured on Zen 5.
MEMORY_RATE, LAST_CACHE_RATE = 8, 20
# Cycles that an unusual tile, or an unusual Winograd transform, must save in each run.
_WORTH_A_TILE, _WORTH_A_TRANSFORM = 4_000, 15_000
# The usual transform has 6 points. With 8, rounding errors are several times as large.
_USUAL_POINTS = 6


class Tiling(NamedTuple):
    pixels: int
    vectors: int
    step_cycles: float  # For one step in depth, over all channels.

    def cycles(self, pixels: int) -> float:
        return self.step_cycles * math.ceil(pixels / self.pixels)


@cache
def for_products(target: Target, element: Element) -> Target:
    """The target as tiles of this element find it."""
    return replace(target, fused=False) if element is SHORT else target


def _step_cycles(target: Target, pixels: int, vectors: int) -> float:
    loads = vectors + (pixels / 4 if target.by_element else pixels)
    # Weights come from L2, which falls behind beyond a line in three cycles while it also fetches more.
    bound = max(pixels * vectors / 2, loads / 2, 3 * vectors * target.lanes / 16, 4)
    if target.by_element:  # ARM's narrower cores issue about five instructions in two cycles, loads included.
        bound = max(bound, (pixels * vectors + loads + 2) / 2.5)
    return bound + vectors / 12 + pixels / 40 + 0.05


@cache
def _tilings(target: Target, channels: int, vectors: int | None) -> list[Tiling]:
    """The best width for each number of pixels. The first is the best for an endless image."""
    total, best = math.ceil(channels / target.lanes), []
    for pixels in range(1, 10):
        held = pixels if target.by_element else 1 if target.fused else 2  # Registers for the inputs.
        options = []
        for width in range(1, min(total, 8, (target.registers - held) // (pixels + 1)) + 1):
            whole, rest = divmod(total, width)
            starved = 0 < pixels * rest < 14 < pixels * width  # Too few multiply-adds to cover the loads.
            if target.by_element and starved and vectors is None and total > 8:
                continue
            blocks = [width] * whole + [rest] * bool(rest)
            cycles = sum(_step_cycles(target, pixels, block) for block in blocks)
            options += [Tiling(pixels, width, cycles)] * (vectors in (None, width))
        best += sorted(options, key=lambda tiling: tiling.step_cycles)[:1]
    return sorted(best, key=lambda tiling: tiling.step_cycles / min(tiling.pixels, 8))


@lru_cache(4096)
def best_tiling(target: Target, pixels: int, channels: int, depth: int, vectors: int | None = None) -> Tiling:
    tilings = _tilings(target, channels, vectors)
    usual, best = tilings[0], min(tilings, key=lambda tiling: tiling.cycles(pixels))
    saving = usual.cycles(pixels) - best.cycles(pixels)
    worthwhile = saving * depth > _WORTH_A_TILE and saving > 0.02 * usual.cycles(pixels) and pixels < 256
    return best if worthwhile else usual


class ConvShape(NamedTuple):
    window: Window
    inputs: int  # in a group
    outputs: int  # in a group
    groups: int
    height: int  # of the output
    width: int


def skipping_ratio(target: Target, conv: ConvShape, density: float) -> float:
    """The time of skipping zeros against that of multiplying them, fitted on Zen 5.

    Fewer than eight vectors leave the units waiting on each other, and short runs on branches.
    """
    if not (target.is_x86 and target.fused) or conv.groups > 1:
        return math.inf
    idle, run = max(7 * target.lanes / conv.outputs, 1), min(conv.inputs * conv.window.kernel[1], 64)
    return 12 / run + 0.94 * density * idle ** (0.6 if idle < 2.2 else 1)


def direct_cycles(target: Target, conv: ConvShape, rate: float, ratio: float, element: Element) -> float:
    depth = conv.inputs * math.prod(conv.window.kernel) * conv.groups // element.pack
    pixels = conv.height * conv.width
    multiplying = depth * best_tiling(target, pixels, conv.outputs, depth).cycles(pixels)
    return _overlapped(multiplying * ratio, 4 * depth * conv.outputs / rate)


class WinogradChoice(NamedTuple):
    down: Transform
    across: Transform
    element: Element
    cycles: float


def best_winograd(target: Target, conv: ConvShape, rate: float) -> WinogradChoice | None:
    window = conv.window
    taps = [math.ceil(size / stride) for size, stride in zip(window.kernel, window.strides)]
    if window.dilations != (1, 1) or not 1 < max(taps) < MAX_SIZE:
        return None

    def choice(*sizes: int) -> WinogradChoice:
        down, across = (Transform(max(size + 1 - r, 2) if r > 1 else 1, r) for size, r in zip(sizes, taps))
        return winograd_cost(target, conv, rate, down, across)

    usual = choice(_USUAL_POINTS, _USUAL_POINTS)
    if conv.inputs * conv.outputs * math.prod(window.kernel) < 8192:  # Its time goes on the transforms.
        return usual
    # Oblong tiles fit a small image better. A large one has little waste at its edges.
    sizes, oblong = range(4, MAX_SIZE + 1), max(conv.height, conv.width) <= 20
    best = min((choice(a, b) for a in sizes for b in sizes if a == b or oblong), key=lambda x: x.cycles)
    return best if best.cycles < 0.98 * usual.cycles - _WORTH_A_TRANSFORM else usual


def narrow_winograd(target: Target, conv: ConvShape, rate: float, element: Element) -> WinogradChoice | None:
    """The smallest transform only adds, subtracts and halves. So bf16 bears it, and integers stay exact."""
    if conv.window.kernel != (3, 3) or conv.window.strides != (1, 1) or conv.window.dilations != (1, 1):
        return None
    return winograd_cost(target, conv, rate, Transform(2, 3), Transform(2, 3), element)


def winograd_cost(
    target: Target, conv: ConvShape, rate: float, down: Transform, across: Transform, element: Element = FP32
) -> WinogradChoice:
    tiles = math.ceil(conv.height / down.outputs) * math.ceil(conv.width / across.outputs)
    points, phases = down.size * across.size, math.prod(conv.window.strides)
    depth = conv.inputs * phases * conv.groups // element.pack
    tiling = best_tiling(target, tiles, conv.outputs, points * depth)
    multiplying = points * (depth + 3 * conv.groups) * tiling.cycles(tiles)  # 3 steps' worth of stores.
    vectors = phases * math.ceil(conv.inputs * conv.groups / target.lanes)
    vectors += conv.groups * math.ceil(conv.outputs / target.lanes)
    transforming = tiles * (vectors * points * (down.size + across.size) * 0.21 + 40)
    streaming = 4 * points * depth * conv.outputs / rate
    return WinogradChoice(down, across, element, _overlapped(multiplying, streaming) + transforming)


def _overlapped(computing: float, streaming: float) -> float:
    return max(computing, streaming) + 0.2 * min(computing, streaming)
