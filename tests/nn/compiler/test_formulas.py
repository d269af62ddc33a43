import numpy as np
import pytest
from compiled import TARGETS, check, graph_of, methods, normal, run_each_way

every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
MAGNITUDES = np.concatenate(
    [np.logspace(-30, 1.9, 3000), np.arange(0, 9, 0.25), [1e10, 3e38, np.inf, np.nan]]
)
NUMBERS = np.concatenate([MAGNITUDES, -MAGNITUDES]).astype(np.float32)


@every_target
@pytest.mark.parametrize(
    "function", ["exp", "log", "erf", "tanh", "sigmoid", "softplus", "sqrt", "round", "floor", "ceil", "abs"]
)
def test_each_result_is_near_the_double_precision_one(function, target):
    def apply(graph, x):
        return graph.elementwise(function, x)

    graph, feeds = graph_of(apply, NUMBERS)
    assert methods(apply, NUMBERS) == [[function]]
    expected = graph.evaluate({"x0": NUMBERS.astype(np.float64)})["y0"]
    np.testing.assert_allclose(run_each_way(graph, feeds, target)[0]["y0"], expected, rtol=2e-5, atol=1e-37)


@pytest.mark.parametrize("exponent", [-1.5, -1, -0.75, 0, 0.3, 0.5, 1, 2, 3, 11])
def test_constant_powers(exponent):
    check(lambda graph, x: x**exponent, np.array([-2, -0.5, 0, 0.1, 1, 2], np.float32))


@every_target
def test_comparisons_and_masks(target):
    def net(graph, x, mask):
        return graph.where(graph.elementwise("and", x > 0.5, mask), x, -x), x < 0, mask.astype(np.float32) + x

    check(net, normal(3, 37), normal(37) > 0, target=target)


@every_target
@pytest.mark.parametrize("step", [-1, 1, 2, 3, 4, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_strided_reads(step, dtype, target):
    x = np.arange(2 * 101).reshape(2, 101).astype(dtype)
    check(lambda graph, x: x[:, ::step].astype(np.float32) * 2, x, target=target, tolerance=0)


@every_target
@pytest.mark.parametrize("shape", [(2, 50), (3, 16), (50, 3), (17, 33), (32, 16), (5, 5)])
def test_transposing_copies(shape, target):
    check(lambda graph, x: x.transpose(0, 2, 1), normal(2, *shape), target=target, tolerance=0)


def test_more_axes_than_the_kernel_has_loops():
    check(lambda graph, x: x.transpose(5, 3, 1, 4, 0, 2) + 1, normal(2, 3, 2, 3, 2, 5), tolerance=0)


@every_target
@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), (1, 2), None])
@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min", "prod"])
def test_reductions(kind, axes, target):
    check(lambda graph, x: graph.reduce(kind, x, axes), 1 + normal(3, 21, 37) / 50, target=target)


def test_a_mean_of_millions_does_not_drift():
    check(lambda graph, x: x.mean(), np.full(4_000_000, 0.1, np.float32), threads=(), tolerance=2e-5)


def test_other_element_types_and_empty_tensors_run_as_numpy():
    def net(graph, numbers, nothing):
        return graph.concat([numbers.T * 2, numbers.T], 0), graph.relu(nothing)

    check(net, np.arange(6).reshape(2, 3), normal(0, 4), tolerance=0)
