import re
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import pytest
from doc_examples import install_package, run_page
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe, write_ncnn

import pvp.nn
from pvp.nn import Layer, LayerError, ModelError
from pvp.nn.formats.catalog import page

DOCS = Path(__file__).parents[2] / "docs"
X = noise(2, 3, 4, 5)
INPUT = caffe_input("x", X.shape)
NEGATE = """
from __future__ import annotations
import pvp.nn

@pvp.nn.layer("Mine", "ReLU")
class Negate(pvp.nn.Layer):
    def forward(self, x):
        return -x
"""


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


def mine(**members):
    return pvp.nn.layer("Mine")(type("Mine", (Layer,), members))


def load(folder, layers, *sources, blobs=None):
    return pvp.nn.load(*write_caffe(folder, INPUT + layers, blobs), layers=sources)


@pytest.mark.parametrize("method", ["lower", "forward"])
def test_the_manuals_layers_run(tmp_path, method):
    source = tmp_path / "filter.py"
    source.write_text(examples("layers.md") + "\ndel Filter.lower" * (method == "forward"))
    text = caffe_layer("AbsVal", tops="a") + caffe_layer("Filter", "filter_param { num_output: 2 }", "a", "b")
    net = load(tmp_path, text + caffe_layer("TanH", "", "b"), source, blobs={"b": [np.array([1, 0, 1])]})
    for x in (X, noise(1, 3, 7, 2)):
        assert_close(net.run(x)["y"], np.tanh(abs(x[:, ::2])))
    files = write_ncnn(tmp_path, ["Input x 0 1 x", "Gain y 1 1 x y 0=3 5=0.5"], noise(3).tobytes())
    assert_close(pvp.nn.load(*files, layers=str(source)).run(X[0])["y"], X[0] * noise(3, 1, 1) + 0.5)


def test_the_manuals_models_run(tmp_path):
    conv = caffe_layer("Convolution", "convolution_param { num_output: 2 kernel_size: 11 stride: 2 }", "data")
    text = caffe_input("data", (1, 3, 12, 12)) + conv + caffe_layer("Softmax", "", "y", "prob1")
    for file in write_caffe(tmp_path, text, {"y": [noise(2, 3, 11, 11), noise(2)]}):
        file.rename(file.with_stem("det1"))
    names = run_page("docs/models.md", tmp_path)
    assert names["faces"].shape == (1, 2, 44, 44)


def test_the_manual_has_every_method_of_the_graph():
    public = {
        name for name in vars(pvp.nn.Builder) if not name.startswith(("_", "apply", "rearranged", "skips"))
    }
    assert {name for name in public if f"`{name}(" not in (DOCS / "layers.md").read_text()} == set()


def test_the_list_of_layers_is_current():
    command = "python -m pvp.nn.formats.catalog > docs/supported-layers.md"
    assert (DOCS / "supported-layers.md").read_text() == page(), f"run: {command}"


def test_parameters_are_typed(tmp_path):
    @pvp.nn.layer("Mine")
    class Mine(Layer):
        sizes: list[float]
        mode: Literal["SUM", "MAX"]
        inner: dict
        count: int = 7

        def lower(self, graph, x):
            assert (self.sizes, self.mode, self.inner, self.count) == ([2.0], "MAX", {"a": True}, 7)
            return x * self.sizes[0]

    block = "any_param { sizes: 2 mode: MAX inner { a: true } weight_filler { value: 1 } }"
    assert_close(load(tmp_path, caffe_layer("Mine", block), Mine).run(X)["y"], X * 2)
    with pytest.raises(ModelError, match=r'"sizes" is missing.*"count" is 1\.5'):
        load(tmp_path, caffe_layer("Mine", "mine_param { count: 1.5 }"), Mine)


