"""Faults of graphs that users of other tools have met."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from pipelines import call, column, load, source

import pvp
from pvp import cores


def test_a_frame_with_no_detection_flows_through_every_list():
    def nothing(image: pvp.Image) -> pvp.Detections:
        return pvp.Detections(np.zeros((0, 4)))

    def pair(image: pvp.Image, crops: list[pvp.Image]) -> int:
        return len(crops)

    nodes = [source("src", "image"), call("find", nothing), call("cut", "crop"), call("pair", pair)]
    nodes.append(call("soft", "blur", for_each="image"))
    pipeline = load(nodes, "src -> find", "src, find -> cut", "cut -> soft", "src, soft -> pair")
    assert column(pipeline, "pair.int", {"src": [np.zeros((8, 8, 3), np.uint8)] * 3}) == [0, 0, 0]


STEPS = """
import pvp

begun = []

@pvp.node
def first(image: pvp.Image) -> pvp.Image:
    assert not image.flags.owndata and image.strides[0] == 640
    begun.append(1)
    return image + 1

@pvp.node
def second(image: pvp.Image) -> int:
    held = len(begun)
    begun.pop()
    return held
"""


def test_tiles_are_views_and_each_worker_ends_one_before_it_begins_the_next(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)
    (tmp_path / "both.yaml").write_text(
        "{inputs: {image: image}, outputs: {held: b}, edges: [image -> a -> b], nodes: ["
        "{name: a, func: {library: steps.py, name: first}}, {name: b, func: second}]}"
    )
    nodes = [source("src", "image"), call("cut", "tile", params={"size": 32})]
    nodes.append(call("each", {"library": str(tmp_path / "both.yaml")}, for_each="image"))
    pipeline = load(nodes, "src -> cut", "cut.tiles -> each")
    (held,) = column(pipeline, "each.held", {"src": np.zeros((640, 640), np.uint8)})
    assert len(held) == 400 and max(held) <= 3


def test_a_run_cancelled_while_it_starts_does_not_hinder_the_next():
    closed = []

    @pvp.node(parallel=True)
    class Early:
        def process(self, n: int) -> int:
            return n

        def close(self):
            closed.append(1)

    @pvp.node
    class Late:
        def __init__(self):
            if not closed:
                raise KeyboardInterrupt

        def process(self, n: int) -> int:
            return n

    pipeline = load([source("n", "int", [1, 2]), call("a", Early), call("b", Late)], "n -> a -> b")
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        pipeline.run()
    assert closed == [1] and threading.active_count() <= before
    assert column(pipeline, "b.int") == [1, 2]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/box", {"pod/cpu.max": "150000 100000", "pod/box/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}),
    ],
)
def test_the_budget_is_the_containers_quota(tmp_path, membership, files):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cgroup_quotas(tmp_path / "cgroup", tmp_path) == [2]


def test_idle_threads_sleep_and_none_is_pinned():
    more = threading.Event()

    def trickle():
        yield 1
        more.wait()

    with load([source("n", "int")]).run({"n": trickle()}, workers=4) as run:
        next(run)
        ours = [thread.native_id for thread in threading.enumerate() if thread.name.startswith("pvp-")]
        time.sleep(0.2)
        before = list(map(_switches, ours))
        time.sleep(0.1)
        assert len(ours) >= 5 and list(map(_switches, ours)) == before
        assert all(os.sched_getaffinity(thread) == os.sched_getaffinity(0) for thread in ours)
        more.set()


def _switches(thread):
    """How often a sleeping thread has been given a core."""
    lines = Path(f"/proc/self/task/{thread}/status").read_text().splitlines()
    assert any(line.startswith("State:\tS") for line in lines)
    return [line for line in lines if "ctxt_switches" in line]
