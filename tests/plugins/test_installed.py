import os
import subprocess
import sys

import pytest
from doc_examples import install_package
from pipelines import call, source

import pvp

NODES = """
import pvp

@pvp.node
def triple(n: int) -> int:
    return 3 * n

@pvp.node
def blur(n: int) -> int:
    return n
"""
UNUSUAL = """
import enum, pathlib
import pvp

print("chatter")

class Speed(enum.Enum):
    SLOW, FAST = "slow", "fast"

@pvp.node
def a_rather_long_name(
    image: pvp.Image, *, speed: Speed = Speed.FAST, to: pathlib.Path = pathlib.Path("a"),
    sizes: tuple[int, ...] = (1, 2), anything=None,
) -> int:
    "Counts things."

def universal(data: pvp.DataBucket, params: pvp.Params): ...
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, text=NODES):
        (tmp_path / f"{name}.py").write_text(text)
        about = tmp_path / f"{name}-1.dist-info"
        about.mkdir()
        (about / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[pvp.nodes]\nnodes = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def load(func):
    return pvp.load({"nodes": [source("n", "int", 4), call("f", func)], "edges": ["n -> f"]})


def test_an_installed_node_is_found_by_its_bare_name(tmp_path, monkeypatch):
    install_package("docs/python.md", tmp_path, NODES)
    monkeypatch.syspath_prepend(tmp_path)
    with load("triple").run() as run:
        assert [result["f.int"] for result in run] == [12]
    with pytest.raises(pvp.PvpError, match='Did you mean "triple"'):
        load("tripel")


def test_installing_never_replaces_a_built_in(install):
    install("rival_nodes")
    with pytest.raises(pvp.PvpError, match="image"):
        load("blur")


def test_two_packages_with_one_name_are_an_error(install):
    install("first_nodes")
    install("second_nodes")
    with pytest.raises(pvp.PvpError, match='both "first_nodes" and "second_nodes"'):
        load("triple")


def nodes_command(folder, *arguments):
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pvp", "nodes", *arguments]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)


def test_the_command_lists_them_though_another_package_is_broken(install, tmp_path):
    install("broken", "import absent")
    install("plain")
    install("unusual", UNUSUAL)
    done = nodes_command(tmp_path)
    assert done.returncode == 0 and 'Warning: The module "broken"' in done.stderr
    assert "write_jsonl" in done.stdout and "chatter" not in done.stdout
    assert "From plain:\ntriple\nblur          (A built-in has this name" in done.stdout
    assert 'From unusual:\na_rather_long_name Counts things.\nuniversal     "universal" does' in done.stdout


def test_the_command_describes_one(install, tmp_path):
    install("plain")
    install("unusual", UNUSUAL)
    assert nodes_command(tmp_path, "a_rather_long_name").stdout.splitlines()[-4:] == [
        '  speed         "slow" | "fast" = "fast"',
        '  to            path = "a"',
        "  sizes         list[int] = [1, 2]",
        "  anything      any",
    ]
    assert "the config must" in nodes_command(tmp_path, "universal").stdout
    assert "ksize" in nodes_command(tmp_path, "blur").stdout
    assert 'Did you mean "triple"?' in nodes_command(tmp_path, "tripel").stderr
