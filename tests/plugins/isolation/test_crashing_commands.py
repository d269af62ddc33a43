import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from doc_examples import run_page
from pipelines import call, source

PVP = [sys.executable, "-m", "pvp"]
PYTHON_NODES = """
import ctypes, os, subprocess
import pvp

def stuck(x: int) -> int:
    print(os.getpid(), subprocess.Popen(["sleep", "100"]).pid, flush=True)
    ctypes.PyDLL(None).pause()  # With the GIL held.

def fussy(x: int, *, limit: int = 0) -> int:
    return x if x != limit else len(ctypes.string_at(0))

@pvp.node(parallel=True)
class Batched:
    def process(self, x: int) -> int: ...
    def process_batch(self, xs): os.abort()

class Brittle:
    def __init__(self): os.abort()
    def process(self, x: int) -> int: ...
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PYTHON_NODES)


def command_for(library, name, **keys):
    nodes = [source("src", "int", [1, 2, 3]), call("vendor", {"library": library, "name": name}, **keys)]
    Path("config.json").write_text(json.dumps({"nodes": nodes, "edges": ["src -> vendor"]}))
    return [*PVP, "run", "config.json", "--out", "my out"]


def finished(command, typed=""):
    return subprocess.run(command, input=typed, capture_output=True, text=True, timeout=50)


@pytest.mark.parametrize("fault", ["segfault", "abort", "overflow", "thread"])
def test_a_native_crash_without_isolation_names_the_node_and_item(faulty, fault):
    run = finished(command_for(faulty, "total", params={"fault": fault}))
    assert run.returncode == -(signal.SIGABRT if fault == "abort" else signal.SIGSEGV)
    assert 'Node "vendor" failed on item 1' in run.stderr and '"isolate": true' in run.stderr


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("fussy", {"params": {"limit": 3}}, "on item 2: It crashed with SIGSEGV"),
        ("Batched", {"batch": 2}, "on one of item "),
        ("Brittle", {}, "while opening or closing"),
    ],
)
def test_so_does_a_crash_in_python(name, keys, words):
    run = finished(command_for("mine.py", name, **keys))
    assert run.returncode < 0 and f'Node "vendor" failed {words}' in run.stderr and "mine.py" in run.stderr


def test_the_command_in_the_message_stops_at_the_faulty_line(faulty):
    if not shutil.which("gdb"):
        pytest.skip("install gdb")
    run = finished(command_for(faulty, "total", params={"fault": "segfault"}, isolate=True))
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    assert run.returncode == 1 and ["error" in line for line in lines[:3]] == [False, True, False]
    _, *arguments = shlex.split(lines[1]["error"]["message"].partition("Replay the call with: ")[2])
    assert "*nowhere = 1;" in finished([*PVP, *arguments]).stdout


def test_a_replay_works_from_anywhere_and_sees_the_mended_code(tmp_path, monkeypatch):
    finished(command_for("mine.py", "fussy", params={"limit": 2}, isolate=True))
    (saved,) = (tmp_path / "my out" / "crashes").iterdir()
    assert json.loads((saved / "call.json").read_text())["params"] == {"limit": 2}
    monkeypatch.chdir(saved)
    assert finished([*PVP, "replay", "."]).returncode == -signal.SIGSEGV
    assert "(Pdb) (2, 2)" in finished([*PVP, "replay", ".", "--under", "pdb"], "p x, limit\nq\n").stdout
    (tmp_path / "mine.py").write_text(PYTHON_NODES.replace("len(ctypes.string_at(0))", "x + limit"))
    assert finished([*PVP, "replay", "."]).stdout == "It returned 4\n"


def test_nothing_outlives_a_parent_that_is_killed():
    with subprocess.Popen(command_for("mine.py", "stuck", isolate=True), stderr=subprocess.PIPE) as parent:
        left = [psutil.Process(int(pid)) for pid in parent.stderr.readline().split()]
        parent.kill()
    assert len(left) == 2
    deadline = time.monotonic() + 10
    for process in left:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.01)


def test_the_page(tmp_path):
    (tmp_path / "photos").mkdir()
    images = {name: np.full((300, 300, 3), level, np.uint8) for name, level in zip("abc", (90, 0, 40))}
    for name, image in images.items():
        cv2.imwrite(f"photos/{name}.png", image)
    run_page("docs/isolation.md", tmp_path)
    (saved,) = tmp_path.glob("out/crashes/*/array0.npy")
    assert np.array_equal(np.load(saved), images["b"])
