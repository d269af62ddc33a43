"""Models that ONNX Runtime's own tool quantised, with ONNX Runtime as the oracle."""

import numpy as np
import onnx
import pytest
from onnx_models import model_of, run_in_onnxruntime, saved
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from quantized import quantize_with_onnxruntime

import pvp.nn
from pvp.nn.formats.onnx import LAYERS
from pvp.nn.formats.onnx.writer import to_onnx

NET = """
net (float[N, 3, H, W] x) => (float[N, 10] scores, float[N, 6] product, float[N, 32, A, B] map) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu(a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Conv <pads = [1, 1, 1, 1], group = 16> (c, w2)
    e = LeakyRelu <alpha = 0.1> (d)
    f = Add(e, c)
    g = Sigmoid(f)
    h = Mul(f, g)
    i = Conv(h, w3, b1)
    j = Where(mask, i, h)
    k = Concat <axis = 1> (j, c)
    map = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (k)
    m = GlobalAveragePool(map)
    n = Flatten(m)
    o = Gemm <transB = 1> (n, w4, b4)
    scores = Softmax(o)
    product = MatMul(n, w5)
}
"""
SHAPES = {"w1": (16, 3, 3, 3), "b1": 16, "w2": (16, 1, 3, 3), "w3": (16, 16, 1, 1), "w4": (10, 32), "b4": 10}


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.fixture
def plain(tmp_path):
    weights = {name: noise(shape) * 0.25 for name, shape in (SHAPES | {"w5": (32, 6)}).items()}
    model = model_of(NET, mask=noise((16, 1, 1)) > 0, **weights)
    del model.opset_import[1:]
    return saved(model, tmp_path)


def static(plain, contrib=False, **options):
    path = plain.with_name("int8.onnx")
    samples = [{"x": noise((1, 3, 20, 24), seed)} for seed in range(4)]
    extras = {"ForceQuantizeNoInputCheck": True, "UseQDQContribOps": contrib}  # Or it stumbles at the Where.
    quantize_with_onnxruntime(plain, path, samples, extra_options=extras, **options)
    return path


def assert_within_steps(path, steps):
    model, net = onnx.load(path), pvp.nn.load(path, precision="int8")
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    scales = {node.output[0]: constants.get(node.input[-2]) for node in model.graph.node if node.input[1:]}
    for shape in [(1, 3, 20, 24), (2, 3, 13, 17)]:
        inputs = {"x": noise(shape, 9)}
        actual = net.run(inputs)
        for name, expected in run_in_onnxruntime(model, inputs).items():
            assert np.abs(actual[name] - expected).max() <= (steps + 0.01) * scales[name], name
    return net


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [
        (QuantType.QUInt8, QuantType.QInt8, True),
        (QuantType.QInt8, QuantType.QInt8, False),
        (QuantType.QUInt8, QuantType.QUInt8, True),
    ],
)
def test_static_models_give_onnxruntimes_results(plain, form, activations, weights, per_channel):
    # Without VNNI the oracle's own sums saturate, unless the weights leave a bit free.
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    path = static(plain, quant_format=form, reduce_range=form == QuantFormat.QOperator, **options)
    assert pvp.nn.verify(assert_within_steps(path, 2), (1, 3, 20, 24)).passed


def test_the_net_has_every_operator_of_microsofts_that_we_claim(plain):
    nodes = onnx.load(static(plain, quant_format=QuantFormat.QOperator)).graph.node
    nodes = [*nodes, *onnx.load(static(plain, contrib=True)).graph.node]
    assert {f"{node.domain}.{node.op_type}" for node in nodes} >= {name for _, name in LAYERS if "." in name}
    assert_within_steps(plain.with_name("int8.onnx"), 2)


def test_both_forms_are_planned_alike_and_share_weights_between_sizes(plain):
    def precisions(net):
        return sorted(layer.precision for layer in pvp.nn.summarize(net).layers if layer.precision)

    qdq = pvp.nn.load(static(plain))
    operators = pvp.nn.load(static(plain, quant_format=QuantFormat.QOperator))
    assert precisions(operators) == precisions(qdq)
    first, second = (operators.stage({"x": (1, 3, side, side)}).graph.nodes for side in (16, 20))
    weights = [(a.inputs[1], b.inputs[1]) for a, b in zip(first, second) if type(a.op).__name__ == "Conv"]
    assert [a.constant is b.constant for a, b in weights] == [True] * 3


def test_operators_are_written_as_qdq_with_the_same_results(plain):
    net, inputs = pvp.nn.load(static(plain, quant_format=QuantFormat.QOperator)), {"x": noise((1, 3, 20, 24))}
    actual = net.run(inputs)
    for name, expected in run_in_onnxruntime(to_onnx(net), inputs).items():
        assert np.abs(actual[name] - expected).max() <= 0.02 * np.abs(expected).max()


def test_dynamic_models_give_onnxruntimes_results(plain):
    path, inputs = plain.with_name("dynamic.onnx"), {"x": noise((2, 3, 20, 24))}
    quantization.quantize_dynamic(plain, path, weight_type=QuantType.QUInt8)
    model, actual = onnx.load(path), pvp.nn.load(path, precision="int8").run(inputs)
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in model.graph.node}
    for name, expected in run_in_onnxruntime(model, inputs).items():
        assert np.abs(actual[name] - expected).max() <= 0.01 * np.abs(expected).max()


def test_integer_sums_are_exact_beyond_what_float32_holds(tmp_path):
    random = np.random.default_rng(0)
    x, w = random.integers(200, 256, (2, 3001), np.uint8), random.integers(200, 256, (3001, 5), np.uint8)
    model = model_of("net (uint8[2, 3001] x) => (int32[2, 5] y) { y = MatMulInteger(x, w) }", w=w)
    np.testing.assert_array_equal(pvp.nn.load(saved(model, tmp_path)).run(x)["y"], x.astype(int) @ w)
