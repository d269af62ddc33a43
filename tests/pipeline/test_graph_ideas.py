"""for_each, edges through time, subgraphs and batches, as a user writes them."""

import json
import threading

import pytest
from pipelines import call, column, double, load, problems, results, source, subtract

import pvp
from pvp import SKIP

N, LISTS = source("n", "int"), source("l", "list[int]")


@pvp.node
def odd_only(x: int) -> int:
    if x < 0:
        raise ValueError(f"got {x}")
    return x if x % 2 else SKIP


def test_for_each_zips_repeats_and_keeps_the_place_of_a_skip():
    nodes = [LISTS, source("n", "int", 1), call("o", odd_only, for_each="x")]
    nodes += [call("zip", subtract, for_each=["a", "b"]), call("rep", subtract, for_each="a")]
    pipeline = load(nodes, "l -> o -> zip.a, rep.a", "l -> zip.b", "n -> rep.b")
    assert [dict(result) for result in results(pipeline, {"l": [[], [3, 4, 5]]})] == [
        {"zip.int": [], "rep.int": []},
        {"zip.int": [0, SKIP, 0], "rep.int": [2, SKIP, 4]},
    ]


def test_the_earliest_failed_element_fails_the_item():
    pipeline = load([LISTS, call("o", odd_only, for_each="x")], "l -> o")
    bad, good = results(pipeline, {"l": [[1, 1, *range(-50, 0)], [1]]})
    assert (bad.error.node, bad.error.message) == ("o", "element 2: ValueError: got -50")
    assert good["o.int"] == [1]


def test_idle_workers_share_the_elements_of_one_item():
    three = threading.Barrier(3, timeout=10)

    @pvp.node
    def meet(x: int, item: pvp.Item) -> int:
        three.wait()
        return x + item.element[0]

    pipeline = load([LISTS, call("m", meet, for_each="x")], "l -> m")
    assert column(pipeline, "m.int", {"l": [[10, 20, 30]]}, workers=3) == [[10, 21, 32]]


def test_nothing_stateful_goes_inside_for_each():
    class Count:
        def process(self, x: int) -> int: ...

    assert "remembers earlier items" in problems([LISTS, call("c", Count, for_each="x")], "l -> c")[0]


def test_previous_closes_a_cycle_and_lets_no_skip_or_error_across():
    back = {"source": "s", "receiver": "s.a", "previous": True, "initial": 100}
    pipeline = load([N, call("o", odd_only), call("s", subtract)], "n -> o -> s.b", back)
    got = results(pipeline, {"n": [1, 2, -1, 3]})
    assert [result.get("s.int") for result in got if not result.error] == [99, None, 96]


def test_a_window_is_shorter_at_the_ends_of_each_stream():
    pipeline = load([N, call("d", double, for_each="x")], {"source": "n", "receiver": "d", "window": [-1, 2]})
    got = column(pipeline, "d.int", {"n": {"a": [1, 2, 3, 4], "b": [5]}}, workers=1)
    assert got == [[2, 4, 6], [2, 4, 6, 8], [4, 6, 8], [6, 8], [10]]


def test_gate_makes_skips_and_first_of_takes_the_first_listed():
    nodes = [
        N,
        source("open", "bool", [True, False]),
        call("g", "gate"),
        call("d", double),
        call("f", "first_of"),
    ]
    pipeline = load(nodes, "n, open -> g", "n -> d", "g, d -> f")
    assert column(pipeline, "f.value", {"n": [1, 5]}) == [1, 10]


@pytest.fixture
def subgraph(tmp_path):
    (tmp_path / "lib.py").write_text("def scale(x: int, *, by: int) -> int: return 100 // x * by")

    def write(name, **config):
        (tmp_path / name).write_text(json.dumps(config))
        return {"library": tmp_path / name}

    write(
        "scale.json",
        inputs={"x": "int"},
        outputs={"y": "s"},
        params={"by": 1},
        nodes=[call("s", {"library": "lib.py", "name": "scale"}, params={"by": "$by"})],
        edges=["x -> s"],
    )
    return write


def test_subgraphs_take_parameters_nest_and_map(subgraph):
    outer = subgraph(
        "outer.json",
        inputs={"xs": "list[int]"},
        outputs={"ys": "each.y"},
        params={"times": None},
        nodes=[call("each", {"library": "scale.json"}, params={"by": "$times"}, for_each="x")],
        edges=["xs -> each"],
    )
    config = {"nodes": [source("l", "list[list[int]]"), call("o", outer, for_each="xs")], "edges": ["l -> o"]}
    good, bad = results(pvp.load(config, set={"o.times": 3}), {"l": [[[100, 50], []], [[1], [1, 0]]]})
    assert good["o.ys"] == [[3, 6], []]
    assert bad.error.node == "o/each/s" and bad.error.message.startswith("element 1: element 1: Zero")
    assert 'needs the parameter "times"' in problems(config["nodes"], "l -> o")[0]


def test_one_subgraph_serves_twice(subgraph, tmp_path):
    func = {"library": tmp_path / "scale.json"}
    pipeline = load([N, call("a", func), call("b", func, params={"by": 7})], "n -> a -> b")
    good, bad = results(pipeline, {"n": [2, 200]})
    assert (dict(good), bad.error.node) == ({"b.y": 14}, "b/s")


def test_a_subgraph_cannot_contain_itself(subgraph):
    func = subgraph("self.json", nodes=[call("again", {"library": "self.json"})])
    (problem,) = problems([call("s", func)])
    assert 'self.json, node "again"' in problem and "contains itself" in problem


@pytest.mark.parametrize("mapped", [False, True])
def test_a_batch_is_whatever_is_ready_and_a_bad_member_fails_alone(mapped):
    sizes = []

    @pvp.node(parallel=True)
    class Invert:
        def process(self, x: int) -> float:
            return 1 / x

        def process_batch(self, xs):
            sizes.append(len(xs))
            return [1 / x for x in xs]

    if mapped:
        pipeline = load([LISTS, call("i", Invert, batch=4, for_each="x")], "l -> i")
        assert column(pipeline, "i.float", {"l": [[1, 2, 4, 5, 8, 10]]}) == [[1, 0.5, 0.25, 0.2, 0.125, 0.1]]
        assert sorted(sizes) == [2, 4]
    else:
        got = results(load([N, call("i", Invert, batch=4)], "n -> i"), {"n": range(-20, 20)}, workers=1)
        assert [result["i.float"] for result in got if not result.error] == [
            1 / x for x in range(-20, 20) if x
        ]
        assert max(sizes) == 4
