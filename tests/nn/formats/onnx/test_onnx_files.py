"""Files as exporters and editors leave them, and broken ones."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from model_files import assert_close, noise
from onnx_models import model_of, saved

import pvp.nn
from pvp.nn import InputError, ModelError
from pvp.nn.formats.onnx import read

X, WEIGHT = noise(2, 64), noise(64, 32, seed=1)


def dense(nodes="y = MatMul(x, w)", opset=17, functions=""):
    return model_of(f"net (float[n, 64] x) => (float[n, 32] y) {{ {nodes} }} {functions}", opset, w=WEIGHT)


def external(folder, location="net.data", **place):
    model = dense()
    (tensor,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, location, **place)
    tensor.ClearField("raw_data")
    return saved(model, folder)


def check(path):
    assert_close(pvp.nn.load(path).run(X)["y"], X @ WEIGHT)


@pytest.mark.parametrize("type", ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT8", "UINT32", "INT64"])
@pytest.mark.parametrize("raw", [False, True])
def test_weights_are_read_however_they_are_stored(tmp_path, type, raw):
    code = getattr(onnx.TensorProto, type)
    stored = (np.abs(WEIGHT) * 20).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    model = dense("k = Cast <to = 1> (w) y = MatMul(x, k)")
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", code, stored.shape, stored, raw))
    assert_close(pvp.nn.load(saved(model, tmp_path)).run(X)["y"], X @ stored.astype(np.float32))


def test_reading_holds_one_copy_of_the_weights_and_lets_go_of_the_file(tmp_path):
    weight = np.ones((1024, 1024), np.float32)
    path = saved(model_of("net (float[1] x) => (float[?, ?] y) { y = Add(x, w) }", w=weight), tmp_path)
    read(path, {})
    tracemalloc.start()
    model = read(path, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.write_bytes(b"")
    assert peak < 1.1 * weight.nbytes
    assert np.array_equal(model.constants["w"], weight)


def test_loading_does_not_import_the_onnx_package(tmp_path):
    script = "import sys, pvp.nn; pvp.nn.load(sys.argv[1]); assert 'onnx' not in sys.modules; import onnx"
    script += "; onnx.checker.check_model(onnx.load(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", script, saved(dense(), tmp_path)], check=True)


def test_unsorted_nodes_and_initializers_among_the_inputs(tmp_path):
    model = dense("y = Identity(t) t = MatMul(x, w)")
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, WEIGHT.shape))
    check(saved(model, tmp_path))


def test_external_data_in_a_subfolder(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/all").write_bytes(bytes(7) + WEIGHT.tobytes() + bytes(5))
    check(external(tmp_path, "weights/all", offset=7, length=WEIGHT.nbytes))


def test_external_data_linked_together_with_the_model_as_in_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    (blobs / "1f").write_bytes(WEIGHT.tobytes())
    (snapshot / "net.data").symlink_to(blobs / "1f")
    (snapshot / "model.onnx").symlink_to(external(blobs))
    check(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../elsewhere", "{}/elsewhere", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "model").mkdir()
    (tmp_path / "elsewhere").write_bytes(WEIGHT.tobytes())
    (tmp_path / "model/link").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="outside the model's folder"):
        pvp.nn.load(external(tmp_path / "model", location.format(tmp_path)))


def test_external_data_that_is_missing_or_short(tmp_path):
    with pytest.raises(ModelError, match=r'"net\.data", is missing'):
        pvp.nn.load(external(tmp_path))
    (tmp_path / "net.data").write_bytes(WEIGHT.tobytes()[:-1])
    with pytest.raises(ModelError, match=r"past the end of net\.data"):
        pvp.nn.load(external(tmp_path))


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    model = dense()
    del model.opset_import[1:]
    whole, path = model.SerializeToString(), tmp_path / "net.onnx"
    for size in [*range(1, 100), len(whole) // 2, *range(len(whole) - 100, len(whole))]:
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match="truncated"):
            pvp.nn.load(path)


@pytest.mark.parametrize("dims", [[10**9, 10**9], [64, 31], [-64, -32]])
def test_a_weight_whose_shape_is_not_its_size(tmp_path, dims):
    model = dense()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match=r'tensor "w": its shape'):
        pvp.nn.load(saved(model, tmp_path))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = MatMul(x, absent)", 'nothing in the graph makes "absent"'),
        ("t = Relu(x)", 'nothing in the graph makes "y"'),
        ("y = Relu(x) y = Neg(x)", '"y" is written twice'),
        ("t = Relu(y) y = Add(t, x)", "depends on itself"),
        ("y = MatMul(x)", "has 1 inputs in the model, but takes 2"),
        ("y = Softmax <axsi = 1> (x)", '"axsi" is not supported. Did you mean "axis"'),
        ("y = Cast <to = 8> (x)", "element type string"),
        ("t = Foo(x) y = com.example.Relu(t)", r"(?s)2 layer types.*Foo.*com\.example\.Relu"),
        ("s = Constant <value_ints = [99999, 99999, 99999]> () y = ConstantOfShape(s)", "over the limit"),
        ("y = SplitToSequence(x)", "only SequenceAt may read"),
        ("y = local.Again(x)", 'function "Again" calls itself'),
    ],
)
def test_an_inconsistent_graph_is_refused_with_its_cause(tmp_path, nodes, message):
    again = '<domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }'
    with pytest.raises(ModelError, match=message):
        pvp.nn.load(saved(dense(nodes, functions=again), tmp_path))


def test_an_opset_from_the_future_is_refused(tmp_path):
    with pytest.raises(ModelError, match="opset 99"):
        pvp.nn.load(saved(dense(opset=99), tmp_path))


def test_an_input_that_does_not_fit_names_the_layer(tmp_path):
    with pytest.raises(InputError, match=r"MatMul.*\[2, 63\]"):
        pvp.nn.load(saved(dense(), tmp_path)).run(X[:, 1:])


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_is_an_error(tmp_path, operator):
    model = model_of(f"net (float[2, 64] x, int64[1, 1] i) => (float[] y) {{ y = {operator}(x, i) }}")
    with pytest.raises(InputError, match="out of range"):
        pvp.nn.load(saved(model, tmp_path)).run({"x": X, "i": [[2]]})


@pvp.nn.layer("com.example.Scaled", format="onnx")
class WeightsAsInputs(pvp.nn.Layer):
    gain: float

    def lower(self, graph, x, weight):
        return x @ weight * self.gain


@pvp.nn.layer("Scaled", format="onnx")
class WeightsInInit(pvp.nn.Layer):
    gain: float

    def init(self, weights):
        (self.weight,) = weights

    def output_shapes(self, shape):
        return [(shape[0], 32)]

    def forward(self, x):
        return x @ self.weight * self.gain


@pytest.mark.parametrize("layer", [WeightsAsInputs, WeightsInInit])
def test_a_users_operator_in_its_own_domain(tmp_path, layer):
    path = saved(dense("y = com.example.Scaled <gain = 3.0> (x, w)"), tmp_path)
    assert_close(pvp.nn.load(path, layers=[layer]).run(X)["y"], X @ WEIGHT * 3)


def test_a_name_that_is_not_text(tmp_path):
    path = tmp_path / "net.onnx"
    path.write_bytes(dense().SerializeToString().replace(b"MatMul", b"Mat\xfful"))
    with pytest.raises(ModelError, match="damaged"):
        pvp.nn.load(path)


def test_an_absurd_window_is_refused(tmp_path):
    nodes = 'y = MaxPool <kernel_shape = [3000000000], auto_pad = "SAME_UPPER"> (x)'
    model = model_of(f"net (float[1, 2, 64] x) => (float[] y) {{ {nodes} }}")
    with pytest.raises(InputError, match=r"MaxPool.*over the limit"):
        pvp.nn.load(saved(model, tmp_path)).run(X[None])
