import json
import shlex
import subprocess
import sys

import cv2
import numpy as np
import pytest
from doc_examples import run_page
from native_plugins import SOURCES, require_compiler
from skimage.data import chelsea

from pvp.plugins.native import load_library


def pvp(folder, *arguments, status=0):
    finished = subprocess.run(
        [sys.executable, "-m", "pvp", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert finished.returncode == status, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished


@pytest.fixture(scope="module")
def samples(data):
    return data.parent / "seeds" / "samples"


@pytest.fixture(scope="module")
def run_edges(samples, tmp_path_factory):
    """Runs the published blur and Canny config on a photograph, with its published C++ file."""
    require_compiler(opencv=True)
    folder = tmp_path_factory.mktemp("samples")
    pvp(folder, "build", samples / "cvMat_cal.cpp", "-o", "libCV.so")
    cv2.imwrite(folder / "cat.png", chelsea())

    def run(*settings, status=0):
        settings = ["step1.library=libCV.so", "src.source=cat.png", *settings]
        finished = pvp(
            folder, "run", samples / "config2.json", *(f"--set={s}" for s in settings), status=status
        )
        line = json.loads(finished.stdout)
        return line if status else cv2.imread(folder / line["step2.edges"], cv2.IMREAD_UNCHANGED)

    return run


@pytest.mark.parametrize("flags", [[], ["--no-opencv"]])
def test_the_published_sum(samples, tmp_path, flags):
    require_compiler()
    pvp(tmp_path, "build", samples / "int_cal.cpp", "-o", "libcal.so", *flags)
    finished = pvp(tmp_path, "run", samples / "config1.json", "--set", "calculation.library=libcal.so")
    assert json.loads(finished.stdout)["calculation.result"] == 12


@pytest.mark.parametrize(("settings", "ksize"), [([], 10), (["step1.ksize=3"], 3)])
def test_the_published_edges_are_opencvs(run_edges, settings, ksize):
    np.testing.assert_array_equal(run_edges(*settings), cv2.Canny(cv2.blur(chelsea(), (ksize, ksize)), 1, 2))


def test_an_exception_names_the_node_and_the_item(run_edges):
    line = run_edges("step1.ksize=0", status=1)
    assert (line["item"], line["error"]["node"]) == ("cat.png", "step1")
    assert "Assertion failed" in line["error"]["message"]


def test_the_manual(tmp_path):
    require_compiler(opencv=True)
    (tmp_path / "photos").mkdir()
    cv2.imwrite(tmp_path / "photos" / "cat.png", chelsea())
    run_page("docs/plugins.md", tmp_path)


def test_flags_reach_the_compiler_and_files_are_found_from_the_config(tmp_path):
    require_compiler()
    (tmp_path / "the headers").mkdir()
    (tmp_path / "the headers" / "answer.h").write_text('#include "pvp.h"\n')
    (tmp_path / "the headers" / "answer.txt").write_text("40")
    (tmp_path / "answer.c").write_text("""#include <answer.h>
        static int process(pvp_call *call) {
            FILE *file = fopen(pvp_param(call, "text", PVP_STRING)->data, "r");
            int number = 0, found = fscanf(file, "%d", &number);
            pvp_set_int(pvp_output(call, "y"), number + MORE);
            return fclose(file) || found != 1;
        }
        PVP_NODE(answer) = {.inputs = "x: int", .outputs = "y: int",
                            .params = "text: file", .process = process};""")
    flags = ["-fno-omit-frame-pointer", "-pthread", "-I", "the headers", "-DMORE=2", "-lm"]
    pvp(tmp_path, "build", "answer.c", "-o", "new folder/answer.so", *flags)
    func = {"library": "../new folder/answer.so", "name": "answer"}
    nodes = [
        {"name": "src", "type": "source", "data": {"type": "int", "source": 1}},
        {"name": "it", "func": func, "params": {"text": "answer.txt"}},
    ]
    (tmp_path / "the headers" / "config.json").write_text(
        json.dumps({"nodes": nodes, "edges": ["src -> it"]})
    )
    assert json.loads(pvp(tmp_path, "run", "the headers/config.json").stdout)["it.y"] == 42


def test_cflags_serve_another_build_system(tmp_path):
    require_compiler()
    flags = shlex.split(pvp(tmp_path, "build", "--cflags").stdout)
    command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", *flags, SOURCES / "plain.c", "-o", "plain.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "counter" in load_library(tmp_path / "plain.so")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bad.c", "-o libblur.so"),
        ("absent.c -o lib.so", "There is no file absent.c"),
        ("bad.c -o bad.c", "no name for a library"),
        ("bad.c -o lib.so", "undefined reference to `missing'"),
        ("mat.cpp -o lib.so --no-opencv", "libopencv-core-dev"),
    ],
)
def test_a_failed_build_says_why_and_spoils_nothing(tmp_path, arguments, message):
    require_compiler()
    files = {
        "bad.c": "int missing(void); int f(void) { return missing(); }",
        "mat.cpp": "cv::Mat m;",
        "lib.so": "old",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert message in pvp(tmp_path, "build", *arguments.split(), status=2).stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files
