import struct

import numpy as np
import pytest
from model_files import assert_close, blob, blob_shape, caffe_input, caffe_layer, field, noise, write_caffe

import pvp.nn
from pvp.nn import ModelError
from pvp.nn.formats.caffe.text import parse

X, WEIGHT = noise(1, 3, 2, 2), np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1)
PRODUCT = np.einsum("oc,nchw->nohw", WEIGHT[:, :, 0, 0], X)
INPUT = caffe_input("x", X.shape)
FIELDS = "convolution_param { num_output: 2 kernel_size: 1 bias_term: false }"
CONV = caffe_layer("Convolution", FIELDS)


def test_text_format():
    text = """a: 1 a: [2, 3]; b { c: -1.5e1f, d: MAX } # b { "
        b: < e: 'x#"' "\\303\\251\\n" > f: true g: [] h: .5"""
    assert parse(text) == {
        "a": [1, 2, 3],
        "b": [{"c": -15.0, "d": "MAX"}, {"e": 'x#"é\n'}],
        "f": True,
        "h": 0.5,
    }


@pytest.mark.parametrize(
    "text",
    [
        'input: "x" input_dim: 1 input_dim: 3 input_dim: 2 input_dim: 2 ' + CONV,
        'layer { type: "Input" name: "in" top: "x" input_param { shape { dim: [1, 3, 2, 2] } } }' + CONV,
        'input: "x"' + CONV,
        INPUT + f'layers {{ name: "y" type: CONVOLUTION bottom: "x" top: "y" blobs_lr: 1 {FIELDS} }}',
        INPUT + 'layers { layer { name: "y" type: "conv" num_output: 2 kernelsize: 1 biasterm: false }'
        ' bottom: "x" top: "y" }',
        INPUT + caffe_layer("Convolution", FIELDS + " relu_param { negative_slope: 2 }"),
        INPUT + CONV + caffe_layer("ReLU", "include { phase: TRAIN }", "y"),
        INPUT + CONV + caffe_layer("ReLU", "exclude { not_stage: 'a' max_level: 0 }", "y"),
        INPUT + caffe_layer("Convolution", FIELDS + "include { stage: 'a' } include { phase: TEST }"),
    ],
)
def test_every_way_to_write_a_net(tmp_path, text):
    results = pvp.nn.load(*write_caffe(tmp_path, text, {"unused": [X], "y": [WEIGHT]})).run({"x": X})
    assert list(results) == ["y"]
    assert_close(results["y"], PRODUCT)


def test_a_padding_layer_of_the_first_dialect_joins_its_reader(tmp_path):
    text = """layers { layer { name: "p" type: "padding" pad: 1 } bottom: "x" top: "p" }
        layers { layer { name: "y" type: "pool" pool: AVE kernelsize: 4 } bottom: "p" top: "y" }"""
    assert_close(
        pvp.nn.load(*write_caffe(tmp_path, INPUT + text)).run(X)["y"], X.sum((2, 3), keepdims=True) / 16
    )


SHAPE = blob_shape(WEIGHT.shape)
BLOBS = [
    b"".join(field(i, size) for i, size in enumerate(WEIGHT.shape, 1)) + field(5, WEIGHT.tobytes()),
    SHAPE + field(8, WEIGHT.astype("<f8").tobytes()),
    SHAPE + field(10, 2) + field(12, WEIGHT.astype("<f2").tobytes()),
    field(7, field(1, 2) + field(1, 3)) + b"".join(b"\x2d" + struct.pack("<f", x) for x in WEIGHT.flat),
]


@pytest.mark.parametrize(
    "contents",
    [
        *(field(100, field(1, b"y") + field(7, each) + field(137, b"\xff")) for each in BLOBS),
        field(2, field(4, b"y") + field(5, 4) + field(6, blob(WEIGHT))),
        field(2, field(1, field(1, b"y") + field(50, blob(WEIGHT)))),
    ],
    ids=["legacy shape", "float64", "float16", "unpacked", "V1", "V0"],
)
def test_every_way_to_store_weights(tmp_path, contents):
    text, _ = write_caffe(tmp_path, INPUT + CONV)
    (tmp_path / "weights").write_bytes(contents)
    assert_close(pvp.nn.load(text, tmp_path / "weights").run(X)["y"], PRODUCT)


def test_blobs_may_be_in_the_prototxt(tmp_path):
    text = INPUT + caffe_layer("Scale", "blobs { shape { dim: 3 } data: [1, 2, 3] }")
    assert_close(pvp.nn.load(*write_caffe(tmp_path, text)).run(X)["y"], X * np.arange(1, 4)[:, None, None])


