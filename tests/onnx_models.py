"""Small ONNX models for tests, written in ONNX's text syntax, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from model_files import assert_close

import pvp.nn


def model_of(text, opset=17, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.example": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def saved(model, folder):
    path = folder / "net.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def run_in_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    return {output.name: result for output, result in zip(model.graph.output, results)}


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert actual[name].dtype == wanted.dtype
        assert_close(actual[name].astype(float), wanted.astype(float))


def check_against_onnxruntime(model, folder, *feeds):
    """One net takes each of the feeds in turn. An array stands for the input "x"."""
    net = pvp.nn.load(saved(model, folder))
    for feed in feeds:
        inputs = feed if isinstance(feed, dict) else {"x": feed}
        assert_same(net.run(inputs), run_in_onnxruntime(model, inputs))
    return net
