"""Runs the commands and Python of the pages that use examples/filter, in a copy of that folder."""

import shutil

import numpy as np
import onnxruntime
import pytest
from doc_examples import ROOT, run_page
from model_files import assert_close, noise
from native_plugins import require_compiler

import pvp.nn

EXAMPLE = ROOT / "examples/filter"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """As the tutorial leaves it."""
    require_compiler()
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("tutorial") / "filter")
    run_page("docs/layer-tutorial.md", folder)
    return folder


def test_the_tutorial_shows_the_examples_own_files(folder):
    for name in ("net.prototxt", "filter.py", "pipeline.json5", "filter.cpp"):
        assert (folder / name).read_text() == (EXAMPLE / name).read_text()
    assert len((EXAMPLE / "filter.py").read_text().splitlines()) < 25


def test_every_form_of_the_layer_keeps_the_masked_channels(folder):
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
def test_the_reference_pages_run(folder, page):
    run_page(f"docs/{page}", folder)
