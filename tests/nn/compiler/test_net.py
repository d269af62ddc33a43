import gc
import multiprocessing
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from compiled import BEST, assert_close, normal, weights

from pvp.nn.backends import Compiler
from pvp.nn.errors import InputError
from pvp.nn.kernels.base import load_kernel
from pvp.nn.layer import Layer
from pvp.nn.model import InputSpec, LayerCall, Model
from pvp.nn.net import Net, Reference
from pvp.nn.runtime.peak import peak_flops
from pvp.nn.runtime.profile import profile

FIRST, SECOND = weights(32, 3, 1, 1), weights(64, 32, 1, 1)


class Body(Layer):
    def lower(self, graph, x):
        return graph.pool("max", graph.conv(graph.relu(graph.conv(x, FIRST)), SECOND), 2, strides=2)


MODEL = Model(
    "onnx",
    {"x": InputSpec((1, 3, 8, 8))},
    [LayerCall(Body.create("body", "Body", {}, [], 1), ("x",), ("y",))],
    ("y",),
)


@pytest.fixture
def net():
    return Net(MODEL, Compiler(BEST), threads=2)


def expected(x):
    return Net(MODEL, Reference()).run(x)


def test_a_new_size_is_a_new_plan_and_no_new_kernel(net):
    net.run(normal(1, 3, 120, 120)), net.run(normal(1, 3, 121, 121))
    compiled = load_kernel.cache_info().currsize
    for x in (normal(1, 3, 130, 200), normal(3, 3, 171, 111)):
        assert_close(net.run(x), expected(x))
    assert load_kernel.cache_info().currsize == compiled


def test_threads_that_meet_a_new_size_together_prepare_it_once():
    graphs = []

    class Slow(Reference):
        def prepare(self, graph, threads):
            graphs.append(graph)
            time.sleep(0.05)
            return super().prepare(graph, threads)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Net(MODEL, Slow()).run, [normal(1, 3, 8, 8)] * 4))
    assert len(graphs) == 1


def test_a_layer_may_wait_for_a_thread_that_runs_another_net(net):
    class Outer(Layer):
        def lower(self, graph, x):
            inner = threading.Thread(target=net.run, args=(normal(1, 3, 8, 8),), daemon=True)
            inner.start()
            inner.join(30)
            assert not inner.is_alive()
            return -x

    model = replace(MODEL, layers=[LayerCall(Outer.create("outer", "Outer", {}, [], 1), ("x",), ("y",))])
    assert_close(Net(model, Compiler(BEST)).run(x := normal(1, 3, 8, 8)), {"y": -x})


def test_later_calls_leave_results_alone(net):
    x = normal(1, 3, 8, 8)
    first = net.run(x)
    net.run(-x)
    assert_close(first, expected(x))


def test_many_threads_call_one_net_at_several_sizes(net):
    inputs = [normal(1, 3, 40 + i % 3, 64, seed=i) for i in range(60)]
    with ThreadPoolExecutor(6) as pool:
        for x, found in zip(inputs, pool.map(net.run, inputs)):
            assert_close(found, expected(x))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_beside_its_parent(net):
    def keep_running(x):
        wanted = expected(x)
        for _ in range(100):
            assert_close(net.run(x), wanted)

    x = normal(1, 3, 64, 64)
    net.run(x)
    child = multiprocessing.get_context("fork").Process(target=keep_running, args=(-x,))
    child.start()
    keep_running(x)
    child.join(60)
    assert child.exitcode == 0


def test_sleeping_helpers_wake_for_the_next_run(net):
    x = normal(1, 3, 64, 64)
    first = net.run(x, threads=4)
    time.sleep(0.05)
    assert_close(net.run(x, threads=4), first, tolerance=0)


@pytest.mark.parametrize(
    "convert", [np.float64, np.asfortranarray, lambda x: x.tolist(), lambda x: np.broadcast_to(x, x.shape)]
)
def test_any_array_of_numbers_will_do(net, convert):
    x = normal(1, 3, 6, 4)
    assert_close(net.run(convert(x)), expected(x))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"xx": normal(1, 3, 4, 4)}, 'no input "xx". Did you mean "x"'),
        ({}, '"x" is missing'),
        (normal(3, 4, 4), "must have 4 axes"),
        (normal(1, 4, 4, 3), '(?s)layer "body".*for 3 channels, not 4'),
        (normal(1, 3, 1, 1), "less than the window"),
        ("cat.jpg", "must hold float32"),
    ],
)
def test_a_wrong_input_is_named(net, given, message):
    with pytest.raises(InputError, match=message):
        net.run(given)


@pytest.mark.parametrize("color", ["rgb", "bgr"])
def test_images_are_normalised_in_the_models_channel_order(net, color):
    images = np.random.default_rng(0).integers(0, 256, (2, 30, 41, 3), np.uint8)
    mean, std = np.float32([120, 110, 100]), np.float32([50, 60, 70])
    x = ((images[..., ::-1] if color == "rgb" else images) - mean) / std
    assert_close(
        net.for_images(color=color, mean=mean, std=std).run(images), expected(x.transpose(0, 3, 1, 2))
    )


def test_packed_weights_are_shared_between_sizes_and_go_with_the_net():
    net = Net(MODEL, Compiler(BEST))
    plans = [net.backend.plan(net.stage({"x": (1, 3, size, size)}).graph, 1) for size in (40, 50)]
    first, second = (
        [x.contents for step in plan.steps for x in step.buffers() if x.space == "packed"] for plan in plans
    )
    assert {id(x) for x in first} == {id(x) for x in second}
    packed = weakref.ref(first[0])
    del net, plans, first, second
    gc.collect()
    assert packed() is None


def test_a_profile_accounts_for_every_multiply(net):
    executable = net.backend.prepare(net.stage({"x": (1, 3, 8, 8)}).graph, 1)
    steps = profile(executable, {"x": normal(1, 3, 8, 8)}, runs=3)
    assert sum(step.flops for step in steps) == 2 * 64 * (FIRST.size + SECOND.size)
    assert np.isfinite(peak_flops(BEST))
