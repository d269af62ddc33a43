"""Runs that are stopped and resumed, against the same run left alone."""

import csv
import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import videos
from onnx_models import model_of
from pipelines import call, load, results, source

import pvp
from pvp.outputs import JOURNAL
from pvp.pipeline.journal import Journal

SEEN = []
BROKEN = set()


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SEEN.clear()
    BROKEN.clear()
    for level in range(0, 20, 2):
        photo(f"photos/{level}.png", level)


def photo(name, level):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(name, np.full((4, 4, 3), level, np.uint8))


@pvp.node(output="level")
def level_of(image: pvp.Image, *, plus: int = 0) -> int:
    level = int(image[0, 0, 0])
    SEEN.append(level)
    if level in BROKEN:
        raise ValueError(f"no {level}")
    return level + plus


@pvp.node(output="sum")
class Total:
    def __init__(self):
        self.sum = 0

    def process(self, level: int) -> int:
        self.sum += level
        return self.sum

    def close(self):
        return self.sum


@pvp.node(shared=True, output="sum")
class SharedTotal(Total):
    pass


@pvp.node(shared=True, stateless=True, sink=True)
class Table:
    def __init__(self, *, context: pvp.Context):
        self.file = context.files.open(context.files.locate("table.csv"))
        self.rows = csv.writer(self.file)
        self.rows.writerow(["level"])

    def process(self, level: int) -> None:
        self.rows.writerow([level])

    def close(self):
        self.rows.writerow(["end"])


def job(where="photos", then=None, **saving):
    nodes = [source("src", "image", where), call("m", level_of), call("log", "write_jsonl")]
    nodes += [call("save", "write_images", params=saving), *([call("then", then)] if then else [])]
    return load(nodes, "src -> save", "src -> m -> then -> log" if then else "src -> m -> log")


def stop_after(count, pipeline, **options):
    with pipeline.run(out="out", workers=2, **options) as run:
        assert len(list(islice(run, count))) == count


def resume(pipeline, out="out"):
    SEEN.clear()
    return results(pipeline, out=out, resume=True)


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != JOURNAL]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_as_if_left_alone(pipeline, out="out"):
    results(pipeline, out="alone")
    got, wanted = contents(out), contents("alone")
    for files in (got, wanted):  # Streams take turns as they please, but each keeps its order.
        lines = map(json.loads, files["log.jsonl"].splitlines())
        files["log.jsonl"] = sorted(lines, key=lambda line: line.get("stream", ""))
    assert got == wanted


@pytest.mark.parametrize("count", [0, 3, 10])
def test_committed_items_are_skipped_and_a_torn_line_is_cut(count):
    stop_after(count, job())
    with Path("out/log.jsonl").open("a") as log:
        log.write('{"item": "torn')
    assert [result.item.index for result in resume(job())] == list(range(count, 10))
    assert sorted(SEEN) == list(range(2 * count, 20, 2))
    assert_as_if_left_alone(job())


def test_failed_new_and_changed_files_are_done_and_take_their_places():
    BROKEN.update({0, 8})
    results(job(), out="out")
    BROKEN.remove(8)
    photo("photos/5.png", 5)
    photo("photos/12.png", 99)
    os.utime("photos/14.png", ns=(1, 1))
    resume(job())
    assert sorted(SEEN) == [0, 5, 8, 14, 99]
    assert_as_if_left_alone(job())
    with closing(Journal(Path("out"))) as journal:
        (failed,) = map(json.loads, journal.lines(only_failed=True))
    assert failed["item"] == "photos/0.png" and failed["error"] == {
        "node": "m",
        "message": "ValueError: no 0",
    }


def test_a_file_that_is_listed_twice_is_two_items():
    Path("list.txt").write_text("photos/2.png\nphotos/4.png\nphotos/2.png\nphotos/2.png\n")
    pipeline = job("list.txt", name="{frame}")
    stop_after(3, pipeline)
    assert [result.item.index for result in resume(pipeline)] == [3]
    assert_as_if_left_alone(pipeline)


def test_a_retry_replaces_neither_another_items_file_nor_a_strangers():
    photo("photos/sub/2.png", 77)
    photo("out/save/4.png", 55)
    for _ in range(2):
        failed = [result.item.path for result in resume(job(name="{stem}"), "out") if result.error]
        assert len(failed) == 2 and "photos/4.png" in failed
        kept = 2 if "photos/sub/2.png" in failed else 77
        assert [cv2.imread(f"out/save/{name}.png")[0, 0, 0] for name in (2, 4)] == [kept, 55]


