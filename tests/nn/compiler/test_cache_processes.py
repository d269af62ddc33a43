"""The kernel cache as real processes use it. Each checks its result against the NumPy reference."""

import os
import random
import subprocess
import sys

import pytest
from model_files import caffe_input, caffe_layer, noise, write_caffe

PROGRAM = """
import resource, sys
import numpy as np
import pvp.nn
from pvp.nn.net import Net, Reference

if "full" in sys.argv:  # Unlike permissions, this stops root too.
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
net = pvp.nn.load("net.prototxt", "net.caffemodel", threads=2)
x = np.random.default_rng(0).random((1, 8, 20, 20), np.float32)
np.testing.assert_allclose(net.run(x)["y"], Net(net.model, Reference()).run(x)["y"], atol=1e-3)
"""


@pytest.fixture
def kernels(tmp_path):
    text = caffe_input("x", (1, 8, 20, 20))
    text += caffe_layer("Convolution", "convolution_param { num_output: 16 kernel_size: 3 }", tops="c")
    text += caffe_layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", bottoms="c")
    write_caffe(tmp_path, text, {"c": [noise(16, 8, 3, 3), noise(16)]})
    return tmp_path / "kernels"


def run_at_once(kernels, count, *arguments):
    command = [sys.executable, "-Bc", PROGRAM, *arguments]
    environment = os.environ | {"PVP_CACHE_DIR": str(kernels.parent)}
    options = {"cwd": kernels.parent, "env": environment, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **options) for _ in range(count)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * count


def contents(kernels):
    return {path: path.read_bytes() for path in sorted(kernels.iterdir())}


def test_processes_fill_one_cache_at_once_and_mend_it_at_once(kernels):
    run_at_once(kernels, 3)
    good = contents(kernels)
    assert len(good) >= 3
    pick, codes = random.Random(0), list(good.values())
    for number, (path, code) in enumerate(good.items()):
        at = pick.randrange(64, len(code))
        flipped = code[:at] + bytes([code[at] ^ 1]) + code[at + 1 :]
        path.write_bytes([flipped, codes[number - 1], code[:at], b""][number % 4])
    run_at_once(kernels, 3)
    assert contents(kernels) == good


def test_a_cache_that_cannot_be_written_spoils_neither_this_run_nor_the_next(kernels):
    kernels.mkdir(0o500)
    run_at_once(kernels, 1, "full")
    run_at_once(kernels, 1)
