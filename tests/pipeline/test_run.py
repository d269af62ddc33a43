import itertools
import queue
import threading
import time
import weakref

import cv2
import numpy as np
import pytest
from pipelines import call, column, double, load, results, source, subtract

import pvp
from pvp import SKIP

N = source("n", "int")


@pvp.node
def fussy(x: int) -> int:
    if x == 2:
        raise ValueError("not two")
    return SKIP if x == 3 else x


@pvp.node
class Total:
    def __init__(self, *, start: int = 0):
        self.seen = [start]

    def process(self, x: int) -> list[int]:
        self.seen.append(x)
        return self.seen

    def close(self):
        return sum(self.seen)


@pytest.fixture(autouse=True)
def no_thread_outlives_its_run():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("pvp-")]


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_many_cheap_items_keep_their_order_through_a_diamond(workers):
    nodes = [N, call("d", double), call("e", double, parallel=False), call("s", subtract)]
    pipeline = load(nodes, "n -> d -> e -> s.a", "n -> s.b")
    assert column(pipeline, "s.int", {"n": iter(range(5000))}, workers=workers) == list(range(0, 15000, 3))


def test_errors_and_skips_flow_on_and_only_an_optional_port_stops_a_skip():
    def fallback(x: int = -1) -> int:
        return x

    pipeline = load([N, call("f", fussy), call("d", double), call("o", fallback)], "n -> f -> d, o")
    one, two, three = results(pipeline, {"n": [1, 2, 3]})
    assert (dict(one), one.error, dict(three)) == ({"d.int": 2, "o.int": 1}, None, {"o.int": -1})
    for key in ("d.int", "o.int"):
        with pytest.raises(pvp.ItemError, match='Node "f" failed on item 1: ValueError: not two'):
            two[key]
    assert "in fussy" in two.error.traceback and "pvp chain" not in two.error.traceback


def test_wait_does_not_hide_failures():
    with pytest.warns(UserWarning, match="1 of 3 items failed"):
        run = load([N, call("f", fussy)], "n -> f").run({"n": [1, 2, 3]}).wait()
    assert (run.items, run.failed) == (3, 1)


def test_two_branches_of_one_item_run_side_by_side():
    both = threading.Barrier(2, timeout=10)

    @pvp.node
    def meet(x: int) -> int:
        return both.wait()

    (result,) = results(load([N, call("a", meet), call("b", meet)], "n -> a, b"), {"n": 1})
    assert set(result.values()) == {0, 1}


def test_a_universal_function_gets_one_call_at_a_time_in_order_across_streams():
    inside, seen = threading.Lock(), []

    @pvp.node
    def jitter(x: int) -> int:
        time.sleep(x % 3 / 1000)
        return x

    def note(data, params):
        assert inside.acquire(blocking=False)
        time.sleep(0.0005)
        seen.append(data.get_int("x"))
        inside.release()

    pipeline = load([N, call("j", jitter), call("u", note, data={"x": "int"})], "n -> j -> u")
    results(pipeline, {"n": {"a": range(30), "b": range(100, 130)}}, workers=4)
    assert sorted(seen, key=lambda x: x >= 100) == [*range(30), *range(100, 130)]


def test_a_stateful_node_has_an_instance_parameters_and_a_summary_for_each_stream():
    streams = {"a": [1, 2], "b": [3], "c": []}
    pipeline = load(
        [source("n", "int", streams), call("t", Total, per_stream={"b": {"start": 10}})], "n -> t"
    )
    with pipeline.run(workers=2) as run:
        lists = sorted((result.item.stream, result["t.list"]) for result in run)
    assert lists == [("a", [0, 1]), ("a", [0, 1, 2]), ("b", [10, 3])]
    assert run.summaries == {"a": {"t": 3}, "b": {"t": 13}, "c": {"t": 0}}


@pytest.mark.parametrize(("limit", "most"), [(1, 1), (3, 3), (None, 8)])
def test_a_slow_consumer_holds_back_the_source(limit, most):
    read = []
    endless = (read.append(x) or x for x in itertools.count())
    with load([N, call("d", double)], "n -> d", max_in_flight=limit).run({"n": endless}, workers=2) as run:
        for taken, _ in zip(range(30), run):
            time.sleep(0.002)
            assert len(read) - taken <= most


def test_an_input_may_wait_for_the_result_before_it():
    answered = threading.Semaphore(0)

    def questions():
        for x in range(2000):
            yield x
            assert answered.acquire(timeout=10)

    with load([N, call("d", double)], "n -> d").run({"n": questions()}) as run:
        for _ in run:
            answered.release()
    assert run.items == 2000


def test_the_consumer_may_wait_for_the_input_to_take_more():
    asked = queue.Queue(maxsize=1)
    numbers = itertools.chain(range(8), iter(asked.get, None))
    with load([N, call("d", double)], "n -> d", max_in_flight=8).run({"n": numbers}, workers=2) as run:
        for more, _ in zip([*range(20), None], run):
            time.sleep(0.005)
            asked.put(more, timeout=10)
        run.wait()
    assert run.items == 28


