import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from pipelines import call, double, load, source, subtract

from pvp.pipeline.diagrams import to_dot, to_mermaid

ODD = '<b>"x" \\N &amp; #35; `y` __z__ é'


@pytest.fixture
def graph():
    nodes = [source("end", "int", 1), call(ODD, double), call("graph", subtract)]
    edges = [{"source": "end", "receiver": [ODD, "graph.a"]}]
    return load(nodes, *edges, {"source": ODD, "receiver": "graph.b", "previous": True}).graph


@pytest.mark.skipif(not shutil.which("dot"), reason="install Graphviz")
def test_graphviz_draws_the_names_as_written(graph):
    svg = subprocess.run(["dot", "-Tsvg"], input=to_dot(graph).encode(), capture_output=True, check=True)
    words = [text.text for text in ElementTree.fromstring(svg.stdout).iterfind(".//{*}text")]
    labels = ["int → x", "int → a", "int → b (previous)"]
    assert sorted(words) == sorted(["end", "source", ODD, "double", "graph", "subtract", *labels])


def test_mermaid_gets_marks_only_as_entity_codes(graph):
    text = to_mermaid(graph)
    (label,) = re.findall(r'\["(.*)<br>double"\]', text)
    assert not set(label) & set('<>"`&\\')
    assert html.unescape(label.replace("#", "&#")) == ODD
    assert (text.count(" -->|"), text.count(" -.->|")) == (2, 1)
