"""Converted nets pass the checker, and give in ONNX Runtime and OpenCV what they give here."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from caffe_cases import CASES
from doc_examples import run_page
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe
from onnx_models import assert_same, model_of, run_in_onnxruntime, saved

import pvp.nn
from pvp.nn.formats.onnx.writer import to_onnx
from pvp.nn.loading import read_model
from pvp.nn.net import Net, Reference

WAIFU2X_LAYERS = Path(__file__).parents[4] / "examples/layers/waifu2x.py"
ANY_SIZE = "mtcnn_det1 ultraface_rfb320 wechat_qr_sr yoloface_500k waifu2x_upresnet10 wechat_qr_detect"
ONE_SIZE = "cifar10_full_v1 hyperlpr_char lenet_v1 mtcnn_det2 mtcnn_det3"


def net_of(*files, **options):
    """On the NumPy references, which need no compiling."""
    return Net(read_model(*files, **options), Reference())


def converted(net, *feeds):
    model = to_onnx(net, {name: np.shape(x) for name, x in feeds[0].items()})
    onnx.checker.check_model(model, full_check=True)
    for inputs in feeds:
        assert_same(run_in_onnxruntime(model, {name: inputs[name] for name in net.inputs}), net.run(inputs))
    return model


def input_axes(model):
    return [axis.dim_param or axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", ANY_SIZE.split() + ONE_SIZE.split())
@pytest.mark.usefixtures("opencv_5")
def test_real_caffe_models(data, name):
    folder = data / "models/caffe" / name
    net = net_of(*folder.glob("*.prototxt"), *folder.glob("*.caffemodel"), layers=[WAIFU2X_LAYERS])
    case, (input,) = np.load(folder / "case.npz"), net.inputs
    x = case[f"in:{input}"]
    other = np.concatenate([x, x[..., ::-1]])
    if name in ANY_SIZE:
        other = other[..., 32:, :] if name == "yoloface_500k" else other[..., 5:, 2:]
    model = converted(net, {input: x}, {input: other})
    assert input_axes(model) == [
        "batch",
        x.shape[1],
        *(("height", "width") if name in ANY_SIZE else x.shape[2:]),
    ]
    opencv = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    opencv.setInput(x)
    for result, expected in zip(opencv.forward(net.outputs), run_in_onnxruntime(model, {input: x}).values()):
        assert_close(result, expected)


@pytest.mark.parametrize("name", ["fastestdet", "ultraface_rfb320", "yoloface_500k"])
def test_real_ncnn_models(data, name):
    folder = data / "models/ncnn" / name
    net, case = net_of(*folder.glob("*.param"), *folder.glob("*.bin")), np.load(folder / "case.npz")
    converted(net, {name: case[f"in:{name}"] for name in net.inputs})


@pytest.mark.parametrize("name", CASES)
def test_each_caffe_layer_at_its_own_size_and_with_every_free_axis_changed(name, tmp_path):
    files, inputs = CASES[name].write(tmp_path)
    net = net_of(*files)
    if CASES[name].type in ("Proposal", "PSROIPooling") or " eta:" in CASES[name].parameters:
        with pytest.raises(pvp.nn.ModelError, match='layer "y0" cannot be written as ONNX'):
            to_onnx(net)
        return
    model = converted(net, {name: inputs[name] for name in net.inputs})
    for value in model.graph.input:
        growth = [
            (0, 64 if "width" in x.dim_param else 3 * bool(x.dim_param))
            for x in value.type.tensor_type.shape.dim
        ]
        inputs[value.name] = np.pad(inputs[value.name], growth, "wrap")
    assert_same(run_in_onnxruntime(model, {name: inputs[name] for name in net.inputs}), net.run(inputs))


def test_biases_and_batch_norms_take_their_usual_forms(tmp_path):
    scale = "scale_param { bias_term: true }"
    text = caffe_input("x", (1, 3, 8, 8)) + "".join(
        [
            caffe_layer("BatchNorm", "", "x", "a"),
            caffe_layer("Scale", scale, "a", "b"),
            caffe_layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }", "b", "c"),
            caffe_layer("Scale", scale, "c", "d"),
            caffe_layer("ReLU", "", "d", "e"),
            caffe_layer("InnerProduct", "inner_product_param { num_output: 5 }", "e", "y"),
        ]
    )
    blobs = {
        "a": [noise(3), np.abs(noise(3)), np.float32([2])],
        "b": [noise(3), noise(3, seed=1)],
        "c": [noise(4, 3, 3, 3), noise(4)],
        "d": [noise(4, seed=2), noise(4, seed=3)],
        "y": [noise(5, 144), noise(5)],
    }
    model = converted(
        net_of(*write_caffe(tmp_path, text, blobs)), {"x": noise(1, 3, 8, 8)}, {"x": noise(3, 3, 8, 8)}
    )
    assert operators(model) == ["BatchNormalization", "Conv", "Relu", "Reshape", "Gemm"]
    assert [node.output[0] for node in model.graph.node[:3]] == ["b", "d", "e"]


def test_a_requested_blob_is_not_folded_away_and_outputs_may_coincide(tmp_path):
    text = """net (float[1, 3, 5, 5] x) => (float[] c, float[] y, float[] again, float[] same, float[] k) {
        c = Conv(x, k) y = Mul(c, gain) again = Identity(y) same = Identity(x)
    }"""
    model = model_of(text, k=noise(2, 3, 1, 1), gain=noise(2, 1, 1))
    converted(net_of(saved(model, tmp_path)), {"x": noise(1, 3, 5, 5)})


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Conv <strides = [2, 3], auto_pad = "SAME_UPPER"> (x, k)',
        "s = Shape(x) p = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (x)"
        ' y = Resize <mode = "linear"> (p, "", "", s)',
        "s = Shape <start = 2> (x) half = Div(s, two) y = Slice(x, two, half, axes)",
        "s = Shape(x) ones = ConstantOfShape <value = float[1] {1}> (s) y = Concat <axis = 1> (ones, x)",
        "s = Shape <start = 3> (x) width = Cast <to = 1> (s) y = Div(x, width)",
    ],
)
def test_what_depends_on_the_size_is_computed_from_shapes(tmp_path, nodes):
    text = f"net (float[1, 3, 20, 20] x) => (float[] y) {{ {nodes} }}"
    net = net_of(saved(model_of(text, k=noise(2, 3, 3, 3), two=[2, 2], axes=[2, 3]), tmp_path))
    model = converted(
        net, *({"x": noise(*shape)} for shape in [(1, 3, 20, 20), (9, 3, 7, 601), (2, 3, 90, 13)])
    )
    assert input_axes(model) == ["batch", 3, "height", "width"]


def test_a_layer_in_numpy_is_refused_by_name(tmp_path):
    @pvp.nn.layer("Mine")
    class Mine(pvp.nn.Layer):
        def forward(self, x):
            return x

    net = net_of(*write_caffe(tmp_path, caffe_input("x", (1, 2)) + caffe_layer("Mine")), layers=[Mine])
    with pytest.raises(pvp.nn.ModelError, match=r'layer "y" cannot be written as ONNX.*give it a `lower`'):
        to_onnx(net)


def test_the_manuals_example(tmp_path):
    text = caffe_input("x", (1, 4)) + caffe_layer("InnerProduct", "inner_product_param { num_output: 2 }")
    x, weight, bias = noise(3, 4), noise(2, 4), noise(2)
    write_caffe(tmp_path, text, {"y": [weight, bias]})
    run_page("docs/onnx.md", tmp_path)
    assert_close(run_in_onnxruntime(onnx.load(tmp_path / "net.onnx"), {"x": x})["y"], x @ weight.T + bias)