@pytest.mark.parametrize("blobs", [{"z": [WEIGHT]}, {"y": [WEIGHT * 9], "z": [WEIGHT]}])
def test_shared_weights_are_the_last_loaded(tmp_path, blobs):
    twins = "".join(caffe_layer("Convolution", FIELDS + 'param { name: "w" }', tops=top) for top in "yz")
    assert_close(pvp.nn.load(*write_caffe(tmp_path, INPUT + twins, blobs)).run(X)["y"], PRODUCT)


def test_blobs_that_were_asked_for_survive_fusion_and_writing_in_place(tmp_path):
    text = INPUT + CONV + caffe_layer("ReLU", bottoms="y", name="relu") + caffe_layer("TanH", "", "y", "z")
    results = pvp.nn.load(*write_caffe(tmp_path, text, {"y": [WEIGHT]}), outputs=["y@y", "y", "z"]).run(-X)
    assert_close(results["y@y"], -PRODUCT)
    assert_close(results["y"], np.maximum(-PRODUCT, 0))
    assert_close(results["z"], np.tanh(results["y"]))


def test_an_input_may_be_written_in_place(tmp_path):
    text, x = INPUT + caffe_layer("AbsVal", tops="x"), X.copy()
    assert_close(pvp.nn.load(*write_caffe(tmp_path, text)).run(x)["x"], np.abs(X))
    assert_close(
        pvp.nn.load(*write_caffe(tmp_path, text + CONV, {"y": [WEIGHT]})).run(-np.abs(x))["y"],
        np.einsum("oc,nchw->nohw", WEIGHT[:, :, 0, 0], np.abs(X)),
    )
    assert np.array_equal(x, X)


def test_a_training_net_runs_on_images_alone(tmp_path):
    text = (
        caffe_layer("Data", "transform_param { crop_size: 2 } data_param { batch_size: 9 }", "", "x label")
        + CONV
    )
    text += caffe_layer("Accuracy", "", "y label", "accuracy") + caffe_layer(
        "SoftmaxWithLoss", "", "y label", "loss"
    )
    net = pvp.nn.load(*write_caffe(tmp_path, text, {"y": [WEIGHT]}))
    assert (net.inputs["x"].example_shape(), net.outputs) == (X.shape, ("loss",))
    assert_close(net.run(X)["loss"], np.exp(PRODUCT) / np.exp(PRODUCT).sum(1))


def test_layers_past_the_outputs_need_not_be_supported(tmp_path):
    files = write_caffe(tmp_path, INPUT + CONV + caffe_layer("Python", "", "y", "z"), {"y": [WEIGHT]})
    assert_close(pvp.nn.load(*files, outputs=["y"]).run(X)["y"], PRODUCT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INPUT + CONV + "layers { type: RELU }", 'mixes "layer" with the older "layers"'),
        (INPUT + CONV.replace("kernel_size", "hole: 2 kernel_size"), 'parameter "hole" is not supported'),
        (INPUT + CONV.replace("kernel_size", "kernel_sise"), 'Did you mean "kernel_size"'),
        (
            INPUT + caffe_layer("ReLU", "quantization_param { bits: 8 }"),
            '"quantization_param" is not supported',
        ),
        (INPUT + caffe_layer("Pooling", "pooling_param { pool: STOCHASTIC }"), "STOCHASTIC"),
        (INPUT + caffe_layer("ReLU", bottoms="x x"), "has 2 inputs in the model, but takes 1"),
        (INPUT + caffe_layer("ReLU", bottoms="xx"), 'reads "xx".*Did you mean "x"'),
        (INPUT + CONV + CONV, 'writes "y", which already exists'),
        (INPUT + CONV + caffe_layer("PReLU", "", "y", "z"), 'has no weights for layers "z"'),
        (INPUT + CONV.replace("output: 2", "output: 3"), r"weights are \[2, 3, 1, 1\], where \[3, 3, 1, 1\]"),
        (caffe_input("x", (1, 2, 2, 3)) + CONV, "weights are for 3 channels, not 2"),
        (INPUT + CONV.replace("false", "true"), "takes 2 blobs, but the weights have 1"),
        (INPUT + CONV.replace("kernel_size", "pad: 2000000000 kernel_size"), "over the limit"),
        (caffe_input("x", (1, 3, 10**9, 10**9)) + CONV, "over the limit"),
        (caffe_input("x", (1, -3, 2, 2)) + CONV, "is not a shape"),
        (INPUT + CONV + "}", "line 3: expected a field's name"),
        ("layer {" * 5000, "nested"),
        ('net: "train.prototxt" base_lr: 0.1', "solver"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(ModelError, match=message):
        pvp.nn.load(*write_caffe(tmp_path, text, {"y": [WEIGHT]}))


def test_a_kernel_on_its_side_is_another_models(tmp_path):
    text = INPUT + CONV.replace("kernel_size: 1", "kernel_h: 2 kernel_w: 1")
    with pytest.raises(ModelError, match="would fit"):
        pvp.nn.load(*write_caffe(tmp_path, text, {"y": [noise(2, 3, 1, 2)]}))
