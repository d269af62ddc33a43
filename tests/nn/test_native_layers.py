import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe
from native_plugins import built

import pvp.nn

SOURCES = Path(__file__).parent / "sources"
X = caffe_input("x", (1, 2, 3, 4))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return built(tmp_path_factory.mktemp("layers"), SOURCES / "layers.cpp", SOURCES / "gain.c")


def test_several_inputs_and_outputs_integers_and_a_size_from_the_data(library, tmp_path):
    text = (
        X + caffe_layer("AbsVal", tops="a") + caffe_layer("Above", "above_param { level: 1 }", "x a", "v n")
    )
    net = pvp.nn.load(*write_caffe(tmp_path, text), layers=library)

    def check(seed):
        x = noise(1 + seed % 3, 2, 9, 5, seed=seed) * (seed > 0)
        results = net.run(x)
        assert np.array_equal(results["v"], np.concatenate([x[x > 1], abs(x)[abs(x) > 1]]))
        np.testing.assert_array_equal(results["n"], [(x > 1).sum(), (abs(x) > 1).sum()], strict=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, range(60)))
    assert pvp.nn.verify(net).passed


def test_a_c_layer_in_an_onnx_domain_keeps_its_weights(library, tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "com.example": 1]>
        net (float[N, 5] x) => (float[N, 5] y) <float[1] gain = {3}>
        { y = com.example.Gain<offset = 0.5>(x, gain) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    net = pvp.nn.load(tmp_path / "net.onnx", layers=library)
    gc.collect()
    assert_close(net.run(noise(4, 5))["y"], noise(4, 5) * 3 + 0.5)


def test_an_exception_names_the_layer_and_a_dropped_net_is_closed(library, tmp_path):
    files, x = write_caffe(tmp_path, X + caffe_layer("Census")), np.ones((1, 2, 3, 4), np.float32)
    first, second = (pvp.nn.load(*files, layers=library) for _ in range(2))
    with pytest.raises(pvp.nn.LayerError, match=r'layer "y" \(Census\) failed in .*cannot be negative'):
        first.run(-x)
    before = first.run(x)["y"].sum()
    del second
    gc.collect()
    assert first.run(x)["y"].sum() == before - 1


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (caffe_layer("Above", "above_param { levle: 1 }"), 'Did you mean "level"'),
        (caffe_layer("Above", 'above_param { level: "high" }'), "valid number"),
        (caffe_layer("Above", tops="a b c"), "output_shapes gives 2, but the layer has 3 outputs"),
        (caffe_layer("Above"), "no item 1"),
        (caffe_layer("Census", bottoms="x x"), "has 2 inputs in the model, but takes 1"),
    ],
)
def test_a_model_that_does_not_fit_the_layer_is_refused(library, tmp_path, layer, message):
    with pytest.raises(pvp.PvpError, match=message):
        pvp.nn.load(*write_caffe(tmp_path, X + layer), layers=library).run(noise(1, 2, 3, 4))


def test_what_is_not_a_library_of_layers_is_told_apart(tmp_path):
    files = write_caffe(tmp_path, X + caffe_layer("Census"))
    for source, message in [
        (built(tmp_path, "plain.c"), "defines no layer: export one with PVP_LAYER"),
        (tmp_path / "missing.so", "No such file"),
        (SOURCES / "layers.cpp", "compiled first: pvp build"),
    ]:
        with pytest.raises(pvp.PvpError, match=message):
            pvp.nn.load(*files, layers=source)
