import shutil

import numpy as np
import onnx
import pytest
from model_files import caffe_input, caffe_layer, noise, tagged, write_caffe, write_ncnn
from onnx_models import model_of

import pvp.nn
from pvp.nn import InputError, ModelError

DENSE = caffe_layer("InnerProduct", "inner_product_param { num_output: 2 bias_term: false }")
NCNN_DENSE = ["Input x 0 1 x", "InnerProduct y 1 1 x y 0=2 2=6"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The same layer in both formats."""
    write_caffe(tmp_path, caffe_input("x", (1, 3)) + DENSE, {"y": [noise(2, 3)]})
    write_ncnn(tmp_path, NCNN_DENSE, tagged(noise(2, 3)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.caffemodel net.prototxt", "swapped"),
        ("net.bin net.param", "swapped"),
        ("net.caffemodel", "only weights: give the .prototxt"),
        ("net.prototxt", 'needs its weights, a .caffemodel, for layers "y"'),
        ("net.param", "give the model's .bin"),
        ("net.prototxt net.prototxt", "cannot be the weights"),
        ("net.param net.caffemodel", "needs its .bin"),
        ("net.prototxt net.bin", "is not a .caffemodel"),
        ("nothing.onnx", "cannot read nothing.onnx: No such file"),
        (".", "Is a directory"),
        ("hf://owner/model.onnx", "hf://OWNER/REPO/FILE"),
    ],
)
def test_wrong_arguments_are_named(folder, arguments, message):
    with pytest.raises(ModelError, match=message):
        pvp.nn.load(*arguments.split())


@pytest.mark.parametrize("name", ["net.prototxt", "net.caffemodel"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04", "archive"),
    ],
)
def test_what_stands_in_for_a_model_is_named(folder, name, contents, message):
    (folder / name).write_bytes(contents)
    with pytest.raises(ModelError, match=f"{name} .*{message}"):
        pvp.nn.load("net.prototxt", "net.caffemodel")


@pytest.mark.parametrize("files", [("net.prototxt", "net.caffemodel"), ("net.param", "net.bin")])
def test_every_truncation_is_refused(folder, files):
    for path in (folder / name for name in files):
        whole = path.read_bytes()
        for size in range(len(whole) - path.name.endswith(("prototxt", "param"))):
            path.write_bytes(whole[:size])
            with pytest.raises(ModelError):
                pvp.nn.load(*files)
        path.write_bytes(whole)


@pytest.mark.parametrize("files", [("net.prototxt", "net.caffemodel"), ("net.param", "net.bin")])
def test_files_load_under_any_name_and_as_windows_saves_them(folder, files):
    text = (folder / files[0]).read_text().replace("\n", "\r\n")
    (folder / "model.txt").write_bytes(text.encode("utf-8-sig"))
    shutil.copy(files[1], "weights")
    x = noise(1, 3)
    assert np.array_equal(pvp.nn.load("model.txt", "weights").run(x)["y"], pvp.nn.load(*files).run(x)["y"])


def test_models_come_from_the_hub(folder, monkeypatch):
    def download(repository, name, revision):
        assert (repository, revision) == ("owner/repo", "v2" if "prototxt" in name else None)
        return str(folder / name.removeprefix("sub/"))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    net = pvp.nn.load("hf://owner/repo@v2/sub/net.prototxt", "hf://owner/repo/sub/net.caffemodel")
    np.testing.assert_allclose(net.run(np.eye(3))["y"], noise(2, 3).T)


@pytest.mark.parametrize("place", ["graph", "constant", "branch", "function"])
def test_external_data_comes_from_the_hub_too(tmp_path, monkeypatch, place):
    weight, constant = "float[3] w = {1, 2, 3}", "w = Constant<value = float[3] {1, 2, 3}>()"
    bodies = {
        "graph": f"<{weight}> {{y = Add(x, w)}}",
        "constant": f"{{{constant} y = Add(x, w)}}",
        "branch": f"""<bool c = {{1}}> {{y = If<
            then_branch = t () => (a) <{weight}> {{a = Add(x, w)}}, else_branch = e () => (b) {{b = Neg(x)}}
        >(c)}}""",
        "function": f"""{{y = local.F(x)}}
            <domain: "local", opset_import: ["": 17]> F (a) => (b) {{{constant} b = Add(a, w)}}""",
    }
    model = model_of(f"g (float[3] x) => (y) {bodies[place]}")
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        if tensor.float_data:  # Only raw bytes are moved out.
            tensor.CopyFrom(onnx.numpy_helper.from_array(noise(3), tensor.name))
    (tmp_path / "hub").mkdir()
    moved = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "hub/net.onnx", save_as_external_data=True, **moved)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda _, name, revision: shutil.copy(tmp_path / name, tmp_path)
    )
    assert np.array_equal(pvp.nn.load("hf://owner/repo/hub/net.onnx").run(np.zeros(3))["y"], noise(3))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": noise(1, 3)}, 'no input "z"'),
        (noise(3), "must have 2 axes"),
        (noise(1, 4), r'layer "y" \(InnerProduct\), given "x" float32\[1, 4\]'),
    ],
)
def test_wrong_inputs_are_named(folder, inputs, message):
    with pytest.raises(InputError, match=message):
        pvp.nn.load("net.prototxt", "net.caffemodel").run(inputs)


@pytest.mark.parametrize(
    ("lines", "weights", "message"),
    [
        (NCNN_DENSE, tagged(noise(7)), "4 bytes that no layer reads"),
        ([NCNN_DENSE[0], "InnerProduct y 1 1 x y 0=2 2=60000000000"], tagged(noise(6)), "truncated"),
        (["Input x 0 1 x 0=99999 1=99999 2=99999", "ReLU y 1 1 x y"], b"", "over the limit"),
        ([NCNN_DENSE[0], "ReLU y 1 1 w y"], b"", 'reads "w"'),
        ([NCNN_DENSE[0], "ReLU y 1 1 x y 7=1"], b"", '"id 7" is not supported'),
        ([NCNN_DENSE[0], "Softmax y 1 1 x y 0=1"], b"", "old converter"),
        ([NCNN_DENSE[0], "Eltwise y 1 1 x y -23301=3,1.0"], b"", "line 4.*declares 3 values"),
        ([NCNN_DENSE[0], "Foo a 1 1 x a", "Bar y 1 1 a y"], b"", '(?s)Foo: layer "a".*Bar: layer "y"'),
    ],
)
def test_faults_in_an_ncnn_model_are_named(tmp_path, lines, weights, message):
    with pytest.raises(ModelError, match=message):
        pvp.nn.load(*write_ncnn(tmp_path, lines, weights))


def test_untrained_weights_need_the_input_size(tmp_path):
    text, _ = write_caffe(tmp_path, 'input: "x"' + DENSE)
    with pytest.raises(ModelError, match='how large "x" is'):
        pvp.nn.load_untrained(text)
    assert pvp.nn.load_untrained(text, shapes={"x": (1, 5)}).run(noise(4, 5))["y"].shape == (4, 2)
    with pytest.raises(ModelError, match="over the limit"):
        pvp.nn.load_untrained(text, shapes={"x": (1, 1 << 40)})
