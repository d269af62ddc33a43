"""The tally of failures, and stopping early."""

import time

import pytest
from pipelines import call, load, results, source

import pvp
from pvp.pipeline.failures import GIVE_UP_AFTER


def failing(bad, values=range(200), messages=("no {}",)):
    @pvp.node
    def picky(n: int) -> int:
        if bad(n):
            raise ValueError(messages[n % len(messages)].format(n))
        return n

    return load(
        [source("n", "int", values if isinstance(values, dict) else [*values]), call("p", picky)], "n -> p"
    )


def test_it_stops_if_the_first_items_all_fail_alike_and_a_resumed_run_gets_past_them(tmp_path):
    pipeline = failing(lambda n: n < 60, messages=['"a/{}.jpg" is odd'])
    with pytest.raises(pvp.RunError, match="all failed alike"), pipeline.run(out=tmp_path) as run:
        run.wait()
    assert run.items == run.failed == GIVE_UP_AFTER
    assert len(results(pipeline, out=tmp_path, resume=True)) == len(results(pipeline, keep_going=True)) == 200


@pytest.mark.parametrize(
    ("pipeline", "count"),
    [
        (failing(lambda n: n != 3), 200),
        (failing(lambda n: True, messages=["too dark", "too bright"]), 200),
        (failing(lambda n: True, range(GIVE_UP_AFTER)), GIVE_UP_AFTER),
        (failing(lambda n: n or time.sleep(0.1), {"bad": [1] * 100, "slow": [0]}), 101),
    ],
)
def test_it_goes_on_if_one_item_works_or_they_differ_or_another_stream_may_work(pipeline, count):
    assert len(results(pipeline)) == count


def test_the_summary_counts_by_node_and_cause():
    with failing(lambda n: n > 2, range(9), ["{} is too dark", "too bright", "{} is too dark"]).run() as run:
        list(run)
    assert run.failures.summary(run.items).splitlines() == [
        "6 of 9 items failed.",
        '  4 in "p", first item 3: ValueError: 3 is too dark',
        '  2 in "p", first item 4: ValueError: too bright',
    ]
