import pytest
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


def test_an_installed_node_is_found_by_its_bare_name(install):
    install("offered_nodes")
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
