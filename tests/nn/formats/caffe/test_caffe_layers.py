import numpy as np
import pytest
from caffe_cases import CASES, RECORDED
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe

import pvp.nn


@pytest.mark.parametrize("name", CASES)
def test_layer_matches_the_recorded_oracle(name, tmp_path):
    files, inputs = CASES[name].write(tmp_path)
    results, recorded = pvp.nn.load(*files).run(inputs), np.load(RECORDED)
    assert list(results) == CASES[name].outputs
    for top, result in results.items():
        expected = recorded[f"{name}:{top}"]
        if CASES[name].type == "DetectionOutput":  # OpenCV pads with zeros, and orders rows its own way.
            expected = expected[:, :, expected[0, 0, :, 2] > 0]
            expected = expected[:, :, np.lexsort((-expected[0, 0, :, 2], expected[0, 0, :, 1]))]
        assert_close(result, expected)


def run(folder, layers, x, blobs=None):
    return pvp.nn.load(*write_caffe(folder, caffe_input("x", x.shape) + layers, blobs)).run(x)["y"]


def test_unpooling_puts_each_maximum_back(tmp_path):
    x = noise(2, 3, 5, 6)
    layers = caffe_layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", tops="small mask")
    layers += caffe_layer("Upsample", "upsample_param { scale: 2 pad_out_h: true }", "small mask")
    blocks = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=-9).reshape(2, 3, 3, 2, 3, 2)
    largest = blocks.max((3, 5)).repeat(2, 2).repeat(2, 3)[:, :, :5]
    assert_close(run(tmp_path, layers, x), np.where(x == largest, x, 0))


@pytest.mark.parametrize(
    ("type", "parameters", "expected"),
    [
        ("Upsample", "upsample_param { scale: 3 }", lambda x: x.repeat(3, 2).repeat(3, 3)),
        ("Interp", "interp_param { shrink_factor: 2 pad_beg: -1 }", lambda x: x[..., 1::2, 1::2]),
        ("Permute", "permute_param { order: 3 }", lambda x: x.transpose(3, 0, 1, 2)),
        ("Clip", "clip_param { min: -0.5 max: 1 }", lambda x: x.clip(-0.5, 1)),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", lambda x: x * 0.75),
        (
            "Pooling",
            "pooling_param { kernel_size: 1 stride: 2 round_mode: FLOOR }",
            lambda x: x[..., ::2, ::2],
        ),
    ],
)
def test_layers_that_neither_oracle_has(tmp_path, type, parameters, expected):
    x = noise(2, 3, 4, 6)
    assert_close(run(tmp_path, caffe_layer(type, parameters), x), expected(x))


@pytest.mark.parametrize("type", ["ConvolutionDepthwise", "DepthwiseConvolution"])
def test_depthwise_needs_no_group(tmp_path, type):
    x, weight = noise(1, 3, 4, 4), noise(3, 1, 1, 1)
    layer = caffe_layer(type, "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }")
    assert_close(run(tmp_path, layer, x, {"y": [weight]}), x * weight[:, 0])


def test_batch_norm_may_hold_its_own_scale_and_bias(tmp_path):
    x, blobs = noise(2, 1, 3), np.array([[2.0], [8.0], [2.0], [3.0], [5.0]])
    layer = caffe_layer("BatchNorm", "batch_norm_param { eps: 0 scale_bias: true }")
    assert_close(run(tmp_path, layer, x, {"y": blobs}), (x - 1) / 2 * 3 + 5)


def test_prior_sizes_are_whole_pixels_and_repeated_ratios_count_once(tmp_path):
    layer = caffe_layer(
        "PriorBox", "prior_box_param { min_size: 4.9 aspect_ratio: [1, 4, 0.25] img_size: 10 }", "x x"
    )
    corners = run(tmp_path, layer, noise(1, 1, 1, 1))[0, 0].reshape(-1, 4)
    assert_close(corners, np.array([[3, 3, 7, 7], [1, 4, 9, 6], [4, 1, 6, 9]]) / 10)
