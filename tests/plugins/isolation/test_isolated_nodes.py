import ctypes
import gc
import os
import signal
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from pipelines import call, column, double, load, problems, results, source

import pvp
from pvp.plugins.context import Context
from pvp.plugins.contract import Declared
from pvp.plugins.isolation import isolated
from pvp.plugins.python import describe

PORTS = {"data": {"x": "int"}, "output": {"y": "int"}}
NUMBERS = source("src", "int", [1, 2, 3, 4])
FAULTS = {"segfault": "SIGSEGV", "abort": "SIGABRT", "exit": "status 7", "hang": "timed out after 0.5 s"}


def outcomes(pipeline, key, **options):
    return [result.error or result[key] for result in results(pipeline, **options)]


def segments():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:pvp")


@pytest.mark.parametrize(("fault", "words"), {**FAULTS, "throw": "bad frame"}.items())
def test_a_native_fault_costs_one_item(faulty, fault, words):
    node = call("n", {"library": faulty, "name": "twice"}, **PORTS, params={"fault": fault}, timeout=0.5)
    first, failure, *rest = outcomes(load([NUMBERS, node], "src -> n"), "n.y")
    assert [first, *rest] == [2, 6, 8]
    assert failure.node == "n" and words in failure.message


@pytest.mark.parametrize(("fault", "totals"), [("throw", [4, 8]), ("segfault", [3, 7])])
def test_state_survives_an_exception_and_its_loss_is_told(faulty, fault, totals):
    node = call("n", {"library": faulty, "name": "total"}, params={"fault": fault}, isolate=True)
    with load([NUMBERS, node], "src -> n").run() as run:
        _, failed, *rest = run
    assert [result["n.y"] for result in rest] == totals
    assert run.summaries == {"src": {"n": totals[-1]}}
    assert ("without its state" in failed.error.message) == (fault == "segfault")


def fragile(x: int) -> int:
    if x == 1:
        ctypes.string_at(0)
    if x == 2:
        ctypes.PyDLL(None).pause()
    return 12 // (x - 3)


def test_python_faults_show_the_users_line():
    crash, hang, error, value = outcomes(
        load([NUMBERS, call("n", fragile, timeout=0.5)], "src -> n"), "n.int"
    )
    assert "SIGSEGV" in crash.message and "ctypes.string_at(0)" in crash.traceback
    assert "timed out" in hang.message and "pause()" in hang.traceback
    assert "ZeroDivisionError" in error.message and "12 // (x - 3)" in error.traceback
    assert "isolation/child" not in crash.traceback + hang.traceback + error.traceback
    assert value == 12


def test_frames_that_either_side_keeps_stay_as_they_were():
    @pvp.node
    class Hoard:
        def __init__(self):
            self.seen = []

        def process(self, image: pvp.Image) -> pvp.Image:
            assert not image.flags.writeable
            self.seen.append(image)
            return image[::-1] + 1

        def close(self):
            return self.seen

    random = np.random.default_rng(0)
    frames = [random.integers(0, 255, (10 + 25 * n, 200, 3), np.uint8)[:, :: 1 + n % 2] for n in range(20)]
    pipeline = load([source("src", "image"), call("n", Hoard, isolate=True)], "src -> n")
    before = segments(), psutil.Process().num_fds()
    with pipeline.run({"src": frames}) as run:
        outputs = [result["n.image"] for result in run]
    assert 0 < segments() - before[0] <= 4
    assert all(np.array_equal(output, frame[::-1] + 1) for output, frame in zip(outputs, frames, strict=True))
    assert all(map(np.array_equal, run.summaries["src"]["n"], frames))
    del run, outputs
    assert (segments(), psutil.Process().num_fds()) == before


def test_a_parallel_node_has_a_process_for_each_worker(tmp_path):
    @pvp.node
    def meet(x: int) -> int:
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.01)
        return os.getpid()

    pids = set(column(load([NUMBERS, call("n", meet, timeout=30)], "src -> n"), "n.int", workers=2))
    assert len(pids) == 2 and os.getpid() not in pids


def test_objects_cross_between_libraries_and_processes(tmp_path):
    (tmp_path / "make.v2.py").write_text(
        "class Box:\n    pass\n\ndef make(x: int):\n    box = Box()\n    box.x = [x] * 50_000\n    return box"
    )
    (tmp_path / "use.py").write_text(
        "import pvp\n\ndef use(box, item: pvp.Item) -> pvp.Detections:\n"
        "    return pvp.SKIP if item.index else pvp.Detections([[0, 0, 1, sum(box.x)]], label=['a'])"
    )
    nodes = [
        call(name, {"library": str(tmp_path / file), "name": name}, isolate=True)
        for name, file in (("make", "make.v2.py"), ("use", "use.py"))
    ]
    found, *rest = column(load([NUMBERS, *nodes], "src -> make -> use"), "use.detections")
    assert found.xyxy.tolist() == [[0, 0, 1, 50_000]] and not found.xyxy.flags.writeable
    assert rest == [pvp.SKIP] * 3


