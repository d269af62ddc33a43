import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from compiled import (
    BEST,
    TARGETS,
    assert_close,
    check,
    cramped,
    graph_of,
    methods,
    normal,
    run_guarded,
    weights,
)
from numpy.lib.stride_tricks import sliding_window_view
from random_graphs import quantized_net, random_input, random_net

from pvp.nn import ops
from pvp.nn.backends import Compiler
from pvp.nn.kernels.elements import BF16, BYTE, integer_products


def precisions(function, x, target, precision="fp32"):
    plan = Compiler(target, precision).plan(graph_of(function, x)[0], 1)
    return [label.precision for step in plan.steps for label in step.labels if label.flops]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("seed", range(20))
def test_a_quantised_net_is_exact_with_or_without_dot_products(seed, target):
    seed = 100 * seed + target.lanes
    check(
        quantized_net(seed), random_input(seed), target=cramped(target) if seed % 3 else target, tolerance=0
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("largest", [127, 128, 31, 255])
def test_weights_are_multiplied_as_bytes_if_they_fit(dtype, largest):
    steps = np.random.default_rng(0).integers(-largest, min(largest, 127), (24, 20, 3, 3), endpoint=True)
    weight = (steps * np.geomspace(1e-3, 1e-2, 24)[:, None, None, None]).astype(np.float32)

    def net(graph, x):
        quantized = graph.apply(ops.Quantize(0.03, 77, np.dtype(dtype)), x)
        return graph.conv(graph.apply(ops.Dequantize(0.03, 77), quantized), weight, pads=1)

    x = normal(1, 20, 9, 9)
    assert precisions(net, x, BEST) == ["int8" if largest < 255 and integer_products(BEST) else "fp32"]
    check(net, x)


@pytest.mark.parametrize("target", [x for x in TARGETS.values() if x.is_x86], ids=lambda x: x.name)
@pytest.mark.parametrize(
    ("inputs", "zero", "method"),
    [(64, 0, "winograd"), (1826, 0, "winograd"), (1900, 0, "direct"), (64, 9, "direct")],
)
def test_without_vnni_the_largest_sums_are_exact(target, inputs, zero, method):
    target, random = replace(target, dots=()), np.random.default_rng(0)
    steps = random.choice([-128, 127], (24, inputs, 3, 3))
    steps[0], steps[1], steps[:, 0, 0, 0] = -128, 127, 1
    x = random.choice(np.uint8([0, 255]), (2, 9, 11, inputs))
    x[0] = 255

    def net(graph, x):
        pixels = graph.apply(ops.Dequantize(1.0, zero), x.transpose(0, 3, 1, 2))
        return graph.conv(pixels, steps.astype(np.float32), pads=1)

    assert any(one.startswith(method) for step in methods(net, x, target=target) for one in step)
    padded = np.pad(x.astype(np.int64) - zero, ((0, 0), (1, 1), (1, 1), (0, 0)))
    exact = np.einsum("nyxcij,ocij->noyx", sliding_window_view(padded, (3, 3), (1, 2)), steps)
    tolerance = 2e-7 if zero else 0  # A zero point is taken off in float32.
    assert_close(check(net, x, target=target), {"y0": exact.astype(np.float32)}, tolerance)


def test_quantising_saturates_and_rounds_ties_to_even():
    x = np.float32([-1e30, -np.inf, -1.5, -0.5, 0.5, 1.5, 2.5, 251.5, 300, np.inf])
    for zero in (2, 3):
        check(lambda graph, x: graph.apply(ops.Quantize(1.0, zero, BYTE.dtype), x), x, tolerance=0)  # noqa: B023


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
@pytest.mark.parametrize("seed", range(40))
def test_bf16_is_near_float32_with_the_same_bits_at_any_threads(seed):
    graph, feeds = graph_of(random_net(seed), random_input(seed))
    target = cramped(BEST) if random.Random(seed).random() < 0.5 else BEST
    first, second = (run_guarded(graph, feeds, target, n, at_end=n == 1, precision="bf16") for n in (1, 3))
    assert_close(first, graph.evaluate(feeds), tolerance=2e-2)
    assert_close(second, first, tolerance=0)


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
def test_bf16_is_used_only_on_request_and_not_after_the_last_convolution():
    def net(graph, x):
        return graph.conv(x, np.eye(32, dtype=np.float32)[:, :, None, None]) + np.float32(1000)

    x = np.full((1, 32, 4, 4), 0.25, np.float32)
    assert precisions(net, x, BEST) == ["fp32"]
    assert precisions(net, x, BEST, "bf16") == ["bf16" if BF16.has_dot(BEST) else "fp32"]
    assert np.all(run_guarded(*graph_of(net, x), BEST, 1, True, "bf16")["y0"] == 1000.25)


def test_without_the_instructions_bf16_runs_float32_and_says_so():
    with pytest.warns(UserWarning, match="runs in float32"):
        found = precisions(
            lambda graph, x: graph.conv(x, weights(8, 8, 1, 1)),
            normal(1, 8, 4, 4),
            replace(BEST, dots=()),
            "bf16",
        )
    assert found == ["fp32"]


def test_the_zero_point_is_exactly_zero():
    steps = np.arange(256, dtype=np.uint8)
    check(lambda graph, x: graph.apply(ops.Dequantize(0.3137, 131), x), steps, tolerance=0)


def test_weights_round_to_bf16_as_ml_dtypes_rounds_them():
    numbers = np.concatenate([normal(1000), np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan])])
    assert BF16.encode(numbers).tobytes() == numbers.astype(ml_dtypes.bfloat16).tobytes()
