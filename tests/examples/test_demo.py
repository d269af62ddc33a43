import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

DEMO = Path(__file__).parents[2] / "examples" / "demo" / "demo.py"


def run_demo(folder, **environment):
    command = [sys.executable, DEMO, "--folder", folder]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished


def test_the_cat_is_called_a_cat(tmp_path):
    finished = run_demo(tmp_path)
    if "could not be fetched" in finished.stderr:
        pytest.skip(finished.stderr)
    best = {line.split()[0]: line.split(";")[0] for line in finished.stdout.splitlines() if line}
    assert " cat " in best["chelsea.png"]
    assert "espresso" in best["coffee.png"]


def test_offline_the_edges_still_run(tmp_path):
    finished = run_demo(tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    assert "timm/resnet18.a1_in1k" in finished.stderr
    assert "could not be fetched" in finished.stderr
    expected = cv2.Canny(cv2.blur(cv2.imread(tmp_path / "photos/chelsea.png"), (3, 3)), 60, 140)
    edges = cv2.imread(tmp_path / "out/edges/chelsea.png", cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(edges, expected)
