import threading

from pipelines import call, load, source

import pvp
from pvp.pipeline.run import Run


class Roomy(Run):
    _spare_threads = 3


def test_spare_threads_work_only_while_others_are_paused(monkeypatch):
    monkeypatch.setattr("pvp.pipeline.workers._RESUME_GRACE", 60)
    started, all_paused, working, crowds = threading.Event(), threading.Barrier(4), set(), []

    def work(x):
        working.add(x)
        threading.Event().wait(0.002)
        crowds.append(len(working))
        working.remove(x)

    @pvp.node
    def ask(x: int) -> int:
        started.wait()
        work(x)
        with run._workers.paused():
            all_paused.wait(10)
        work(x)
        return x

    pipeline = load([source("src", "int", list(range(12))), call("ask", ask)], "src -> ask")
    with Roomy(pipeline.graph, pipeline.streams(), 1, None) as run:
        started.set()
        assert [result["ask.int"] for result in run] == list(range(12))
    assert crowds == [1] * 24
