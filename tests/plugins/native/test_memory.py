import contextlib
import ctypes
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native_plugins import built, opened

from pvp.detections import Detections
from pvp.errors import PvpError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses glibc's allocator and LD_PRELOAD")
IMAGE = np.zeros((8, 8, 3), np.uint8)


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def allocated_bytes():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    return mallinfo().in_use + 16 * sys.getallocatedblocks()


@pytest.mark.parametrize(
    ("library", "name", "kind", "outputs", "value"),
    [
        ("values", "echo_json", "any", {"y": "any"}, {"a": ["b", IMAGE]}),
        ("values", "echo_json", "any", {"y": "list[image]"}, [IMAGE, "wrong", IMAGE]),
        ("values", "echo_string", "string", {"y": "int"}, "wrong"),
        ("values", "wide_boxes", "detections", {"y": "detections"}, Detections([[0, 0, 2, 1]], label=["a"])),
        ("values", "thrower", "int", {"y": "image"}, 0),
        ("mats", "mat_echo", "image", {"y": "image"}, IMAGE),
        ("mats", "mat_empty", "image", {"y": "image"}, IMAGE),
        ("mats", "mat_reused", "image", {"y": "image", "unset": "int"}, IMAGE),
    ],
)
def test_calls_leak_nothing_whether_they_work_or_fail(request, library, name, kind, outputs, value):
    process = opened(request.getfixturevalue(library), name, {"x": kind}, outputs)
    calls, readings = 2000, []
    for _ in range(2):
        for _ in range(calls):
            with contextlib.suppress(PvpError):
                process(value)
        readings.append(allocated_bytes())
    assert readings[1] - readings[0] < 8 * calls  # The smallest allocation is 16 bytes.


def test_a_million_calls_leak_nothing(mats):
    process = opened(mats, "mat_echo", {"x": "image"}, {"y": "image"})
    process(IMAGE)
    before = allocated_bytes()
    for _ in range(1_000_000):
        process(IMAGE)
    assert allocated_bytes() - before < 100_000


def test_the_headers_are_clean_under_sanitizers(tmp_path):
    flags = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    library = built(tmp_path, "values.cpp", "mats.cpp", "plain.c", flags=flags, opencv=True)
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=1",  # Python itself never frees some.
        "PVP_TEST_SANITIZED_PLUGIN": str(library),
    }
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("values", "mats", "nodes")]
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", *tests]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
