"""Each script runs on very little, which also checks that its sides agree. No time is judged."""

import importlib
import sys

import pytest
from native_plugins import require_compiler


@pytest.mark.parametrize(
    "command, row",
    [
        ("folders --jobs edges --images 2", "edges, 2 images"),
        ("interfaces --loads small --files 3", "isolated C++ plug-in"),
        ("builtin_nodes --inputs small", "nms of 162"),
        ("model_nodes --sizes small --images 3", "segment, 333×251"),
        ("video --frames 2", "blur_faces"),
    ],
)
def test_a_script_prints_its_table(data, monkeypatch, capsys, command, row):
    require_compiler()
    monkeypatch.setattr(sys, "argv", [*command.split(), "--rounds=1"])
    monkeypatch.setattr("cv2.setNumThreads", lambda count: None)  # It would outlast the test.
    importlib.import_module(sys.argv[0]).main()
    assert f"\n| {row} | " in capsys.readouterr().out
