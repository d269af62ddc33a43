"""Small nets for the tests of exporting."""

import subprocess

import onnx
from model_files import caffe_input, caffe_layer, noise, write_caffe

import pvp.nn

SHAPE = (1, 16, 48, 48)


def small_net(folder, seed=0, more="", **options):
    text = caffe_input("x", SHAPE) + caffe_layer(
        "Convolution", "convolution_param { num_output: 32 kernel_size: 3 }"
    )
    blobs = {"y": [noise(32, 16, 3, 3, seed=seed), noise(32)]}
    return pvp.nn.load(*write_caffe(folder, text + more, blobs), **options)


def onnx_net(folder, text, **options):
    imports = '<ir_version: 9, opset_import: ["": 17, "com.example": 1]>'
    onnx.save(onnx.parser.parse_model(imports + text), folder / "net.onnx")
    return pvp.nn.load(folder / "net.onnx", **options)


def failure(command):
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 1
    return finished.stderr
