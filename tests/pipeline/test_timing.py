"""Tallies, traces, and the table with which a run ends."""

import json
import os
import pty
import subprocess
import sys
import tracemalloc
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
import videos
from onnx_models import model_of, saved
from pipelines import call, double, load, results, source

import pvp
from pvp.cli.timing_table import print_timings
from pvp.pipeline import tracing
from pvp.pipeline.timing import Tally


@pvp.node
def picky(x: int) -> int:
    if x == 4:
        raise ValueError("not four")
    return x


def doubling(count):
    return load([source("n", "int", list(range(count))), call("a", double)], "n -> a")


def spans_in(path, category="node"):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event.get("cat") == category]


def is_within(inner, outer):
    starts, ends = outer["ts"] <= inner["ts"], inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]
    return inner["tid"] == outer["tid"] and starts and ends and inner["dur"] >= 0


def test_each_call_has_a_span_on_its_workers_row_and_is_tallied(tmp_path):
    odd = 'a "b" \\ %d é'
    nodes = [source("n", "list[int]", [[1, 3], [2], []]), call(odd, double, for_each="x")]
    pipeline = load([*nodes, call("p", picky, for_each="x")], f"n -> {odd} -> p")
    with pipeline.run(workers=2, trace=tmp_path / "t.json") as run:
        assert [result.get("p.int") for result in run if not result.error] == [[2, 6], []]
    tallies = {name: (tally.calls, tally.failures) for name, tally in run.timings.tallies.items()}
    assert tallies == {"n": (3, 0), odd: (3, 0), "p": (3, 1)}
    spans = spans_in(tmp_path / "t.json")
    assert Counter(span["name"] for span in spans) == {"n": 3, odd: 6, "p": 6}  # Each list, and each element.
    assert {span["args"]["item"] for span in spans if "error" in span["args"]} == {"item 1"}
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    rows = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert {rows[span["tid"]] for span in spans} <= {"worker 0", "worker 1"}


@pytest.mark.parametrize("count", [1, 5])  # A lone item has a team of threads.
def test_a_models_layers_lie_in_order_inside_its_span(tmp_path, count):
    text = """g (float[1,3,64,64] x) => (float[1,16,60,60] y) {
        [first] a = Conv(x, v)  [sums] b = CumSum(a, axis)  [second] y = Conv(b, w) }"""
    ones = np.ones((16, 16, 3, 3), np.float32)
    model = saved(model_of(text, v=ones[:, :3], w=ones, axis=np.array(2)), tmp_path)
    pipeline = load([source("src", "image"), call("net", "infer", params={"model": model})], "src -> net")
    inputs = {"src": list(videos.noise(count))}
    traced = results(pipeline, inputs, trace=tmp_path / "t.json")
    np.testing.assert_array_equal(traced[-1]["net.tensor"], results(pipeline, inputs)[-1]["net.tensor"])
    calls = [span for span in spans_in(tmp_path / "t.json") if span["name"] == "net"]
    layers = spans_in(tmp_path / "t.json", "layer")
    inside = [[layer for layer in layers if is_within(layer, span)] for span in calls]
    assert (len(calls), sum(map(len, inside))) == (count, len(layers))
    for own in inside:
        names = dict.fromkeys(name for layer in own for name in layer["name"].split(" + "))
        assert [name for name in names if name in ("first", "sums", "second")] == ["first", "sums", "second"]
        assert [layer["ts"] + layer["dur"] for layer in own[:-1]] == [layer["ts"] for layer in own[1:]]


def test_decoding_has_a_row_and_no_password_is_written(tmp_path):
    @pvp.node
    def quote(image: pvp.Image, item: pvp.Item) -> int:
        raise ValueError(item.stamp.clip.address.target)

    videos.write(tmp_path / "clip.mkv", videos.noise(3))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/clip.mkv?key=hunter2"
        try:
            done = results(
                load([source("src", "image", url), call("q", quote)], "src -> q"), trace=tmp_path / "t"
            )
        finally:
            server.shutdown()
    assert "hunter2" in done[0].error.message
    assert {span["name"] for span in spans_in(tmp_path / "t")} == {"src (decoding)", "src", "q"}
    assert "hunter2" not in (tmp_path / "t").read_text()


def test_memory_does_not_grow_with_the_trace(tmp_path):
    pipeline, peaks = load([source("n", "int"), call("a", double)], "n -> a", max_in_flight=8), []
    for count in (500, 5000):
        with pipeline.run({"n": range(count)}, workers=1, trace=tmp_path / f"{count}") as run:
            tracemalloc.start()
            run.wait()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert (tmp_path / "5000").stat().st_size > 800_000
    assert peaks[1] < peaks[0] + 100_000


def test_a_trace_is_whole_when_it_reaches_its_limit_or_the_run_is_left(tmp_path, monkeypatch):
    with doubling(5000).run(trace=tmp_path / "left") as run:
        next(run)
    assert 2 <= len(spans_in(tmp_path / "left")) < 10_000
    monkeypatch.setattr(tracing, "LARGEST_BYTES", 2000)
    with pytest.warns(UserWarning, match="stops early"):
        assert len(results(doubling(100), trace=tmp_path / "full")) == 100
    assert 5 < len(spans_in(tmp_path / "full")) < 100  # Of 200.


def test_a_trace_replaces_nothing_unasked_and_never_an_input(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"nodes": [source("n", "int", 1)]}))
    (tmp_path / "t.json").write_text("mine")
    for trace, overwrite, reason in [
        ("t.json", False, "exists"),
        (config, True, "input"),
        (".", True, "folder"),
    ]:
        with pytest.raises(pvp.PvpError, match=reason):
            pvp.load(config).run(trace=tmp_path / trace, overwrite=overwrite)
    pvp.load(config).run(trace=tmp_path / "t.json", overwrite=True).wait()
    assert len(spans_in(tmp_path / "t.json")) == 1


@pytest.mark.parametrize(
    ("tallies", "bottleneck"),
    [
        ({"[b]net": Tally(9, 6.0), "track": Tally(9, 1.0, lanes=1)}, "[b]net, with 86% of the work"),
        ({"net": Tally(9, 4.0), "track": Tally(9, 1.9, lanes=1)}, "track, which takes one item at a time"),
        ({"net": Tally(9, 0.2)}, "not the nodes"),
    ],
)
def test_the_bottleneck(capsys, tallies, bottleneck):
    timings = SimpleNamespace(tallies=tallies, seconds=2.0, workers=4)
    print_timings(SimpleNamespace(timings=timings, items=9, dropped=3, failed=1))
    printed = capsys.readouterr().err
    assert "9 items in 2.00 s: 4.5 a second, 3 dropped, 1 failed." in printed
    assert f"Bottleneck: {bottleneck}" in printed


def test_only_a_terminal_gets_the_table(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"nodes": [source("n", "int", 1)]}))
    command = [sys.executable, "-m", "pvp", "run", tmp_path / "c.json"]
    screen, terminal = pty.openpty()
    on_terminal = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.close(terminal)
    assert b"Bottleneck" in os.read(screen, 10_000)
    os.close(screen)
    piped = subprocess.run(command, capture_output=True, check=True)
    assert (piped.stdout, piped.stderr) == (on_terminal.stdout, b"")
