"""What the page is told, against what an ordinary run gives."""

import json
import shlex

import cv2
import numpy as np
import pytest
from pipelines import call, column, source

import pvp
from pvp.cli.common import parse_settings
from pvp.view import evaluation

PHOTOS = source("src", "image", "photos")
ARITHMETIC = """
@pvp.node
def scale(x: int, *, by: int = 1) -> int:
    return x * by

@pvp.node
def place(x: int, item: pvp.Item) -> int:
    return item.index

@pvp.node
def add(a: int, b: int) -> int:
    return a + b

@pvp.node
def total(values: list[int]) -> int:
    return sum(values)

@pvp.node
class Running:
    def __init__(self, *, start: int = 0):
        self.sum = start

    def process(self, x: int) -> int:
        self.sum += x
        return self.sum
"""


def mine(name, func, **keys):
    return call(name, {"library": "mine.py", "name": func}, **keys)


def cards(preview, index=0, stream=None, **changes):
    look = preview.look(stream, index, changes)
    assert not look["refused"]
    return {card["name"]: card for card in look["nodes"]}


def texts(shown):
    return {name: card["outputs"][0]["text"] for name, card in shown.items()}


def ran(shown):
    return [name for name, card in shown.items() if card["ran"]]


def test_a_change_runs_only_what_is_downstream(preview_of):
    nodes = [source("n", "int", [2, 3]), *(mine(name, "scale") for name in "abcd")]
    preview = preview_of(nodes, "n -> a -> b -> c", "a -> d", code=ARITHMETIC)
    assert sorted(ran(cards(preview))) == [*"abcdn"]
    changed = cards(preview, **{"b.by": "5"})
    assert ran(changed) == ["b", "c"]
    assert texts(changed) == {"n": "2", "a": "2", "b": "10", "c": "10", "d": "2"}
    assert texts(cards(preview, 1, **{"b.by": "5"}))["c"] == "15"
    assert ran(cards(preview)) == []


@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_nodes_that_remember_agree_with_a_run_in_any_order(preview_of, tmp_path, monkeypatch, memory):
    monkeypatch.setattr(evaluation, "MEMORY_BYTES", memory)
    nodes = [source("n", "int", [3, 1, 4, 1, 5, 9, 2, 6]), mine("a", "scale"), mine("sum", "Running")]
    nodes += [mine("near", "total"), mine("loop", "add"), mine("at", "place"), mine("last", "scale")]
    edges = ["n -> a -> sum -> last", "a -> loop.a", "n -> at"]
    edges += [{"source": "sum", "receiver": "near", "window": [-1, 2]}]
    edges += [{"source": "loop", "receiver": "loop.b", "previous": True, "initial": 100}]
    preview = preview_of(nodes, *edges, code=ARITHMETIC)
    for changes in ({}, {"a.by": "2"}, {"a.by": "2", "sum.start": "7"}, {}):
        pipeline = pvp.load(tmp_path / "config.json", changes)
        expected = {name: column(pipeline, f"{name}.int") for name in ("near", "loop", "at", "last")}
        for index in (5, 0, 7, 6, 2):
            shown = texts(cards(preview, index, **changes))
            assert {name: int(shown[name]) for name in expected} == {k: x[index] for k, x in expected.items()}


def test_it_says_where_a_short_history_starts(preview_of):
    nodes = [source("n", "int", [1] * 20), mine("sum", "Running"), mine("at", "place")]
    preview = preview_of(nodes, "n -> sum", "n -> at", code=ARITHMETIC, history=4)
    assert preview.look(None, 10, {})["item"]["remembersFrom"] == 6
    assert texts(cards(preview, 10)) == {"n": "1", "sum": "5", "at": "10"}


def test_a_shared_class_remembers_too_and_a_failing_history_stops_nothing(preview_of):
    code = ARITHMETIC.replace("@pvp.node\nclass", "@pvp.node(shared=True)\nclass").replace(
        "x * by", "x // by"
    )
    nodes = [source("n", "int", [1] * 200), mine("a", "scale"), mine("sum", "Running")]
    preview = preview_of(nodes, "n -> a -> sum", code=code, history=200)
    assert [texts(cards(preview, index))["sum"] for index in (9, 2)] == ["10", "3"]
    assert cards(preview, 199, **{"a.by": "0"})["a"]["state"] == "failed"


def test_flags_reach_into_subgraphs_and_lists(preview_of, tmp_path):
    inner = {"inputs": {"x": "int"}, "outputs": {"y": "it's"}, "nodes": [mine("it's", "scale")]}
    (tmp_path / "inner.json").write_text(json.dumps({**inner, "edges": ["x -> it's"]}))
    subgraph = {"library": "inner.json"}
    nodes = [source("n", "list[int]", [[1, 2]]), mine("each", "scale", for_each="x"), mine("sum", "total")]
    nodes += [call("mapped", subgraph, for_each="x"), call("plain", subgraph)]
    preview = preview_of(nodes, "n -> each -> mapped -> sum -> plain", code=ARITHMETIC)
    keys = [control["key"] for card in cards(preview).values() for control in card["controls"]]
    changes = dict(zip(keys, "235", strict=True))
    assert texts(cards(preview, **changes))["plain/it's"] == "90"
    flags = shlex.split(preview.look(None, 0, changes)["flags"])
    assert column(pvp.load(tmp_path / "config.json", parse_settings(flags[1::2])), "plain.y") == [90]


