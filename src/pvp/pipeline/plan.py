"""Checked graph → plan: where each value lies in an item's row, and the chains that workers run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pvp.datatypes import DataType
from pvp.pipeline.graph import End, Feed, Node, look_ahead
from pvp.plugins.contract import Mode


@dataclass(frozen=True)
class Step:
    node: Node
    reads: tuple[tuple[int, ...], ...]
    """The slots of each input port."""
    writes: tuple[int, ...]
    rank: int


@dataclass(frozen=True)
class Tap:
    """Fetches an edge's value from other items' rows, so that its receiver reads a slot like any other."""

    feed: Feed
    reads: int
    writes: int


@dataclass(frozen=True)
class Chain:
    """Work that one worker does for an item without asking the scheduler: a run of steps, or a tap."""

    needs: tuple[tuple[int, int], ...]
    """What must be done first, as (chain, offset): 0 is the same item, -1 the one before it in its stream.
    Joins, order, `previous` and `window` are all no more than this."""
    steps: tuple[Step, ...] = ()
    tap: Tap | None = None
    exclusive: bool = False
    """One task at a time, even across streams."""
    batch: int = 1


@dataclass(frozen=True)
class Plan:
    """A row is a list: the item, the given values, then a slot for each output. Failures are appended."""

    chains: tuple[Chain, ...]
    slots: Mapping[End, int]
    width: int
    types: Mapping[int, DataType]
    kept: frozenset[int]
    """Slots that are read from outside their row's steps: results, and what taps fetch."""
    look_ahead: int

    @cached_property
    def readers(self) -> Counter[int]:
        steps = [step for chain in self.chains for step in chain.steps]
        return Counter([*self.kept, *(slot for step in steps for port in step.reads for slot in port)])


def make_plan(given: Mapping[End, DataType], nodes: Sequence[Node], kept: Iterable[End]) -> Plan:
    """`given` are the values that a row starts with, and `kept` those that are wanted at its end."""
    types = dict(given) | {
        end: port.type for node in nodes for end, port in zip(node.ends, node.type.outputs)
    }
    slots = {end: slot for slot, end in enumerate(types, start=1)}
    timed = [feed for node in nodes for feed in node.all_feeds if feed.crosses_time]
    taps = {
        feed: Tap(feed, slots[feed.origin], slot) for slot, feed in enumerate(timed, start=len(slots) + 1)
    }

    def slot_of(feed: Feed) -> int:
        return taps[feed].writes if feed in taps else slots[feed.origin]

    steps = {
        node: Step(
            node,
            tuple(tuple(map(slot_of, port)) for port in node.feeds),
            tuple(slots[end] for end in node.ends),
            rank,
        )
        for rank, node in enumerate(nodes)
    }
    runs = [tuple(steps[node] for node in run) for run in _runs(nodes)]
    writer = {slot: index for index, run in enumerate(runs) for step in run for slot in step.writes}
    writer |= {tap.writes: index for index, tap in enumerate(taps.values(), start=len(runs))}
    chains = [_chain(index, run, writer) for index, run in enumerate(runs)]
    chains += [_tap_chain(tap, writer) for tap in taps.values()]
    tapped = [slot for tap in taps.values() for slot in (tap.reads, tap.writes)]
    slot_types = {slots[end]: kind for end, kind in types.items()}
    slot_types |= {tap.writes: DataType("any") for tap in taps.values()}
    kept_slots = frozenset([*(slots[end] for end in kept), *tapped])
    return Plan(tuple(chains), slots, 1 + len(slot_types), slot_types, kept_slots, look_ahead(nodes) or 0)


def _runs(nodes: Sequence[Node]) -> list[list[Node]]:
    """Joins a node to the one before it wherever that can hold nothing else up."""
    maker = {end: node for node in nodes for end in node.ends}
    receivers: dict[Node | None, set[Node]] = {}
    for node in nodes:
        for feed in node.all_feeds:
            receivers.setdefault(maker.get(feed.origin), set()).add(node)
    runs: list[list[Node]] = []
    run_of: dict[Node, list[Node]] = {}
    for node in nodes:
        makers = {maker[feed.origin] for feed in node.all_feeds if feed.origin in maker}
        before = makers.pop() if len(makers) == 1 else None
        in_time = not any(feed.crosses_time for feed in node.all_feeds)
        if before and in_time and receivers[before] == {node} and _is_free(before) and _is_free(node):
            run_of[node] = run_of[before]
        else:
            runs.append(run_of.setdefault(node, []))
        run_of[node].append(node)
    return runs


def _is_free(node: Node) -> bool:
    """Nodes that take items in order stay apart, so that each can be at a different item."""
    return node.type.mode is Mode.PARALLEL and node.batch == 1


def _chain(index: int, steps: tuple[Step, ...], writer: Mapping[int, int]) -> Chain:
    head = steps[0].node
    needs = {(writer[slot], 0) for port in steps[0].reads for slot in port if slot in writer}
    if head.type.mode is not Mode.PARALLEL:
        needs.add((index, -1))
    return Chain(tuple(sorted(needs)), steps, exclusive=head.type.mode is Mode.ORDERED, batch=head.batch)


def _tap_chain(tap: Tap, writer: Mapping[int, int]) -> Chain:
    if tap.feed.window:
        first, last = tap.feed.window
        return Chain(tuple((writer[tap.reads], offset) for offset in range(first, last + 1)), tap=tap)
    return Chain(((writer[tap.reads], -1), (writer[tap.writes], -1)), tap=tap)
