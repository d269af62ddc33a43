import time

import numpy as np
import pytest
from model_files import caffe_input, caffe_layer, write_caffe, write_ncnn

import pvp.nn

LAYERS = (
    caffe_layer("Convolution", "convolution_param { num_output: 6 kernel_size: 3 group: 2 }", tops="conv")
    + caffe_layer("ReLU", "", "conv", "conv", "relu")
    + caffe_layer(
        "Deconvolution", "convolution_param { num_output: 5 kernel_size: 2 stride: 2 }", "conv", "up"
    )
    + caffe_layer("InnerProduct", "inner_product_param { num_output: 7 }", "up")
)
FLOPS = [2 * (2 * 6 * 3 * 4) * (2 * 9), 0, 2 * (2 * 6 * 3 * 4) * (5 * 4), 2 * (2 * 7) * (5 * 6 * 8)]


@pytest.fixture
def net(tmp_path):
    return pvp.nn.load_untrained(write_caffe(tmp_path, caffe_input("x", (1, 4, 5, 6)) + LAYERS)[0], threads=1)


def test_summary_counts_weights_and_flops(net):
    layers = pvp.nn.summarize(net, (2, 4, 5, 6)).layers
    assert [layer.weights for layer in layers] == [6 * 2 * 9 + 6, 0, 6 * 5 * 4 + 5, 7 * 240 + 7]
    assert [layer.flops for layer in layers] == FLOPS
    assert layers[2].outputs["up"].shape == (2, 5, 6, 8)


def test_benchmark_has_a_step_for_each_layer_that_works(net):
    result = pvp.nn.benchmark(net, inputs=np.ones((2, 4, 5, 6)), runs=2)
    assert {layer for step in result.steps for layer in step.methods} >= {"conv", "up", "y"}
    assert result.steps[0].flops + result.steps[1].flops >= FLOPS[0]
    assert (result.runs, result.threads, result.inputs["x"].shape) == (2, 1, (2, 4, 5, 6))


def test_benchmark_follows_a_net_past_a_size_that_depends_on_the_data(tmp_path):
    @pvp.nn.layer("Bright")
    class Bright(pvp.nn.Layer):
        def output_shapes(self, shape):
            return [(None,)]

        def forward(self, x):
            return x[x > 0.5]

    text = caffe_input("x", (1, 50)) + caffe_layer("Bright") + caffe_layer("TanH", "", "y", "z")
    net = pvp.nn.load(*write_caffe(tmp_path, text), layers=Bright)
    assert [list(step.methods) for step in pvp.nn.benchmark(net, runs=1).steps] == [["y"], ["z"]]
    assert pvp.nn.summarize(net).outputs == {"z": None}
    assert pvp.nn.verify(net).passed


def test_benchmark_charges_a_layer_with_its_own_time_even_if_it_runs_a_net(net, tmp_path):
    @pvp.nn.layer("Slow")
    class Slow(pvp.nn.Layer):
        def forward(self, x):
            net.run(x)
            time.sleep(0.02)
            return x

    text = caffe_layer("TanH", tops="a") + caffe_layer("Slow", "", "a", "b") + caffe_layer("TanH", "", "b")
    outer = pvp.nn.load(*write_caffe(tmp_path, caffe_input("x", (1, 4, 5, 6)) + text), layers=Slow)
    seconds = {name: step.seconds for step in pvp.nn.benchmark(outer, runs=3).steps for name in step.methods}
    assert 0 < seconds["a"] < 0.02 <= seconds["b"] < 1 and 0 < seconds["y"] < 0.02


def test_a_free_input_gets_a_usual_size_that_fits(tmp_path):
    lines = ["Input x 0 1 x", "Reshape y 1 1 x y 0=256 1=256"]
    assert pvp.nn.summarize(pvp.nn.load(*write_ncnn(tmp_path, lines))).inputs["x"].shape == (1, 256, 256)
    with pytest.raises(pvp.nn.InputError, match='how large "x" is'):
        pvp.nn.summarize(pvp.nn.load(*write_ncnn(tmp_path, [lines[0], "Reshape y 1 1 x y 0=7"])))
