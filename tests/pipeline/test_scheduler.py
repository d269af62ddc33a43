"""Random graphs, driven through the scheduler in random orders of events, against a plain interpreter."""

import random
from dataclasses import replace
from functools import cache

import pytest

from pvp import SKIP, Context, Item
from pvp.datatypes import ANY
from pvp.pipeline.chains import compile_chain, tap_runner
from pvp.pipeline.for_each import mapped
from pvp.pipeline.graph import End, Feed, Graph, Node, Source, inlined, look_ahead
from pvp.pipeline.instances import Instances
from pvp.pipeline.plan import make_plan
from pvp.pipeline.scheduler import Lane, Scheduler
from pvp.plugins.contract import Instance, Mode, NodeType, Port
from pvp.results import Failure

FAILED = "failed"


def end(number):
    return End(str(number), "out")


def compute(number, state, inputs):
    """Depends on every input, and now and then skips or fails."""
    total = random.Random(repr((number, state, inputs))).randrange(1000)
    return SKIP if total < 80 else FAILED if total < 120 else total


def random_node(rng, number, count, timed):
    feeds = []
    for _ in range(rng.randint(1, 3)):
        way = rng.choice(["now"] * 4 + ["previous", "window"] * timed)
        origin = end(rng.randint(1, count)) if way == "previous" else end(rng.randrange(number))
        if way == "window" and origin != end(0):
            feeds.append(Feed(origin, window=tuple(sorted(rng.choices(range(-3, 3), k=2)))))
        else:
            feeds.append(Feed(origin, previous=way == "previous", initial=rng.choice([7, SKIP])))
    if feeds[0].window and rng.random() < 0.7:
        mode, each = rng.choice([Mode.PARALLEL, Mode.ORDERED]), ("in0",)
    else:
        mode, each = rng.choice([Mode.PARALLEL, Mode.PARALLEL, Mode.ORDERED, Mode.STATEFUL]), ()

    def open_node(params, context):
        history = []

        def process(*inputs):
            value = compute(number, tuple(history[-1:]), inputs)
            if mode is Mode.STATEFUL:
                history.append(value)
            if value == FAILED:
                raise ValueError
            return value

        batches = (lambda calls: [process(*inputs) for inputs in calls]) if mode is Mode.PARALLEL else None
        return Instance(process, process_batch=batches)

    ports = tuple(Port(f"in{at}", ANY, optional=rng.random() < 0.5) for at in range(len(feeds)))
    kind = NodeType("random", ports, (Port("out", ANY),), (), mode, open_node)
    fed = tuple((feed,) for feed in feeds)
    return Node(str(number), kind, fed, batch=rng.choice([1, 1, 3]), for_each=each)


def built(rng, node):
    """The node as the checker hands it on: inside up to two subgraphs, and mapped if it says so."""
    made = replace(node, for_each=())
    for _ in range(rng.choice([0, 0, 1, 2])):
        sources = tuple(Source(End(port.name, port.name), ANY) for port in node.type.inputs)
        inner = replace(made, feeds=tuple((Feed(source.end),) for source in sources))
        body = Graph("", sources, inlined([inner]), {"out": inner.ends[0]})
        made = Node(node.name, node.type, node.feeds, body=body)
    return replace(mapped(made, node.for_each), feeds=((), *node.feeds)) if node.for_each else made


def interpret(nodes, values):
    """Each node's output for each item of one stream, straight from the definitions."""

    def fed(feed, index):
        number = int(feed.origin.node)
        if feed.previous:
            earlier = (output(number, before)[0] for before in reversed(range(index)))
            return next((value for value in earlier if value not in (SKIP, FAILED)), feed.initial)
        if feed.window:
            places = range(max(0, index + feed.window[0]), min(len(values), index + feed.window[1] + 1))
            window = [output(number, place)[0] for place in places]
            return FAILED if FAILED in window else window
        return output(number, index)[0]

    @cache
    def output(number, index):
        if number == 0:
            return values[index], ()
        node = nodes[number - 1]
        state = output(number, index - 1)[1] if index and node.type.mode is Mode.STATEFUL else ()
        inputs = [fed(feed, index) for feed in node.all_feeds]
        if FAILED in inputs:
            return FAILED, state
        if not node.for_each:
            return called(node, state, inputs)
        if any(value is SKIP and not port.optional for value, port in zip(inputs, node.type.inputs)):
            return SKIP, state
        answers = [called(node, (), [element, *inputs[1:]])[0] for element in inputs[0]]
        return FAILED if FAILED in answers else answers, state

    def called(node, state, inputs):
        if any(value is SKIP and not port.optional for value, port in zip(inputs, node.type.inputs)):
            return SKIP, state
        value = compute(int(node.name), state, tuple(None if value is SKIP else value for value in inputs))
        return value, (value,)

    return [[output(number + 1, index)[0] for number in range(len(nodes))] for index in range(len(values))]