def test_several_inputs_and_outputs_with_integers_between_layers(tmp_path):
    @pvp.nn.layer("Best")
    class Best(Layer):
        def output_shapes(self, shape):
            return [(shape[0], 1, *shape[2:])] * 2

        def forward(self, x):
            return x.max(1, keepdims=True).astype(np.float64), x.argmax(1, keepdims=True)

    gather = mine(
        output_shapes=lambda self, x, indices: [indices],
        forward=lambda self, x, indices: np.take_along_axis(x, indices, 1),
    )
    text = caffe_layer("Best", tops="best where") + caffe_layer("Mine", bottoms="x where")
    files = write_caffe(tmp_path, INPUT + text)
    results = pvp.nn.load(*files, layers=[Best, gather], outputs=["best", "where", "y"]).run(X)
    assert [x.dtype for x in results.values()] == [np.float32, np.int64, np.float32]
    assert np.array_equal(results["where"][:, 0], X.argmax(1))
    assert np.array_equal(results["y"], results["best"])


def test_a_size_may_depend_on_the_data(tmp_path):
    positive = mine(output_shapes=lambda self, shape: [(None,)], forward=lambda self, x: x[x > 0])
    net = load(tmp_path, caffe_layer("Mine", tops="a") + caffe_layer("TanH", "", "a"), positive)
    for x in (X, -X, -abs(X)):
        assert_close(net.run(x)["y"], np.tanh(x[x > 0]))


def test_declared_element_types_need_no_trial_call(tmp_path):
    calls = []
    signs = mine(output_dtypes=lambda self, dtype: [bool], forward=lambda self, x: calls.append(1) or x > 0)
    assert np.array_equal(load(tmp_path, caffe_layer("Mine"), signs).run(X)["y"], X > 0)
    assert calls == [1]