def test_a_result_is_not_held_back_behind_a_backlog():
    seen = threading.Event()
    waiting = pvp.node(lambda x: time.sleep(0.01) if x == 0 else seen.wait(10))
    with load([N, call("w", waiting)], "n -> w").run({"n": range(8)}, workers=1) as run:
        next(run)
        seen.set()
        assert all(result["w.value"] for result in run)


def test_stopping_does_not_wait_for_the_rest_of_a_parcel():
    slow_calls, turned = [], threading.Event()

    @pvp.node
    def turning(x: int) -> int:
        if x >= 5000:
            slow_calls.append(x)
            turned.set()
            time.sleep(0.05)
        return x

    run = load([N, call("t", turning)], "n -> t").run({"n": range(9000)}, workers=1)
    stopper = threading.Thread(target=lambda: turned.wait(20) and run.interrupt())
    stopper.start()
    run.wait()
    stopper.join()
    assert 1 <= len(slow_calls) < 10


def test_a_stream_that_breaks_is_an_error_after_the_rest_are_done():
    def broken():
        yield 1
        raise OSError("unplugged")

    run = load([N], max_in_flight=2).run({"n": {"bad": broken(), "good": range(20)}})
    with pytest.raises(pvp.RunError, match='"bad" stopped early: OSError: unplugged'):
        run.wait()
    assert run.items == 21


def test_iterators_of_unequal_length_are_an_error():
    with pytest.raises(pvp.RunError, match="unequal length"):
        results(load([N, source("m", "int", [1, 2])]), {"n": iter([1, 2, 3])})


@pytest.mark.parametrize("take", [0, 1, 50])
def test_leaving_at_any_moment_closes_every_node_once_and_restores_opencv(take):
    closed, threads = [], cv2.getNumThreads()

    class Closes:
        def process(self, x: int) -> int:
            assert not closed
            return x

        def close(self):
            closed.append(self)

    pipeline = load([N, call("a", Closes), call("b", Closes)], "n -> a -> b")
    with pipeline.run({"n": itertools.count()}) as run:
        assert cv2.getNumThreads() == 1
        list(itertools.islice(run, take))
    run.close()
    assert (len(closed), run.failed, cv2.getNumThreads()) == (2, 0, threads)


def test_a_node_that_cannot_open_closes_those_before_it():
    closed = []

    @pvp.node(parallel=True)
    class Opens:
        def __init__(self, *, ok: bool):
            assert ok

        def process(self, x: int) -> int: ...

        def close(self):
            closed.append(self)

    nodes = [N, call("a", Opens, params={"ok": True}), call("b", Opens, params={"ok": False})]
    with pytest.raises(pvp.PvpError, match='Node "b" cannot start'):
        load(nodes, "n -> a -> b").run({"n": [1]})
    assert len(closed) == 1


def test_no_node_can_spoil_what_another_sees():
    def scribble(image: pvp.Image) -> None:
        image[0, 0] = 9

    def pop(values: list[int]) -> int:
        return values.pop()

    def reuse_buffer():
        frame = np.zeros((2, 2), np.uint8)
        for value in range(5):
            frame[:] = value
            yield frame

    nodes = [source("i", "image"), call("s", scribble), call("b", "blur"), source("l", "list[int]", [1, 2])]
    pipeline = load([*nodes, call("p", pop), call("q", pop)], "i -> s, b", "l -> p, q")
    for value, result in enumerate(results(pipeline, {"i": reuse_buffer()})):
        assert "image.copy()" in result.error.message
        assert (result["b.image"] == value).all() and result["p.int"] == result["q.int"] == 2


def test_a_frame_is_freed_once_its_last_reader_is_done():
    frames = []

    def make(x: int) -> pvp.Image:
        frame = np.zeros((2, 2))
        frame.flags.writeable = False
        frames.append(weakref.ref(frame))
        return frame

    def size(image: pvp.Image) -> int:
        return image.size

    def gone(x: int) -> bool:
        return frames[-1]() is None

    pipeline = load([N, call("m", make), call("s", size), call("g", gone)], "n -> m -> s -> g")
    assert column(pipeline, "g.bool", {"n": 1}) == [True]


def test_a_lone_item_gets_every_thread_and_a_crowd_one_each(monkeypatch):
    monkeypatch.setattr("pvp.pipeline.run.available_cores", lambda: 2)
    both = threading.Barrier(2, timeout=10)

    @pvp.node
    def share(crowd: bool, *, context: pvp.Context) -> int:
        meet = both.wait if crowd else int
        meet()
        threads = context.threads()
        meet()
        return threads

    pipeline = load([source("c", "bool"), call("s", share)], "c -> s")
    assert column(pipeline, "s.int", {"c": False}, workers=2) == [2]
    assert column(pipeline, "s.int", {"c": [True, True]}, workers=2) == [1, 1]
