from typing import NamedTuple

import pytest
from pipelines import call, column, double, load, problems, source, subtract

import pvp

NUMBERS = [source("n", "int", 10), source("m", "int", 3)]


class Parts(NamedTuple):
    b: int
    a: int
    note: str


@pvp.node
def split(x: int) -> Parts:
    return Parts(1, x, "hi")


@pvp.node
def repeat(text: str, times: int, end: float | None = None) -> str:
    return text * times + ("" if end is None else str(end))


@pytest.mark.parametrize(
    ("extra", "edges", "expected"),
    [
        ([{"name": "j", "type": "join"}], ["n, m -> j -> s"], 7),
        ([{"name": "j", "type": "join"}], ["m -> j", "n -> j", "j -> s"], -7),
        ([], ["m -> s.a", "n -> s.b"], -7),
        ([], ["n -> s", "m -> s.a"], -7),
        ([call("p", split)], ["n -> p -> s"], 9),
        ([call("p", split)], ["n -> p", "p.b -> s.a", "m -> s"], -2),
        ([source("b", "int", 1), source("a", "int", 5)], ["b, a -> s"], 4),
    ],
)
def test_ports_pair_by_order_in_a_join_and_otherwise_by_name(extra, edges, expected):
    assert column(load([*NUMBERS, *extra, call("s", subtract)], *edges), "s.int") == [expected]


def test_ports_pair_by_type_where_only_one_way_fits():
    nodes = [source("t", "string", "ab"), source("n", "int", 2), source("f", "float", 0.5), call("r", repeat)]
    assert column(load(nodes, "n, t -> r"), "r.string") == ["abab"]
    assert column(load(nodes, "f, n, t -> r"), "r.string") == ["abab0.5"]


def test_a_join_may_be_of_any_width():
    def total(*values: int) -> list[int]:
        return list(values)

    nodes = [*(source(f"n{at}", "int", at) for at in range(300)), {"name": "j", "number_of_source": 300}]
    edge = {"source": [f"n{at}" for at in range(300)], "receiver": "j"}
    assert column(load([*nodes, call("t", total)], edge, "j -> t"), "t.list") == [list(range(300))]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ([call("s", subtract)], ["n, m -> s"], 'Name the ports, as in "n.int -> s.a"'),
        ([call("d", double)], ["n, m -> d"], 'one free input, "x", but edges bring "n.int" and "m.int"'),
        ([call("s", subtract)], ["n -> s"], "more than one way"),
        ([call("s", subtract)], ["n -> s.a"], 'Nothing feeds its input "b"'),
        ([call("s", subtract)], ["n -> s.a", "m -> s.a"], 'already fed by "n.int"'),
        ([call("d", double)], ["n -> d.xx"], 'no input "xx". Did you mean "x"?'),
        ([call("d", double)], ["n.itn -> d"], 'no output "itn". Did you mean "int"?'),
        ([call("twice", double)], ["n -> twise"], 'no node "twise". Did you mean "twice"?'),
        ([call("b", "blur")], ["n -> b"], '"b.image" needs image, but "n.int" gives int'),
        ([call("b", "blurr")], ["n -> b"], 'no function "blurr". Did you mean "blur"?'),
        ([call("d", double), call("e", double)], ["d -> e -> d"], "cycle: d -> e -> d"),
        ([call("d", double)], ["n - d"], 'Write it as "source -> receiver"'),
        ([], ["n -> m"], '"m" is a source'),
        ([source("n", "int", 1)], [], 'The name "n" is used more than once'),
        ([source("k", "int", 10.5)], [], "10.5 will not do"),
        ([source("k", "int", True)], [], "should be a number"),
        ([source("k", "itn", 1)], [], 'no type "itn". Did you mean "int"?'),
        ([source("k", "int", [1, 2]), source("l", "int", [1])], [], '"k" has 2 and "l" has 1'),
        ([{"name": "j", "number_of_source": 3}], ["n, m -> j"], "is 3, but edges bring it 2"),
        ([{"name": "j", "type": "join"}, call("d", double)], ["n, m -> j -> d"], "has room for 1"),
        ([call("d", double, params={"x": 1})], ["n -> d"], "That is an input"),
        ([call("d", double, output={"y": "image"})], ["n -> d"], 'declares the output "y" as image'),
        ([call("d", double, per_stream={"nn": {}})], ["n -> d"], 'no stream "nn". Did you mean "n"?'),
        ([call("d", double, for_each="y")], ["n -> d"], '"for_each" names "y"'),
        ([call("d", double)], [{"source": "n", "receiver": "d", "window": [0, 1]}], 'Add "for_each": "x"'),
        (
            [
                call("d", {"library": "gone.py", "name": "f"}),
                call("e", "g", data={"x": "int"}, output={"y": "int"}),
            ],
            ["n -> d -> e"],
            "does not exist",
        ),
        ([source("i", "image"), call("c", "classify")], ["i -> c"], 'needs the parameter "model"'),
        (
            [source("i", "image"), call("c", "infer", params={"model": "no.onnx"})],
            ["i -> c"],
            "does not exist",
        ),
        ([source("i", "image"), call("b", "blur", params={"ksize": 0})], ["i -> b"], "at least 1"),
    ],
)
def test_one_mistake_gives_one_problem(nodes, edges, message):
    (problem,) = problems([*NUMBERS, *nodes], *edges)
    assert message in problem


