import json
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe
from onnx_models import model_of, saved

import pvp.nn
from pvp import cli
from pvp.cli import feather_benchmark, model
from pvp.nn.runtime.stopwatch import Stopwatch

NAME = "[red]conv[/]:smile:"
FILES = ("net.prototxt", "net.caffemodel")
NET = caffe_input("x", (1, 3, 8, 8)) + caffe_layer(
    "Convolution",
    "convolution_param { num_output: 4 kernel_size: 3 bias_term: false }",
    name=NAME + r"\033[2J",
)
RAISING = """
import pvp.nn

@pvp.nn.layer("Convolution")
class Mine(pvp.nn.Layer):
    ignored = {"num_output", "kernel_size", "bias_term"}

    def forward(self, x):
        print("chatter")
        return dict()[x.ndim]
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    write_caffe(tmp_path, NET, {NAME + "\033[2J": [noise(4, 3, 3, 3)]})
    for module in (model, feather_benchmark):
        monkeypatch.setattr(module, "reserve_stdout", lambda: sys.stdout)

    def run(*words, main=cli.main):
        monkeypatch.setattr(sys, "argv", ["pvp", *["model"] * (main is cli.main), *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("verb", [["show"], ["bench", "--runs", "2"]])
def test_names_stay_text_and_seeded_weights_are_announced(command, verb):
    for files in (FILES, FILES[:1]):
        status, out, _ = command(*verb, *files, "--shape", "2x3x9x11")
        assert status == 0
        assert NAME + r"\x1b[2J" in out
        assert "\033" not in out
        assert "float32[2, 3, 9, 11]" in out
        assert ("seeded" in out) == (len(files) == 1)


@pytest.mark.parametrize("shape", ["x=1,3,9,11", "1X3X9X11", "[1, 3, 9, 11]", "x=(1 3 9 11)"])
def test_a_shape_may_be_typed_in_several_ways(command, shape):
    summary = json.loads(command("show", *FILES, "--shape", shape, "--json")[1])
    assert summary["outputs"] == {"y": {"shape": [1, 4, 7, 9], "dtype": "float32"}}


def test_bench_shows_a_step_that_is_too_short_for_the_clock(command, monkeypatch):
    monkeypatch.setattr(Stopwatch, "step_edges", lambda *_: np.zeros((1, 2)))
    status, out, _ = command("bench", *FILES, "--runs", "1")
    assert status == 0 and re.search(r"fp32 +0\.000 +0\.0%\n", out)


def test_verify_fails_on_a_given_input_that_overflows(command):
    np.save("x.npy", np.full((1, 3, 5, 5), 3e38))
    assert command("verify", *FILES)[0] == 0
    status, out, _ = command("verify", *FILES, "--input", "x.npy")
    assert status == 1
    assert re.search(r'FAILED: layer "\[red\].*is not finite', out)
    assert not json.loads(command("verify", *FILES, "--input", "x=x.npy", "--json")[1])["passed"]


@pytest.mark.parametrize("name", ["", "x="])
def test_an_inputs_path_may_have_an_equals_sign(command, tmp_path, name):
    (tmp_path / "epoch=3").mkdir()
    np.save("epoch=3/x.npy", noise(1, 3, 5, 5))
    status, out, _ = command("verify", *FILES, "--input", f"{name}epoch=3/x.npy")
    assert status == 0 and "float32[1, 3, 5, 5]" in out


def test_convert_writes_onnx_and_never_spoils_a_file(command, tmp_path):
    x = noise(2, 3, 5, 9)
    assert "Input x: [batch, 3, height, width]" in command("convert", *FILES, "-o", "out/net.onnx")[1]
    (result,) = onnxruntime.InferenceSession("out/net.onnx").run(None, {"x": x})
    assert_close(result, pvp.nn.load(*FILES).run(x)["y"])
    before = (tmp_path / "out/net.onnx").read_bytes()
    (tmp_path / "link.onnx").symlink_to("out/net.onnx")
    assert "is the model being converted" in command("convert", "link.onnx", "-o", "out/net.onnx")[2]
    assert "needs its weights" in command("convert", FILES[0], "-o", "out/net.onnx")[2]
    assert "cannot become one" in command("convert", "link.onnx", "-o", "out/net.feathermodel")[2]
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [before]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", *FILES[::-1]], "swapped"),
        (["show", "nothing.onnx"], "No such file"),
        (["show", "~models/net.onnx"], "No such file"),
        (["verify", *FILES, "--input", "~inputs/x.npy"], "No such file"),
        (["show", *FILES, "--precision", "fp31"], 'Did you mean "fp32"'),
        (["show", *FILES, "--outputs", "yy"], 'Did you mean "y"'),
        (["show", *FILES, "--shape", "z=1,3,8,8"], 'no input "z"'),
        (["show", *FILES, "--shape", "8x8"], "must have 4 axes"),
        (["show", FILES[0], "--shape", "3x8x8"], "must have 4 axes"),
        (["show", *FILES, "--shape", "1x3x-8x8"], "sizes above 0"),
        (["bench", *FILES, "--shape", "1x5x8x8"], "for 3 channels, not 5"),
        (["bench", *FILES, "--shape", "9x3x99999x99999"], "over the limit"),
        (["bench", *FILES, "--threads", "0"], "threads must be"),
        (["verify", *FILES, "--input", FILES[0]], "not a whole .npy"),
        (["convert", *FILES, "-o", FILES[1]], "must end in .onnx or .feathermodel"),
        (["convert", *FILES, "-o", f"{FILES[0]}/a.onnx"], "cannot write"),
    ],
)
def test_a_mistake_is_named_and_exits_with_2(command, words, message):
    status, out, error = command(*words)
    assert (status, out) == (2, "")
    assert message in error


def test_a_users_error_shows_only_their_frames_and_prints_stay_off_stdout(command, tmp_path):
    (tmp_path / "mine.py").write_text(RAISING)
    words = [sys.executable, "-m", "pvp", "model", "bench", *FILES, "--layers", "mine.py"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.findall(r'File ".*/(.*)", line', done.stderr) == ["mine.py"]
    assert re.search(r"(?s)chatter.*\(Convolution\) failed.*KeyError: 4", done.stderr)


VALUES = [f"{value:.3f}" for value in noise(192)]


@pytest.mark.parametrize(
    "text",
    [
        " ".join(VALUES) + "\n" + " ".join(VALUES),
        "\ufeff<" + "\t".join(f"({value})" for value in VALUES) + ">\r\n",
        "\r\n".join(VALUES),
    ],
)
@pytest.mark.parametrize("loops", [1, 3])
def test_feather_benchmark_prints_the_originals_lines(command, tmp_path, text, loops):
    command("convert", *FILES, "-o", "net.feathermodel")
    (tmp_path / "in.txt").write_bytes(text.encode())
    status, out, _ = command("net.feathermodel", "in.txt", str(loops), "1", main=feather_benchmark.main)
    *head, last = out.splitlines()
    assert status == 0
    assert head[:4] == [
        "++++++Start Loader++++++",
        "Finished loading from file",
        "input_name x (n c h w)=(1 3 8 8)",
        "input size 192 parts size 192",
    ]
    times = [float(re.fullmatch(r"Prediction costs (\d+\.\d{6})ms", line)[1]) for line in head[4:]]
    average = float(re.fullmatch(r"--------Average runtime (\d+\.\d{6})msi------", last)[1])
    assert len(times) == loops
    assert average == pytest.approx(np.mean(times[1:] or times), abs=2e-6)


@pytest.mark.parametrize(("text", "message"), [("1 2 3", "takes 192 values"), ("0,5 " * 192, "'0,5'")])
def test_feather_benchmark_refuses_a_wrong_input(command, tmp_path, text, message):
    command("convert", *FILES, "-o", "net.feathermodel")
    (tmp_path / "in.txt").write_text(text)
    status, out, error = command("net.feathermodel", "in.txt", "2", "1", main=feather_benchmark.main)
    assert (status, out) == (2, "")
    assert message in error


@pytest.mark.parametrize("text", ["1 300", "1 nan"])
def test_feather_benchmark_refuses_numbers_that_the_input_cannot_hold(command, tmp_path, text):
    saved(model_of("g (uint8[1, 2] x) => (y) {y = Cast<to = 1>(x)}"), tmp_path)
    (tmp_path / "in.txt").write_text(text)
    status, out, error = command("net.onnx", "in.txt", "1", "1", main=feather_benchmark.main)
    assert (status, out) == (2, "") and "does not fit" in error
