import numpy as np
import pytest
from compiled import TARGETS, assert_close, check, cramped, methods, normal, weights

from pvp.nn.kernels.transforms import MAX_SIZE, Transform
from pvp.nn.plan import costs

every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
TRANSFORMS = [Transform(m, r) for r in range(2, MAX_SIZE) for m in range(2, MAX_SIZE + 2 - r)]


def layer(inputs, outputs, kernel, **settings):
    weight = weights(outputs, inputs // settings.get("groups", 1), *kernel)
    return lambda graph, x: graph.relu(graph.conv(x, weight, normal(outputs), **settings))


def force_winograd(monkeypatch, down, across):
    def choose(target, conv, rate):
        return costs.winograd_cost(target, conv, rate, down, across)._replace(cycles=0)

    monkeypatch.setattr(costs, "best_winograd", choose)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda x: f"F({x.outputs},{x.taps})")
def test_every_winograd_transform_is_a_convolution(transform, monkeypatch):
    force_winograd(monkeypatch, transform, Transform(2, 3))
    conv = layer(19, 21, (transform.taps, 3), pads=1)
    assert methods(conv, normal(1, 19, 17, 5))[-2][0].startswith("winograd")
    check(conv, normal(1, 19, 17, 5))


@every_target
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 2), (5, 3)])
def test_winograd_on_an_input_smaller_than_its_tile(size, target, monkeypatch):
    force_winograd(monkeypatch, Transform(4, 3), Transform(4, 3))
    check(layer(8, 8, (3, 3), pads=1), normal(2, 8, *size), target=target)


@pytest.mark.parametrize(("channels", "kernel", "taps"), [(3, 7, 4), (1, 5, 3), (20, 3, 2)])
def test_strided_winograd_by_phases(channels, kernel, taps, monkeypatch):
    force_winograd(monkeypatch, Transform(3, taps), Transform(4, taps))
    check(layer(channels, 24, (kernel, kernel), strides=2, pads=kernel // 2), normal(2, channels, 23, 30))


@every_target
@pytest.mark.parametrize("outputs", [1, 15, 16, 17, 65, 200])
@pytest.mark.parametrize("pixels", [1, 7, 50])
def test_direct_remainders(outputs, pixels, target):
    check(layer(13, outputs, (1, 1)), normal(1, 13, 1, pixels), target=target)


@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(64, 128, 1), (150, 300, 1), (33, 70, 3)])
def test_skipping_zeros_changes_no_bit(inputs, outputs, kernel, monkeypatch):
    monkeypatch.setattr(costs, "skipping_ratio", lambda target, conv, density: density)
    conv, x = (
        layer(inputs, outputs, (kernel, kernel), strides=kernel, pads=kernel // 2),
        normal(2, inputs, 9, 11),
    )

    def after_relu(graph, x):
        return conv(graph, graph.relu(x))

    assert any("skipping" in step[0] for step in methods(after_relu, x))
    assert_close(check(after_relu, x), check(conv, np.maximum(x, 0)), tolerance=0)


@pytest.mark.parametrize(("step", "pad"), [(2, 2), (3, 0), (2, (4, 2))])
def test_a_wide_dilated_convolution_goes_by_phases(step, pad):
    conv, x = layer(64, 72, (3, 3), dilations=step, pads=[pad, pad]), normal(2, 64, 31, 38)
    assert any(step[0].startswith("winograd") for step in methods(conv, x))
    check(conv, x)


def test_skipping_zeros_keeps_a_nan():
    x = normal(1, 64, 4, 4)
    x[0, 5, 1, 2] = np.nan
    (y,) = check(lambda graph, x: layer(64, 128, (1, 1))(graph, graph.relu(x)), x).values()
    assert np.isnan(y[0, :, 1, 2]).all() and np.isnan(y).sum() == 128


@pytest.mark.parametrize("size", [7, 28, 60])
def test_raw_pixels_and_badly_scaled_channels_stay_within_the_bound(size):
    scales = np.logspace(-4, 4, 64, dtype=np.float32)
    first, second = (
        weights(64, 3, 7, 7) * scales[:, None, None, None],
        weights(64, 64, 3, 3) / scales[:, None, None],
    )

    def net(graph, x):
        return graph.conv(graph.relu(graph.conv(x, first, strides=2, pads=3)), second, pads=1)

    check(net, np.random.default_rng(0).uniform(0, 255, (1, 3, 2 * size, 2 * size)).astype(np.float32))


@every_target
def test_an_inverted_residual_block_runs_band_by_band(target):
    def block(graph, x):
        x = layer(3, 16, (1, 1))(graph, x)
        wide = layer(96, 96, (3, 3), groups=96, pads=1)(graph, layer(16, 96, (1, 1))(graph, x))
        return layer(16, 2, (1, 1))(graph, graph.conv(wide, weights(16, 96, 1, 1)) + x)

    x = normal(2, 3, 31, 18)
    assert max(map(len, methods(block, x, target=cramped(target)))) >= 3
    assert_close(check(block, x, target=cramped(target)), check(block, x, target=target), tolerance=0)


def test_bias_norm_residual_and_activation_are_one_step():
    def block(graph, x):
        x = x.transpose(0, 3, 1, 2)
        y = (graph.conv(x, weights(8, 8, 1, 1), normal(8)) - 3) * graph.per_channel(x, normal(8)) + 1
        return graph.relu(y + x).transpose(0, 2, 3, 1)

    assert methods(block, normal(1, 5, 5, 8)) == [["direct"]]
    check(block, normal(1, 5, 5, 8))


def test_a_value_that_the_caller_wants_is_not_fused_away():
    def net(graph, x):
        y = graph.conv(x, weights(8, 4, 1, 1))
        return y, graph.relu(y)

    assert check(net, normal(1, 4, 3, 3))["y0"].min() < 0
