import json
import os
import pty
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from doc_examples import ROOT
from pipelines import call, source

PVP = [sys.executable, "-m", "pvp"]
NODES = """
import time
import pvp

@pvp.node
class Share:
    def __init__(self, *, cake: int = 12, pause: float = 0):
        self.cake, self.pause, self.count = cake, pause, 0

    def process(self, people: int) -> int:
        print("chatter")
        time.sleep(self.pause)
        self.count += 1
        return self.cake // people

    def close(self):
        print("closed")
        return {"count": self.count}
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nodes.py").write_text(NODES)
    nodes = [source("n", "int", [3, 4]), call("s", {"library": "nodes.py", "name": "Share"})]
    (tmp_path / "c.json").write_text(json.dumps({"nodes": nodes, "edges": ["n -> s"]}))


def pvp(*arguments):
    return subprocess.run([*PVP, *arguments], capture_output=True, text=True)


def test_only_results_reach_stdout_and_no_folder_is_made_for_nothing(tmp_path):
    done = pvp("run", "c.json", "--set", "s.cake=24")
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        {"item": 0, "s.int": 8},
        {"item": 1, "s.int": 6},
        {"stream": "n", "summary": {"s": {"count": 2}}},
    ]
    assert done.returncode == 0 and "chatter" in done.stderr and not (tmp_path / "runs").exists()


def test_a_failed_item_shows_the_users_frames_and_the_run_goes_on():
    done = pvp("run", "c.json", "--set", "n.source=[0, 6]")
    failed, good, _ = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, failed["error"]["node"], good["s.int"]) == (1, "s", 2)
    assert 'Node "s" failed on item 0' in done.stderr and "self.cake // people" in done.stderr
    assert done.stderr.count('File "') == 1


@pytest.mark.parametrize("command", ["check", "run"])
def test_five_mistakes_come_in_one_report(tmp_path, command):
    (tmp_path / "bad.json").write_text("""{nodes: [
        {name: "src", data: {type: "image", source: "nodes.p"}},
        {name: "n", data: {type: "int", source: 1}},
        {name: "soft", func: "blurr"},
        {name: "edges", func: "canny", params: {treshold1: 5}},
        {name: "more", func: "blur"},
        {name: "save", func: "write_images"},
      ], edges: ["src -> soft -> edges -> saev", "n -> more"]}""")
    done = pvp(command, "bad.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines() == [
        "bad.json has 5 problems:",
        '  node "soft": There is no function "blurr". Did you mean "blur"?',
        '  node "edges": "canny" has no parameter "treshold1". Did you mean "threshold1"?',
        '  edges[0]: There is no node "saev". Did you mean "save"?',
        '  edges[1]: "more.image" needs image, but "n.int" gives int.'
        " Feed it from another node, or put one between them that converts.",
        '  node "src": "nodes.p" does not exist. Did you mean "nodes.py"?',
    ]


def test_check_shows_the_resolved_graph():
    shown = pvp("check", "c.json", "--set", "s.cake=5").stdout
    assert all(line in shown for line in ["people <- n.int", "cake = 5", "Results: s.int", "2 items"])


def test_nodes_lists_and_explains_the_built_ins():
    assert "write_jsonl" in pvp("nodes").stdout
    assert '"stretch" | "letterbox" | "pad" | "center_crop"' in pvp("nodes", "classify").stdout
    wrong = pvp("nodes", "cany")
    assert wrong.returncode == 2 and 'Did you mean "canny"?' in wrong.stderr


def test_nodes_explains_those_of_a_file():
    Path("own.py").write_text("def scale(x: int, *, by: float = 2.5) -> float: ...")
    shown = pvp("nodes", "own.py").stdout
    assert shown.startswith("scale (") and "float = 2.5" in shown


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    wrong = pvp("check", "~nobody-here/c.json")
    assert wrong.returncode == 2 and '"~nobody-here/c.json" does not exist' in wrong.stderr


def test_ctrl_c_closes_the_nodes():
    arguments = ["run", "c.json", "--set", "s.pause=0.05", "--set", f"n.source={[1] * 500}"]
    with subprocess.Popen(
        [*PVP, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        _, errors = run.communicate()
    assert run.returncode == 130 and "closed" in errors and "Traceback" not in errors


def test_a_terminal_gets_a_progress_bar_and_a_pipe_still_gets_the_results():
    terminal, other_end = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.run([*PVP, "run", "c.json"], stdout=subprocess.PIPE, stderr=other_end, env=environment)
    shown = os.read(terminal, 65536)
    os.close(terminal)
    os.close(other_end)
    assert b"2/2" in shown and len(done.stdout.splitlines()) == 3


@pytest.mark.parametrize(
    ("arguments", "unused"), [(["--help"], "numpy pydantic rich"), (["run", "c.json"], "cv2 llvmlite rich")]
)
def test_heavy_imports_wait_until_needed(arguments, unused):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PVP[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and imported.isdisjoint(unused.split())


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert pvp("--version").stdout == f"pvp {project['version']}\n"
