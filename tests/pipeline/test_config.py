import json
from types import MappingProxyType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import call, column, problems, source

import pvp
from pvp.pipeline.config import Given

NODES = """
from pathlib import Path
import pvp

@pvp.node
def scale(x: int, *, by: int = 1) -> int:
    return x * by

@pvp.node
def show(*, path: Path = Path("x"), name: str = "") -> str:
    return f"{path} {name}"
"""
LONG = """// The long form.
{"nodes": [
  {"name": "n", "type": "source", "data": {"type": "int", "source": "10"}},
  {"name": "s", "type": "function", "func": {"library": "nodes.py", "name": "scale"},
   "data": [{"type": "int", "name": "x"}], "params": [{"type": "int", "name": "by", "value": 3}],
   "output": [{"name": "int", "type": "int"}]}],
 "edges": [{"source": ["n"], "receiver": ["s"]}]}"""
SHORT = """{nodes: [{name: 'n', data: {type: 'int', source: 10}},
  {name: 's', func: {library: 'nodes.py', name: 'scale'}, params: {by: 3}},], edges: ['n -> s']}"""
YAML = """
nodes:
  - {name: n, data: {type: int, source: 10}}
  - name: s
    func: {library: nodes.py, name: scale}
    params: {by: 3}
edges:
  - n -> s
"""
SHOW = "{nodes: [{name: 's', func: {library: 'nodes.py', name: 'show'}, params: %s}]}"


@pytest.fixture
def write(tmp_path):
    (tmp_path / "nodes.py").write_text(NODES)

    def write(text, name="config.json"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(("text", "name"), [(LONG, "a.json"), (SHORT, "a.json5"), (YAML, "a.YAML")])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_every_form_means_the_same(write, text, name, saved):
    path = write(saved(text), name)
    assert column(pvp.load(path), "s.int") == [30]
    assert column(pvp.load(path, set={"s.by": 5, "n.source": [1, 2]}), "s.int") == [5, 10]


@pytest.mark.parametrize("word", ["no", "on", "2024-01-01", "1:30"])
def test_yaml_is_version_1_2(write, word):
    path = write(f"nodes: [{{name: n, data: {{type: string, source: {word} }} }}]", "a.yaml")
    assert column(pvp.load(path), "n.string") == [word]


def test_yaml_merges_may_be_overridden(write):
    text = "nodes:\n- &a {name: a, data: {type: int, source: 1}}\n- {<<: *a, name: b}"
    assert column(pvp.load(write(text, "a.yml")), "b.int") == [1]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (
            SHORT.replace("by: 3", "by: 3, by: 4"),
            "a.json",
            'node "s": "by" is given more than once in "params"',
        ),
        (YAML + "edges: []", "a.yaml", '"edges" is given more than once'),
        (SHORT.replace("10}},", "10}}"), "a.json", "at line 2"),
        (YAML.replace("    func", "\tfunc"), "a.yaml", "line 5.*not tabs"),
        (SHORT.encode("utf-16"), "a.json", "not UTF-8"),
        ("", "a.json", "is empty"),
        ("[]", "a.json", "should be an object"),
        ("{version: 2}", "a.json", "Upgrade"),
        ("[" * 5000, "a.json", "nests deeper"),
        (
            "a0: &a0 [0]" + "".join(f"\na{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(30)),
            "a.yaml",
            "values",
        ),
        (" " * 5_000_000, "a.json", "over 4 MB"),
    ],
    ids=range(11),
)
def test_a_faulty_file_is_named_with_its_cause(write, text, name, message):
    with pytest.raises(pvp.PvpError, match=message):
        pvp.load(write(text, name))


def test_paths_start_from_the_config_but_those_of_set_from_the_current_folder(write, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PLACE", "far")
    monkeypatch.setenv("HOME", "/home/me")
    path = write(SHOW % "{path: '${PLACE}/a'}")
    assert column(pvp.load(path), "s.string") == [f"{tmp_path}/far/a "]
    assert column(pvp.load(path, set={"s.path": "b"}), "s.string") == [f"{tmp_path}/here/b "]
    assert column(pvp.load(path, set={"s.path": "~/c"}), "s.string") == ["/home/me/c "]
    with pytest.raises(pvp.ConfigError, match="UNSET_PLACE, which is not set"):
        pvp.load(path, set={"s.path": "${UNSET_PLACE}/c"})


@pytest.mark.parametrize("text", ["1.10", "true", "007", "a b", "[1]"])
def test_set_keeps_text_for_a_string(write, text):
    assert column(pvp.load(write(SHOW % "{}"), set={"s.name": Given.typed(text)}), "s.string") == [
        f"x {text}"
    ]


def test_a_misspelt_type_only_warns(write):
    pipeline = pvp.load(write(LONG.replace('"function"', '"funcntion"')))
    assert "funcntion" in str(pipeline.warnings[0])
    assert column(pipeline, "s.int") == [30]


def test_a_misspelt_key_is_one_problem():
    nodes = [source("src", "image"), {"name": "b", "fucn": "blur"}]
    assert problems(nodes, "src -> b") == ['node "b": There is no key "fucn". Did you mean "func"?']


WHOLE = {
    "nodes": [
        source("a", "image"),
        {"name": "j", "type": "join", "number_of_source": 1},
        call("b", "blur", params={"ksize": 3}, data={"image": "image"}, per_stream={"a": {"ksize": 1}}),
        call(
            "c",
            {"name": "canny"},
            params=[{"name": "threshold1", "type": "int", "value": 1}],
            for_each="image",
        ),
    ],
    "edges": ["a -> j -> b", {"source": ["b"], "receiver": ["c"], "window": [-1, 1]}],
    "outputs": {"edges": "c"},
}
words = st.sampled_from(
    ["", "a", "b", "j", "c.image", "j -> j", "name", "type", "int", "list[", "$x", "a.b.c"]
)
junk = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.floats() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)


def places(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [place for key, child in children for place in [(value, key), *places(child)]]


@settings(max_examples=400)
@given(st.integers(0, len(places(WHOLE)) - 1), junk)
def test_junk_anywhere_gives_a_report_or_a_graph(at, value):
    config = json.loads(json.dumps(WHOLE))
    holder, key = places(config)[at]
    holder[key] = value
    try:
        assert pvp.load(config).graph.nodes
    except pvp.ConfigError as error:
        assert error.problems


def test_read_only_mappings_serve_as_dicts():
    soft = MappingProxyType({"name": "soft", "func": "blur", "params": MappingProxyType({"ksize": 7})})
    nodes = {"name": "src", "data": {"type": "image"}}, soft
    (node,) = pvp.load({"nodes": nodes, "edges": ["src -> soft"]}).graph.nodes
    assert node.params == {"ksize": (7, 7)}