def test_no_path_or_library_can_be_changed(preview_of, tmp_path):
    code = """
from typing import Literal
@pvp.node
def typed(image: pvp.Image, *, text: str = "a", path: pathlib.Path | None = None, anything=None, number=3,
          files: list[pvp.InputFile] = [], either: int | str = 1, word: Literal["a", "b"] | int = "a") -> int:
    return 0

def universal(data, params):
    return {"out": 0}
"""
    ports = {"data": {"image": "image"}, "output": {"out": "int"}}
    nodes = [PHOTOS, mine("a", "typed"), call("save", "write_images", params={"folder": "out"})]
    nodes += [
        mine("b", "universal", params={"url": "rtsp://me:hunter2@cam/1?key=hunter2", "n": [1]}, **ports)
    ]
    preview = preview_of(nodes, "src -> a, b, save", code=code)
    fixed = ["src.source", "a.library", "a.text", "a.path", "a.anything", "a.files", "a.either", "b.url"]
    for text in ("mine.py", '["mine.py"]', '{a: "mine.py"}', "1", "null", "[]"):
        keys = [*fixed, "b.new", "save.folder", *["a.number", "a.word", "b.n"] * ("mine" in text)]
        look = preview.look(None, 0, dict.fromkeys(keys, text))
        assert (list(look["refused"]), look["flags"]) == (keys, "")
    look = preview.look(None, 0, {"a.number": "4", "a.word": "b", "b.n": "[2,3]"})
    assert look["flags"] == "--set a.number=4 --set a.word=b --set 'b.n=[2,3]'"
    assert "hunter2" not in json.dumps(look)


def test_controls_come_from_types(preview_of):
    nodes = [PHOTOS, call("soft", "blur"), call("edges", "canny"), call("c", "contours"), call("n", "nms")]
    preview = preview_of(nodes, "src -> soft -> edges -> c -> n")
    controls = {each["key"]: each for card in cards(preview).values() for each in card["controls"]}
    kinds = {
        "soft.ksize": "size",
        "edges.aperture": "choice",
        "edges.l2_gradient": "switch",
        "n.overlap": "float",
    }
    assert {key: controls[key]["kind"] for key in kinds} == kinds
    assert controls["edges.aperture"]["choices"] == ["3", "5", "7"]
    assert (controls["n.overlap"]["ge"], controls["n.overlap"]["le"]) == (0, 1)
    assert "less than or equal to 1" in preview.look(None, 0, {"n.overlap": "2"})["refused"]["n.overlap"]


def test_sinks_never_run(preview_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = '@pvp.node(sink=True)\ndef touch(image: pvp.Image) -> None:\n    open("touched", "w")'
    nodes = [PHOTOS, mine("a", "touch"), call("b", "write_video"), call("c", "write_images")]
    nodes += [call("tiles", "tile"), mine("d", "touch", for_each="image")]
    preview = preview_of(nodes, "src -> a, b, c, tiles", "tiles.tiles -> d", code=code)
    assert [cards(preview, 1)[name]["state"] for name in "abcd"] == ["sink"] * 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "mine.py", "photos"]


def test_failures_stay_with_their_nodes(preview_of, tmp_path):
    code = (
        "class Shy:\n    def __init__(self): 1 / 0\n    def process(self, image: pvp.Image) -> pvp.Image: ..."
    )
    nodes = [PHOTOS, mine("shy", "Shy"), call("after", "blur"), call("beside", "blur")]
    preview = preview_of(nodes, "src -> shy -> after", "src -> beside", code=code)
    shown = cards(preview)
    assert [shown[name]["state"] for name in ("shy", "after", "beside")] == ["failed", "blocked", "done"]
    assert "ZeroDivisionError" in shown["shy"]["error"]["message"]
    (tmp_path / "photos/1.png").write_bytes(b"not a picture")
    assert [card["state"] for card in cards(preview, 1).values()] == ["failed", *["blocked"] * 3]


def test_edits_are_picked_up_and_a_plugin_is_run_once_for_each(preview_of, tmp_path):
    code = ARITHMETIC + 'with open(__file__ + ".log", "a") as log: log.write("x")\n'
    preview = preview_of([source("n", "int", 2), mine("a", "scale")], "n -> a", code=code)
    assert texts(cards(preview, **{"a.by": "3"}))["a"] == "6"
    assert (preview.version(), (tmp_path / "mine.py.log").read_text()) == (0, "x")
    plugin, good = tmp_path / "mine.py", (tmp_path / "mine.py").read_text()
    plugin.write_text("def broken(")
    assert preview.version() == 1
    assert "SyntaxError" in preview.look(None, 0, {})["problems"]
    plugin.write_text(good.replace("x * by", "x ** by"))
    assert texts(cards(preview, **{"a.by": "3"}))["a"] == "8"
    assert not preview.look(None, 0, {})["problems"]


def test_each_stream_has_its_own_values(preview_of):
    nodes = [source("n", "int", {"a": [1], "b": [2, 3]}), mine("x", "scale", per_stream={"b": {"by": 10}})]
    preview = preview_of(nodes, "n -> x", code=ARITHMETIC)
    assert [texts(cards(preview, 1, stream))["x"] for stream in "aba"] == ["1", "30", "1"]


def test_detections_are_drawn_on_the_image_that_they_belong_to(preview_of, tmp_path):
    nodes = [PHOTOS, call("half", "resize", params={"scale": 0.5}), call("c", "contours"), call("n", "nms")]
    preview = preview_of(nodes, "src -> half -> c -> n")
    picture = preview.picture(cards(preview)["n"]["outputs"][0]["picture"])
    half = cv2.resize(cv2.imread(tmp_path / "photos/0.png"), (32, 24))
    drawn = cv2.imdecode(np.frombuffer(picture.png(720), np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(drawn[2:-2, 2:-2], half[2:-2, 2:-2])
    assert len(np.unique(drawn[0], axis=0)) == 1
