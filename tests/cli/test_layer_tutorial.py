"""Runs the commands and Python of the pages that use examples/filter, in a copy of that folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from model_files import assert_close, noise
from native_plugins import require_compiler

import pvp.nn

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/filter"


def walk(page, folder):
    """What each command printed."""
    files = {path.read_text() for path in EXAMPLE.iterdir() if path.is_file()}
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed, names = {}, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for language, block in re.findall(
            r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL
        ):
            if language == "sh":
                for line in block.splitlines():
                    done = subprocess.run(line.split(), capture_output=True, text=True, env=environment)
                    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
                    printed[line] = done.stdout
            elif block not in files and language != "text":
                assert language == "python", f"this is not one of the example's files:\n{block}"
                exec(block, names)
    return printed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require_compiler()
    return shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("tutorial") / "filter")


@pytest.fixture(scope="module")
def printed(folder):
    return walk("layer-tutorial.md", folder)


def test_the_tutorial_leads_from_a_short_file_to_a_pipeline(printed):
    text = (EXAMPLE / "filter.py").read_text()
    assert len(text.splitlines()) < 25
    assert text in (ROOT / "docs/layer-tutorial.md").read_text()
    assert len(json.loads(printed["pvp run pipeline.json5"])["best.labels"]) == 2
    assert (
        printed["feather_benchmark net.feathermodel input.txt 10 1 --layers filter.py"].count("costs") == 10
    )


def test_every_form_of_the_layer_keeps_the_masked_channels(folder, printed):
    x = noise(3, 3, 37, 50)
    for layers in ([], [folder / "filter.py"], [folder / "libfilter.so"]):
        net = pvp.nn.load(
            folder / "net.feathermodel", layers=layers, outputs=["features", "chosen", "scores"]
        )
        results = net.run(x)
        assert np.array_equal(results["chosen"], results["features"][:, ::3])
    (scores,) = onnxruntime.InferenceSession(folder / "net.onnx").run(None, {"data": x})
    assert_close(scores, results["scores"])


@pytest.mark.parametrize("page", ["model-commands.md", "feathermodel.md", "from-feathercnn.md"])
def test_the_reference_pages_run(folder, printed, page):
    assert all(walk(page, folder).values())