def drive(rng, nodes, streams):
    """Some streams are live: what comes while they are full is dropped, and taken out of `streams`."""
    ends = [node.ends[0] for node in nodes]
    nodes = inlined([built(rng, node) for node in nodes])
    plan = make_plan({end(0): ANY}, nodes, ends)
    limit = plan.look_ahead + rng.choice([1, 1, 2, 8])
    scheduler = Scheduler(plan, workers=2, max_in_flight=limit)
    shared = Instances([node for node in nodes if not node.opens_per_stream], Context())
    waiting, runners, committed, live = {}, {}, {}, {}
    for values in streams:
        lane = Lane()
        instances = shared | Instances([node for node in nodes if node.opens_per_stream], Context())
        waiting[lane], live[lane] = values.copy(), (rng.random() < 0.3, values)
        values.clear()
        committed[lane] = []
        runners[lane] = [
            tap_runner(chain, lane.row_at)
            if chain.tap
            else compile_chain(chain, plan, several_streams=True)([instances[s.node] for s in chain.steps])
            for chain in plan.chains
        ]
    running, finished = [], []
    while len(finished) < len(streams):
        events = [("read", lane) for lane in waiting if not lane.ended and lane.in_flight < scheduler.limit]
        events += [("finish", task) for task in running]
        events += [("take", None)] * bool(scheduler.ready) + [("commit", None)] * bool(scheduler.completed)
        assert events, "deadlock"
        events += [
            ("drop", lane) for lane in waiting if live[lane][0] and waiting[lane] and lane.in_flight >= limit
        ]
        event, subject = rng.choice(events)
        scheduler.regroup(rng.randint(1, 4))
        if event == "read" and waiting[subject]:
            taken = live[subject][1]
            taken.append(waiting[subject].pop(0))
            scheduler.admit(subject, [Item("", len(taken) - 1), taken[-1], *[None] * (plan.width - 2)])
            assert len(subject.parcels) <= limit + 3 and subject.in_flight <= limit
        elif event == "drop":
            waiting[subject].pop(0)
        elif event == "read":
            scheduler.end(subject)
        elif event == "take" and (task := scheduler.take()):
            assert not plan.chains[task.chain].exclusive or all(task.chain != t.chain for t in running)
            running.append(task)
        elif event == "finish":
            running.remove(subject)
            rows = [row for parcel in subject.parcels for row in parcel.rows]
            runners[subject.parcels[0].lane][subject.chain](rows)
            scheduler.finish(subject)
        elif event == "commit" and isinstance(done := scheduler.completed.popleft(), Lane):
            finished.append(done)
        elif event == "commit":
            committed[done.lane] += done.rows
            scheduler.commit(done)
    assert not running and not scheduler.ready and not scheduler.completed
    slots = [plan.slots[one] for one in ends]
    return [
        [[FAILED if isinstance(row[slot], Failure) else row[slot] for slot in slots] for row in rows]
        for rows in committed.values()
    ]


@pytest.mark.parametrize("timed", [False, True])
def test_any_order_of_events_gives_what_a_sequential_interpreter_does(timed):
    driven = 0
    for seed in range(200):
        rng = random.Random(seed)
        count = rng.randint(1, 7)
        nodes = [random_node(rng, number, count, timed) for number in range(1, count + 1)]
        if look_ahead(nodes) is None:
            continue
        streams = [rng.sample(range(100), rng.choice([0, 1, 2, 12])) for _ in range(rng.randint(1, 3))]
        assert drive(rng, nodes, streams) == [interpret(nodes, values) for values in streams], seed
        driven += 1
    assert driven > 150


def plain_node(name, *origins, mode=Mode.PARALLEL):
    ports = tuple(Port(origin, ANY) for origin in origins)
    kind = NodeType(name, ports, (Port("out", ANY),), (), mode, None)
    return Node(name, kind, tuple((Feed(end(origin)),) for origin in origins))


def test_a_straight_run_is_one_chain_but_branches_and_ordered_nodes_are_their_own():
    nodes = [plain_node("a", "0"), plain_node("b", "a"), plain_node("c", "b"), plain_node("d", "b")]
    nodes += [plain_node("e", "d", mode=Mode.ORDERED), plain_node("f", "c", "e")]
    plan = make_plan({end(0): ANY}, nodes, [])
    assert ["".join(step.node.name for step in chain.steps) for chain in plan.chains] == ["ab", *"cdef"]


def test_the_oldest_item_goes_first():
    plan = make_plan({end(0): ANY}, [plain_node("a", "0"), plain_node("b", "a", mode=Mode.STATEFUL)], [])
    scheduler, lane = Scheduler(plan, workers=1), Lane()
    for index in range(2):
        scheduler.admit(lane, [index])
    order = []
    while task := scheduler.take():
        order.append((task.parcels[0].number, task.chain))
        scheduler.finish(task)
    assert order == [(0, 0), (0, 1), (1, 0), (1, 1)]