def test_a_layer_of_an_onnx_domain(tmp_path):
    @pvp.nn.layer("com.example.Gain", format="onnx")
    class Gain(Layer):
        offsets: list[int]

        def init(self, weights):
            (self.gain,) = weights

        def forward(self, x):
            return x * self.gain + self.offsets

    text = """<ir_version: 8, opset_import: ["": 17, "com.example": 1]>
        g (float[N, 2] x) => (float[N, 2] y) <float[1] w = {3}>
        { y = com.example.Gain <offsets = [1, 2]> (x, w) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    x = noise(4, 2)
    assert_close(pvp.nn.load(tmp_path / "net.onnx", layers=[Gain]).run(x)["y"], x * 3 + [1, 2])


@pytest.fixture
def negate(tmp_path, monkeypatch):
    """An importable module."""
    (tmp_path / "negate.py").write_text(NEGATE)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "negate.py"
    sys.modules.pop("negate", None)


def test_a_built_in_is_replaced_for_one_net(tmp_path, negate):
    module = __import__("negate")
    for source in (negate, "negate", module, module.Negate):
        assert_close(load(tmp_path, caffe_layer("ReLU"), source).run(X)["y"], -X)
    assert_close(load(tmp_path, caffe_layer("ReLU")).run(X)["y"], np.maximum(X, 0))
    with pytest.raises(ModelError, match=r'both .* define the caffe layer "Mine"'):
        load(tmp_path, caffe_layer("ReLU"), negate, mine())


def test_an_installed_package_adds_layers_and_replaces_none(tmp_path, monkeypatch):
    install_package("docs/layers.md", tmp_path, NEGATE)
    monkeypatch.syspath_prepend(tmp_path)
    net = load(tmp_path, caffe_layer("Mine", tops="a") + caffe_layer("ReLU", "", "a"))
    assert_close(net.run(X)["y"], np.maximum(-X, 0))


@pytest.mark.parametrize("format", ["caffe", "ncnn"])
def test_the_skeleton_runs_once_it_is_filled_in(tmp_path, format):
    if format == "caffe":
        text = caffe_layer("My-Op", "op_param { a: 1 b: [1, 2] c: 1 lambda: 2 }", tops="a")
        files = write_caffe(
            tmp_path, INPUT + text + caffe_layer("My-Op", "op_param { a: 0.5 c: [1, 2] }", "a")
        )
    else:
        files = write_ncnn(tmp_path, ["Input x 0 1 x", "Op a 1 1 x a 3=1 -23307=1,0.5", "Op y 1 1 a y 3=2"])
    with pytest.raises(ModelError) as error:
        pvp.nn.load(*files)
    skeleton = str(error.value).partition("my_layers.py:\n")[2]
    (tmp_path / "my_layers.py").write_text(skeleton.replace("...", "return x * 2"))
    assert_close(pvp.nn.load(*files, layers=[tmp_path / "my_layers.py"]).run(X)["y"], X * 4)


def fail(*arguments):
    raise KeyError("oops")


@pytest.mark.parametrize("method", ["init", "output_shapes", "forward", "lower"])
def test_an_exception_comes_with_the_users_frames_alone(tmp_path, method):
    with pytest.raises(LayerError, match=r'layer "y" \(Mine\)') as error:
        load(tmp_path, caffe_layer("Mine"), mine(**{"forward": lambda self, x: x, method: fail})).run(X)
    assert re.findall(r'File "(.*)", line \d+, in (\w+)', str(error.value)) == [(__file__, "fail")]
    assert str(error.value).endswith("KeyError: 'oops'")
    assert isinstance(error.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "needs a `forward` or a `lower`"),
        ({"forward": lambda self, x: x[0]}, r"shape \[3, 4, 5\], but output_shapes is \[2, 3, 4, 5\]"),
        ({"forward": lambda self, x: None}, "NoneType, not a NumPy array"),
        ({"forward": lambda self, x: x.astype(str)}, "where float32 was expected"),
        ({"forward": lambda self, x: (x, x)}, "2 results"),
        ({"forward": lambda self, x: np.negative(x, out=x)}, "read-only"),
        ({"forward": lambda self, x: x, "output_dtypes": lambda self, x: [np.int32]}, "where int32 was"),
        ({"forward": lambda self, x: x, "output_shapes": lambda self, x: x}, "not a list like"),
        ({"lower": lambda self, graph, x: None}, "lower returned NoneType"),
    ],
)
def test_a_broken_contract_names_the_layer(tmp_path, members, message):
    with pytest.raises(LayerError, match=rf'(?s)layer "y" \(Mine\).*{message}'):
        load(tmp_path, caffe_layer("Mine"), mine(**members)).run(X)


@pytest.mark.parametrize(
    ("source", "message"),
    [("x = 1 / 0", "(?s)line 1.*ZeroDivisionError"), ("def", "SyntaxError"), ("", "defines no layer")],
)
def test_a_file_that_gives_no_layers_says_why(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises((LayerError, ModelError), match=message):
        load(tmp_path, caffe_layer("ReLU"), tmp_path / "broken.py")


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: np.maximum(np.tanh(x), X[0]) - np.float32(2) * np.power(x, 2),
        lambda x: X / (np.sqrt(np.abs(x)) + 1),
        lambda x: (X[::-1] > x).astype(np.float32) + 2 * (X[::-1] >= x).astype(np.float32),
        lambda x: noise(4, 4) @ x,
    ],
)
def test_numpys_functions_take_values(tmp_path, formula):
    net = load(tmp_path, caffe_layer("Mine"), mine(lower=lambda self, graph, x: formula(x)))
    assert_close(net.run(X)["y"], formula(X))


@pytest.mark.parametrize("formula", [np.cbrt, np.add.reduce, lambda x: np.exp(x, out=X.copy())])
def test_a_numpy_function_without_an_op_is_named(tmp_path, formula):
    with pytest.raises(LayerError, match=r"this use of np\.\w+ needs an array"):
        load(tmp_path, caffe_layer("Mine"), mine(lower=lambda self, graph, x: formula(x))).run(X)
