import subprocess
from pathlib import Path

import numpy as np
import pytest
from emulation import ARM, require_arm
from exported_nets import failure, onnx_net
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe
from native_plugins import built
from standalone import demo_command, link, run_demo

import pvp.nn
from pvp.nn.export import export_net
from pvp.plugins.native.build import INCLUDE

HERE = Path(__file__).parent
SOURCES = (HERE.parent / "sources/layers.cpp", HERE.parent / "sources/gain.c", HERE / "echo.c")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return built(tmp_path_factory.mktemp("layers"), *SOURCES)


def test_weights_parameters_and_strided_inputs_reach_a_c_layer_on_arm(library, tmp_path):
    require_arm()
    text = """net (float[4, 5] x) => (float[5, 4] y) <float[1] g = {3}, float[1] h = {-2}>
        { t = Transpose(x) a = com.example.Gain<offset = 0.5>(t, g) r = Relu(a)
          y = com.example.Gain<offset = 7.0>(r, h) }"""
    export, x = export_net(onnx_net(tmp_path, text, layers=library), tmp_path, target=ARM), noise(4, 5)
    link(export, "-I", INCLUDE, SOURCES[1])
    assert_close(run_demo(export, {"x": x}, 2)["y"], np.maximum(x.T * 3 + 0.5, 0) * -2 + 7)


def test_an_exception_is_a_status_with_the_layers_words(library, tmp_path):
    text = caffe_input("x", (1, 4)) + caffe_layer("Census", tops="a") + caffe_layer("Census", bottoms="a")
    export = export_net(pvp.nn.load(*write_caffe(tmp_path, text), layers=library), tmp_path)
    link(export, SOURCES[0], "-I", INCLUDE, "-DPVP_NO_OPENCV", compiler="g++")
    assert run_demo(export, {"x": np.float32([1, 2, 3, 4])})["y"].tolist() == [[2, 0, 0, 0]]
    message = failure(demo_command(export, {"x": -np.ones(4, np.float32)}))
    assert 'layer "a" (Census) failed: a census cannot be negative' in message


def test_lists_text_and_an_output_of_the_layers_own_making(library, tmp_path):
    text = caffe_input("x", (3,)) + caffe_layer("Echo", 'echo_param { word: "hé" number: 4 number: 9 }')
    export = export_net(pvp.nn.load(*write_caffe(tmp_path, text), layers=library), tmp_path)
    link(export, "-I", INCLUDE, SOURCES[2])
    assert run_demo(export, {"x": np.float32([3, 0, 0])})["y"].tolist() == [3, 2, 9]
    command = demo_command(export, {"x": np.float32([3, 0, 0])})
    assert subprocess.check_output(command) == b"closed\n"
    assert "is not the float32[3]" in failure(demo_command(export, {"x": np.float32([5, 0, 0])}))