def test_a_stream_with_state_starts_again_and_a_finished_one_keeps_its_summary():
    shutil.copytree("photos", "more")
    photo("more/7.png", 7)
    pipeline = job(["photos", "more"], Total)
    BROKEN.add(7)
    results(pipeline, out="out")
    BROKEN.clear()
    SEEN.clear()
    run = pipeline.run(out="out", resume=True).wait()
    assert (len(SEEN), run.skipped) == (11, 10)
    assert run.summaries == {"photos": {"then": 90}, "more": {"then": 97}}
    photo("photos/1.png", 1)
    assert {result.item.stream for result in resume(pipeline)} == {"photos"} and len(SEEN) == 11
    assert_as_if_left_alone(pipeline)


def test_state_that_streams_share_starts_them_all_again():
    stop_after(6, job(then=SharedTotal))
    assert job(then=SharedTotal).run(out="out", resume=True).wait().summaries == {None: {"then": 90}}


def test_a_video_without_state_goes_on_from_its_frame_unless_it_was_replaced():
    videos.write(Path("a.mp4"), videos.noise(12))
    stop_after(5, job("a.mp4"))
    stop_after(4, job("a.mp4"), resume=True)
    with job("a.mp4").run(out="out", resume=True) as run:
        assert next(run).item.index == 9
    videos.write(Path("a.mp4"), videos.noise(3))
    assert [len(resume(job("a.mp4"))) for _ in range(2)] == [3, 0]
    assert_as_if_left_alone(job("a.mp4"))


def test_an_edge_through_time_is_state():
    nodes = [source("n", "int", [1, 2, 3, 4]), call("log", "write_jsonl")]
    pipeline = load(nodes, {"source": "n", "receiver": "log", "window": [-1, 0]})
    stop_after(2, pipeline)
    assert len(resume(pipeline)) == 4
    assert_as_if_left_alone(pipeline)


def test_a_users_appending_sink_keeps_its_head_and_foot():
    pipeline = load([source("n", "int", [5, 6, 5, 7]), call("table", Table)], "n -> table")
    stop_after(1, pipeline)
    stop_after(2, pipeline, resume=True)
    for left in (1, 0):
        assert len(resume(pipeline)) == left
        assert Path("out/table.csv").read_text().split() == ["level", "5", "6", "5", "7", "end"]


def test_outputs_among_the_inputs_are_not_new_inputs():
    results(job(), out="photos/out")
    assert resume(job(), "photos/out") == []


def test_a_copy_of_the_folder_resumes_by_itself_and_overwrite_is_remembered():
    photo("out/save/18.png", 1)
    stop_after(2, job(), overwrite=True)
    shutil.copytree("out", "copy")
    before = contents("out")
    assert not any(result.error for result in resume(job(), "copy"))
    assert contents("out") == before
    assert_as_if_left_alone(job(), "copy")


