import os
import shlex
import subprocess
import sys

import cv2
import numpy as np
from builder import Builder
from doc_examples import ROOT, other_blocks, run_page


def test_the_first_screen_runs(tmp_path):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos" / "cat.jpg"), np.eye(32, dtype=np.uint8) * 255)
    net = Builder(32, 32)
    (tmp_path / "net.onnx").write_bytes(
        net.to_onnx(net.global_average(net.conv(net.input, 8, 3))).SerializeToString()
    )
    assert [output.shape for output in run_page("README.md", tmp_path)["outputs"].values()] == [(1, 8)]


def test_the_set_up_commands_work(tmp_path):
    block = dict(other_blocks("README.md"))["sh"]
    demo, test, install = (shlex.split(line, comments=True) for line in block.splitlines())
    # These two are only rehearsed: one is what runs this test, and tests/examples runs the other's script.
    for command, program in ((demo, "examples/demo/demo.py"), (test, "pytest")):
        assert program in subprocess.check_output([*command, "--dry-run"], cwd=ROOT, text=True)
    subprocess.run([sys.executable, "-m", *install, "--no-deps", "--target", tmp_path], cwd=ROOT, check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    flags = subprocess.check_output([tmp_path / "bin/pvp", "build", "--cflags"], env=environment, text=True)
    assert str(include := tmp_path / "pvp/plugins/include") in flags
    assert (include / "type.hpp").is_file() and (tmp_path / "pvp/view/page/index.html").is_file()
