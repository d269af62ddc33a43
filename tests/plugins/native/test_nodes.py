from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_plugins import opened

from pvp.errors import PvpError
from pvp.plugins.contract import ITEM, Declared, Mode
from pvp.values import SKIP, Item, Size


def test_outputs_come_in_declared_order_and_the_rest_are_dropped(values):
    inputs = {"b": "int", "a": "int"}
    assert opened(values, "add", inputs, {"twice": "int", "sum": "float"})(1, 2) == (6, 3.0)
    assert opened(values, "add", inputs, {"twice": "int"})(1, 2) == 6


def test_a_function_may_return_a_bucket_of_its_own(values):
    first = opened(values, "own_bucket", {"x": "json"}, {"y": "json"})
    assert [first(["a"]), first(["b"])] == [["a"], ["a"]]


def test_skips(values):
    skipper = opened(values, "skipper", {"x": "int"}, {"y": "int", "z": "image"})
    assert [skipper(1), skipper(0), skipper(2)] == [(1, SKIP), (SKIP, SKIP), (2, SKIP)]


@pytest.mark.parametrize(("x", "message"), [(0, "no good: é"), (1, "a literal"), (2, "not a std::exception")])
def test_an_exception_fails_one_call(values, x, message):
    thrower = opened(values, "thrower", {"x": "int"}, {"y": "image"})
    with pytest.raises(PvpError, match=message):
        thrower(x)
    assert thrower(3).shape == (64, 64)


@pytest.mark.parametrize(("parallel", "patience"), [(True, 20_000), (None, 30)])
def test_calls_overlap_only_if_parallel_even_from_two_nodes(values, parallel, patience):
    nodes = [opened(values, "meet", {"x": "int"}, {"y": "bool"}, parallel) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda meet: meet(patience), nodes)) == [bool(parallel)] * 2


def test_threads_do_not_mix_their_values(values):
    echo = opened(values, "echo_string", {"x": "string"}, {"y": "string"}, parallel=True)
    texts = [str(number) * 50 for number in range(2000)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, texts)) == texts


def test_a_function_describes_itself(values):
    greet = values.describe("greet", Declared())
    assert [(port.name, port.optional) for port in greet.inputs] == [("name", True), ("item", False)]
    assert (greet.inputs[1].type, greet.mode, greet.doc) == (ITEM, Mode.PARALLEL, "Greets.")
    defaults = {param.name: param.default for param in greet.params}
    assert defaults == {"greeting": "Hi, ", "box": Size(4, 4), "limit": None}
    process = greet.open(defaults, None).process
    assert [process(name, Item("@door", 0)) for name in ("Ada", None)] == ["Hi, Ada@door", "Hi, nobody@door"]


def test_a_class_has_state_for_each_instance_and_a_summary(values):
    total = values.describe("total", Declared())
    one, other = (total.open({"start": start}, None) for start in (0, 100))
    assert total.mode is Mode.STATEFUL
    assert [one.process(1), other.process(2), one.process(3)] == [1, 102, 4]
    assert [one.close(), other.close()] == [{"total": 4, "seen": [1, 3]}, {"total": 102, "seen": [2]}]
    with pytest.raises(PvpError, match="start is negative"):
        total.open({"start": -1}, None)


def test_a_class_needs_no_outputs_constructor_or_close(values):
    quiet = values.describe("quiet", Declared()).open({}, None)
    assert (quiet.process(1), quiet.close()) == (None, None)


def test_a_wrong_or_missing_description_is_explained(values):
    with pytest.raises(PvpError, match=r'description of "misdescribed".*Did you mean "image"'):
        values.describe("misdescribed", Declared())
    with pytest.raises(PvpError, match="does not describe its own ports"):
        values.describe("add", Declared())


def test_only_the_librarys_own_functions_are_nodes(values):
    assert {"add", "total"} <= set(values.names())
    assert [name for name in ("free", "a_variable", "pvp_finish", "_init", "add\0") if name in values] == []


def test_plain_c(plain):
    brighten = opened(plain, "brighten", {"image": "image"}, {"image": "image"}, by="2")
    assert brighten(np.uint8([[1, 2]])).tolist() == [[3, 4]]
    with pytest.raises(PvpError, match="Only 8 bits, not 16"):
        brighten(np.uint16([[1]]))
    with pytest.raises(PvpError, match='There is no parameter "by"'):
        opened(plain, "brighten", {"image": "image"}, {"image": "image"})(np.uint8([[1]]))
    with pytest.raises(PvpError, match='The output "y" was not set'):
        plain.describe("forgetful", Declared()).open({}, None).process()


def test_plain_c_with_state(plain):
    counter = plain.describe("counter", Declared()).open({}, None)
    results = [counter.process(), counter.process()]
    assert counter.close() == {"calls": 2}
    assert [result.tolist() for result in results] == [[1, 0], [2, 0]]