NODE = """
import pvp
from resumed_helper import STEP

@pvp.node
def add(n: int, *, model: pvp.InputFile, more: int = 0) -> int:
    return n + more + STEP
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("c.json", '"more": 1', '"more": 2', 'node "add"'),
        ("c.json", "[1, 2, 3]", "[1, 5, 3]", 'source "n.int"'),
        ("mine.py", "n + more", "n - more", 'file "mine.py"'),
        ("resumed_helper.py", "1", "2", 'file "resumed_helper.py"'),
        ("model.json", "a", "b", 'node "add"'),
        ("c.json", '"params"', '/* Faster. */ "batch": 2, "params"', None),
    ],
)
def test_it_refuses_if_the_config_code_or_models_changed(file, old, new, named, monkeypatch):
    monkeypatch.setitem(sys.modules, "resumed_helper", None)
    monkeypatch.setattr("sys.path", list(sys.path))
    del sys.modules["resumed_helper"]
    add = call("add", {"library": "mine.py", "name": "add"}, params={"model": "model.json", "more": 1})
    config = json.dumps({"nodes": [source("n", "int", [1, 2, 3]), add], "edges": ["n -> add"]})
    texts = {"c.json": config, "mine.py": NODE, "resumed_helper.py": "STEP = 1", "model.json": "a"}
    for name, text in texts.items():
        Path(name).write_text(text)
    stop_after(1, pvp.load("c.json"))
    Path(file).write_text(texts[file].replace(old, new))
    if named:
        with pytest.raises(pvp.PvpError, match=f"have changed:\n  {named}\n"):
            resume(pvp.load("c.json"))
        Path(file).write_text(texts[file])
    assert len(resume(pvp.load(Path("c.json").absolute()))) == 2


@pytest.fixture
def late_import(request, monkeypatch):
    """A job that was stopped, whose node imports late_package/sub/steps.py only once it is called."""
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("late_package/sub").mkdir(parents=True)
    Path("late_package/__init__.py").touch()
    Path("late_package/sub/steps.py").write_text("STEP = 1")
    Path("late_package/relay.py").write_text("from .sub.steps import *")
    Path("mine.py").write_text(f"def add(n: int) -> int:\n    {request.param}\n    return n + found.STEP")
    pipeline = load(
        [source("n", "int", [1, 2, 3]), call("add", {"library": "mine.py", "name": "add"})], "n -> add"
    )
    stop_after(1, pipeline)
    yield pipeline
    for name in [name for name in sys.modules if name.startswith("late_package")]:
        del sys.modules[name]
    sys.path_importer_cache.clear()


LATE_IMPORTS = [
    "import late_package.sub.steps as found",
    "from late_package.sub import steps as found",
    "from late_package import relay as found",
]


@pytest.mark.parametrize("late_import", LATE_IMPORTS, indirect=True)
def test_it_notices_a_change_to_a_module_that_is_imported_late(late_import):
    Path("late_package/sub/steps.py").write_text("STEP = 100")
    with pytest.raises(pvp.PvpError, match=r'have changed:\n  file "steps.py"\n'):
        resume(late_import)
    Path("late_package/sub/steps.py").write_text("STEP = 1")
    assert len(resume(late_import)) == 2


@pytest.mark.parametrize("late_import", LATE_IMPORTS[:1], indirect=True)
def test_a_journal_from_0_1_is_resumed(late_import):
    with closing(Journal(Path("out"))) as journal:
        parts = journal.fact("made from")
        known_then = ("the outputs", 'source "n.int"', 'node "add"', 'file "mine.py"')
        journal.note(**{"made from": {part: parts[part] for part in known_then}})
        journal.save()
    Path("mine.py").write_text((text := Path("mine.py").read_text()) + " + 1")
    with pytest.raises(pvp.PvpError, match=r'have changed:\n  file "mine.py"\n'):
        resume(late_import)
    Path("mine.py").write_text(text)
    assert len(resume(late_import)) == 2


def test_what_cannot_be_read_again_cannot_be_resumed():
    pipeline = load([source("n", "int"), call("log", "write_jsonl")], "n -> log")
    results(pipeline, {"n": [1, 2]}, out="out")
    before = contents("out")
    with pytest.raises(pvp.PvpError, match="cannot be read again"):
        results(pipeline, {"n": [1, 2]}, out="out", resume=True)
    assert contents("out") == before


def test_two_runs_cannot_share_a_folder():
    with job().run(out="out") as first:
        with pytest.raises(pvp.PvpError, match="in use by another run"):
            job().run(out="out", overwrite=True)
        assert len(list(first)) == 10
    assert_as_if_left_alone(job())


@pvp.node
class Unwilling(Total):
    def __init__(self):
        raise ValueError("no")


def test_a_run_that_cannot_start_leaves_no_folder_and_spoils_no_journal():
    unwilling = load([source("n", "int", [1]), call("no", Unwilling)], "n -> no")
    with pytest.raises(pvp.PvpError, match="cannot start"):
        unwilling.run(out="new/out")
    assert not Path("new").exists()
    stop_after(4, job())
    for spoiler, options in [(job(), {}), (job(then=Unwilling), {"overwrite": True})]:
        with pytest.raises(pvp.PvpError, match=r"holds an earlier run|cannot start"):
            spoiler.run(out="out", **options)
    assert len(resume(job())) == 6
    assert_as_if_left_alone(job())


def test_a_later_or_damaged_journal_is_refused_and_left_alone():
    stop_after(1, job())
    with closing(sqlite3.connect(f"out/{JOURNAL}")) as journal:
        journal.execute("PRAGMA user_version = 2")
    with pytest.raises(pvp.PvpError, match=r"version 2.*Upgrade"):
        resume(job())
    Path("out", JOURNAL).write_bytes(b"junk" * 500)
    with pytest.raises(pvp.PvpError, match="not a database"):
        resume(job())
    assert Path("out", JOURNAL).read_bytes() == b"junk" * 500


def test_a_name_that_is_not_utf8_is_journaled():
    Path("photos/2.png").rename(os.fsdecode(b"photos/2\xff.png"))
    BROKEN.add(2)
    results(job(), out="out")
    BROKEN.clear()
    assert len(resume(job())) == 1 and resume(job()) == []
    assert_as_if_left_alone(job())


def test_it_notices_a_change_to_the_external_data_of_a_constant():
    model = model_of("g (float[3] x) => (y) {w = Constant<value = float[3] {1, 2, 3}>() y = Add(x, w)}")
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.ones(3, np.float32)))
    moved = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, "net.onnx", save_as_external_data=True, **moved)
    for at in range(3):
        np.save(f"{at}.npy", np.zeros(3, np.float32))
    pipeline = load(
        [source("x", "tensor", "*.npy"), call("net", "infer", params={"model": "net.onnx"})], "x -> net"
    )
    stop_after(1, pipeline)
    Path("weights").write_bytes(bytes(12))
    with pytest.raises(pvp.PvpError, match='have changed:\n  file "weights"\n'):
        resume(pipeline)
