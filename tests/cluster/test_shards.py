import pickle
import random

import pytest
from pipelines import call, double, load, source

import pvp
from pvp.cluster import shards
from pvp.cluster.messages import Done, End, Ended, Range
from pvp.cluster.shards import Dealer, Hand, keeps_streams_whole


class Pretender(Hand):
    """Takes orders as a worker does, and has its news ready in order."""

    def __init__(self, size):
        super().__init__(size)
        self.news = []

    def obey(self):
        for order in self.orders:
            if isinstance(order, End):
                self.news.append(Ended(order.stream, {}, [], True))
            elif isinstance(order, Range):
                self.news += [Done(row[0], str(row[1]), None, {}) for row in order.rows]
            else:
                stream = pickle.loads(order.stream)
                self.news += [Done(row[0], str(row[1]), None, {}) for row in stream.rows(2)]
                self.news.append(Ended(stream.name, {}, [], True))
        self.orders.clear()


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_each_item_comes_once_and_in_order_however_workers_lag_and_die(seed, whole, monkeypatch):
    monkeypatch.setattr(shards, "MOST_LOSSES", 1000)
    dice = random.Random(seed)
    values = {f"s{at}": dice.sample(range(999), dice.randint(1, 90)) for at in range(dice.randint(1, 5))}
    dealer = Dealer(load([source("src", "int", values)]).streams(), None, whole=whole)
    hands = [Pretender(dice.randint(1, 3)) for _ in range(3)]
    for _ in range(100_000):
        if dealer.finished:
            break
        hand = dice.choices(hands, [1, 5, 20])[0]
        dealer.deal(hand, sum(one.size for one in hands))
        hand.obey()
        if dice.random() < 0.02:
            dealer.lose(hand)
            hands[hands.index(hand)] = Pretender(hand.size)
        elif hand.news:
            news = hand.news.pop(0)
            (dealer.receive if isinstance(news, Done) else dealer.close)(hand, news)
    seen = {name: [] for name in values}
    for one in dealer.ready:
        name, what = (one.item.stream, int(one.line)) if isinstance(one, Done) else (one[0], "end")
        seen[name].append(what)
    assert seen == {name: [*own, "end"] for name, own in values.items()}


def test_a_stuck_worker_bounds_how_far_the_others_get():
    dealer = Dealer(load([source("src", "int", list(range(5000)))]).streams(), None, whole=False)
    stuck, quick = Pretender(4), Pretender(4)
    dealt = dealer.deal(stuck, 8)
    while more := dealer.deal(quick, 8):
        dealt += more
        quick.obey()
        while quick.news:
            dealer.receive(quick, quick.news.pop(0))
    assert 8 < dealt <= 64 and not dealer.ready


def test_a_newcomer_gets_work_beside_a_worker_that_holds_much():
    dealer = Dealer(load([source("src", "int", list(range(5000)))]).streams(), None, whole=False)
    assert [dealer.deal(hand, 501) for hand in (Hand(500), Hand(1))] == [500, 1]


@pvp.node(shared=True)
class Total:
    def process(self, x: int) -> int: ...


@pvp.node
class Running:
    def process(self, x: int) -> int: ...


def verdict(values, node, kind="int"):
    pipeline = load([source("src", kind, values), node], "src -> n")
    return keeps_streams_whole(pipeline.graph, pipeline.streams(saves=False))


def test_what_can_be_sharded():
    two = {"a": [1, 2], "b": [3, 4]}
    assert not verdict(two, call("n", double))
    assert not verdict(two, call("n", "write_jsonl"))
    assert verdict(two, call("n", Running))
    with pytest.raises(pvp.PvpError, match='"n" is shared by all streams'):
        verdict(two, call("n", Total))
    with pytest.raises(pvp.PvpError, match=r'"n" may keep state.*"parallel": true'):
        verdict(two, call("n", double, parallel=False))
    with pytest.warns(match='(?s)on one worker.*"n" may keep state'):
        assert verdict([1, 2], call("n", double, parallel=False))
    with pytest.raises(pvp.PvpError, match="is live"):
        verdict("rtsp://127.0.0.1:9/door", call("n", "blur"), "video")