def test_look_ahead_must_fit_the_bound_and_stay_off_cycles():
    def first(values: list[int], other: int = 0) -> int:
        return values[0]

    nodes = [source("n", "int", [1, 2]), call("f", first), call("d", double)]
    window = {"source": "n", "receiver": "f", "window": [-1, 2]}
    assert "at least 3" in problems(nodes, window, "f -> d", max_in_flight=2)[0]
    loop = [
        {"source": "d", "receiver": "f", "window": [0, 1]},
        {"source": "f", "receiver": "d", "previous": True},
    ]
    assert "wait for itself" in problems(nodes, *loop)[0]


def test_a_bare_func_comes_from_a_named_library_before_the_built_ins(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(
            "def blur(x: int) -> int: return -x\ndef same(x: int) -> int: return x"
        )
    one, two = ({"library": tmp_path / f"{name}.py", "name": "same"} for name in "ab")
    nodes = [NUMBERS[0], call("one", one), call("b", "blur")]
    assert column(load(nodes, "n -> one -> b"), "b.int") == [-10]
    assert '"blur" is in both' in problems([*nodes, call("two", two)], "n -> one -> two -> b")[0]


def test_a_library_that_fails_to_load_shows_its_own_line(tmp_path):
    (tmp_path / "bad.py").write_text("x = 1\nimport not_installed\n")
    (problem,) = problems([call("f", {"library": tmp_path / "bad.py", "name": "f"})])
    assert "not_installed" in problem and "line 2" in problem and "python.py" not in problem


def test_source_code_as_a_library_is_told_how_to_build():
    (problem,) = problems([call("f", {"library": "sharp.cpp", "name": "f"})])
    assert "pvp build sharp.cpp -o libsharp.so" in problem


def test_set_is_checked_too():
    config = {"nodes": [NUMBERS[0], call("d", double)], "edges": ["n -> d"]}
    with pytest.raises(pvp.ConfigError) as caught:
        pvp.load(config, set={"dd.x": 1, "n.sorce": 1, "d.y": 1, "d": 1})
    assert len(caught.value.problems) == 4


def test_one_mistake_does_not_hide_another():
    nodes = [
        *NUMBERS,
        call("a", {"library": "gone.so", "name": "f"}),
        call("b", "nowhere"),
        call("c", double),
    ]
    found = problems([*nodes, {"name": "d", "func": "blur", "batch": 0}], "n -> a -> b", "m => d")
    expected = ['"batch" will not do', "is not an edge", "gone.so", 'no function "nowhere"', 'its input "x"']
    assert len(found) == 5 and all(part in problem for part, problem in zip(expected, found))