def test_built_in_and_foreign_functions_can_be_isolated():
    image = np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)
    ports = {"data": {"x": "image"}, "output": {"y": "image"}}
    flip = call("flip", {"library": "cv2", "name": "flip"}, **ports, params={"flipCode": 0}, isolate=True)
    nodes = [source("src", "image"), call("soft", "blur", params={"ksize": 3}, isolate=True), flip]
    (made,) = column(load(nodes, "src -> soft -> flip"), "flip.y", {"src": [image]})
    assert np.array_equal(made, cv2.blur(image, (3, 3))[::-1])


def test_a_crash_in_a_batch_of_elements_fails_only_its_item():
    @pvp.node(parallel=True)
    class Batched:
        def process(self, x: int) -> int:
            return os.abort() if x == 2 else 0

        def process_batch(self, xs):
            return [self.process(x) + len(xs) for x in xs]

    nodes = [source("src", "list[int]"), call("n", Batched, batch=4, for_each="x", isolate=True)]
    failure, good = outcomes(load(nodes, "src -> n"), "n.int", inputs={"src": [[1, 2], [3, 4]]}, workers=1)
    assert "element 1: It crashed with SIGABRT" in failure.message and good == [2, 2]


def test_only_so_many_calls_are_saved_and_none_with_a_streams_address(tmp_path, monkeypatch):
    monkeypatch.setattr("pvp.plugins.isolation.pool.MAX_SAVED", 1)
    items = [pvp.Item("door", index, stamp="hunter2") for index in range(2)]
    nodes = [source("src", "any"), call("n", lambda item: os.abort(), isolate=True)]
    saved, unsaved = outcomes(load(nodes, "src -> n"), "n.value", inputs={"src": items}, out=tmp_path)
    assert "pvp replay" in saved.message and "Only the first 1" in unsaved.message
    (pickled,) = [path.read_bytes() for path in tmp_path.glob("crashes/*/call.pickle")]
    assert b"door" in pickled and b"hunter2" not in pickled


def test_a_value_that_cannot_travel_fails_only_its_item():
    def lock_for(wanted):
        return pvp.node(lambda x: threading.Lock() if x == wanted else x)

    nodes = [NUMBERS, call("a", lock_for(1)), call("b", lock_for(2), isolate=True)]
    sent, returned, *rest = outcomes(load(nodes, "src -> a -> b"), "b.value", workers=1)
    assert "inputs cannot be sent" in sent.message and "output cannot leave" in returned.message
    assert rest == [3, 4]


def test_any_parallel_node_takes_a_batch_in_one_trip_and_fails_only_the_item_at_fault():
    @pvp.node
    def picky(x: int) -> int:
        return os.abort() if x == 2 else 6 // (x - 4)

    instance = isolated(describe("picky", picky, Declared()), None).open({}, Context())
    assert instance.process_batch([(1,), (3,)]) == [-2, -6]
    instance.close()
    pipeline = load([NUMBERS, call("n", picky, isolate=True, batch=4)], "src -> n")
    first, crash, third, error = outcomes(pipeline, "n.int", workers=1)
    assert (first, third) == (-2, -6) and "SIGABRT" in crash.message and "ZeroDivision" in error.message


def test_each_answer_in_a_batch_is_as_its_call_left_it():
    buffer = [0]

    @pvp.node
    def refill(x: int) -> list[int]:
        buffer[0] = x
        return buffer

    instance = isolated(describe("refill", refill, Declared()), None).open({}, Context())
    assert instance.process_batch([(1,), (2,)]) == [[1], [2]]
    instance.close()


def test_a_scripts_node_may_name_the_scripts_own_alias():
    script = {"__name__": "__main__"}
    exec("type Count = int\ndef more(x: Count) -> Count: return x + 1", script)
    assert outcomes(load([NUMBERS, call("n", script["more"], isolate=True)], "src -> n"), "n.int") == [
        2,
        3,
        4,
        5,
    ]


def test_a_stateless_process_that_dies_between_calls_costs_nothing():
    pipeline = load([NUMBERS, call("n", double, isolate=True)], "src -> n", max_in_flight=1)
    with pipeline.run(workers=1) as run:
        next(run)
        (child,) = [child for child in psutil.Process().children() if "isolation" in str(child.cmdline())]
        child.send_signal(signal.SIGKILL)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert [result["n.int"] for result in run] == [4, 6, 8]


@pytest.mark.parametrize(("step", "words"), [("__init__", "cannot start"), ("close", "failed to close")])
def test_a_crash_in_opening_or_closing_names_the_node(step, words):
    class Brittle:
        def process(self, x: int) -> int:
            return x

    setattr(Brittle, step, lambda self: os.abort())
    with pytest.raises(pvp.PvpError, match=f'"n" {words}: It crashed with SIGABRT'):
        results(load([NUMBERS, call("n", Brittle, isolate=True)], "src -> n"))


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (call("n", "write_jsonl", isolate=True), "is a sink"),
        (call("n", double, timeout=0), "greater than 0"),
        (call("n", double, timeout=True), "number"),
        (call("n", double, timeout=1, isolate=False), 'needs "isolate": true'),
    ],
)
def test_what_cannot_be_isolated_is_refused(node, words):
    (problem,) = problems([NUMBERS, node], "src -> n")
    assert words in problem
