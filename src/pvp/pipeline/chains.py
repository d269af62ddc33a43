"""Compiles a chain into one Python function, so that a node call costs little more than the call.

For one node from an int to an int, the function is:

    def run(rows):
        for row in rows:
            v1 = row[1]
            if v1 is SKIP or type(v1) is Failure:
                v2 = absent(v1)
            else:
                try:
                    v2 = process0(v1)
                    if type(v2) is not int:
                        v2 = seal0(v2)
                except BaseException as error:
                    v2 = fail0(row, error)
            row[2] = v2

Only numbers go into the source, never a user's text.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import thread_time
from typing import Any

import numpy as np

from pvp.appending import WRITER
from pvp.pipeline.plan import Chain, Plan, Step
from pvp.pipeline.sealing import SCALARS, detached, sealer
from pvp.plugins.contract import ITEM, RESULT, Instance, Mode
from pvp.plugins.faults import frames_of, message_of
from pvp.results import Failure, ItemError, Layout, Result
from pvp.values import SKIP, Item

Row = list[Any]
Runner = Callable[[Sequence[Row]], None]
_CHANGEABLE = ("json", "any", "list")
_NEEDS_NO_SEAL = frozenset({*SCALARS.values(), dict})
_SHORT_CALL = 14e-6  # Seconds of CPU.
_TURNS_GRANTED, _TRY_AGAIN_AFTER = 4, 64  # Parcels.
_LONGEST_TURN = 2e-3  # A call that turns out to be long holds up no other.
_turn = threading.Lock()


class ElementError(ItemError):
    """Carries a failure inside a `for_each` out to the item."""


def compile_chain(
    chain: Chain, plan: Plan, *, several_streams: bool
) -> Callable[[Sequence[Instance]], Runner]:
    """Returns what makes the chain's function, given an instance of each of its nodes."""
    names: dict[str, Any] = {
        "SKIP": SKIP,
        "Failure": Failure,
        "Result": Result,
        "WRITER": WRITER,
        "ndarray": np.ndarray,
        "absent": _absent,
        "tell": _tell,
        "detached": detached,
        "NEEDS_NO_SEAL": _NEEDS_NO_SEAL,
    }
    processes = ", ".join(f"process{index}" for index in range(len(chain.steps)))
    body = [f"            {line}" for line in _body(chain, plan, names, several_streams)]
    source = [
        f"def bind({processes}, told=[None] * {len(chain.steps)}):",
        "    def run(rows):",
        "        for row in rows:",
        *body,
        "    return run",
    ]
    calls = {number: re.search(r"process(\d+)\(", line) for number, line in enumerate(source, start=1)}
    # For `crashes`, which has only the stack to go by.
    names["NODE_AT_LINE"] = {at: chain.steps[int(call[1])].node.name for at, call in calls.items() if call}
    exec(compile("\n".join(source), "<pvp chain>", "exec"), names)
    bind: Callable[..., Runner] = names["bind"]

    def make(instances: Sequence[Instance]) -> Runner:
        if chain.batch > 1 and instances[0].process_batch:
            return partial(_run_batches, bind, instances[0], chain.batch)
        run = bind(*(one.process for one in instances), [one.on_error for one in instances])
        return _taking_turns(run, len(chain.steps))

    return make


def _taking_turns(run: Runner, calls: int) -> Runner:
    """Parcels of very short calls run one at a time: passing the GIL around costs more than they do.

    That cost also makes short calls look long, so those that might be short are tried in turns now and then.
    """
    turns = 0  # How many more parcels take turns, or else minus how many have not.

    def run_in_turn(rows: Sequence[Row]) -> None:
        nonlocal turns
        if len(rows) == 1:
            return run(rows)
        has_turn = turns > 0 and _turn.acquire(timeout=_LONGEST_TURN)
        start, short = thread_time(), _SHORT_CALL * calls * len(rows)
        try:
            return run(rows)
        finally:
            length = (thread_time() - start) / short
            might_be_short = length < 3 and turns < -_TRY_AGAIN_AFTER
            turns = _TURNS_GRANTED if length < 1 or might_be_short else turns - 1
            if has_turn:
                _turn.release()

    return run_in_turn


def _body(chain: Chain, plan: Plan, names: dict[str, Any], several_streams: bool) -> Iterator[str]:
    written = {slot for step in chain.steps for slot in step.writes}
    uses = [(slot, index) for index, step in enumerate(chain.steps) for port in step.reads for slot in port]
    read_here, last_use = Counter(slot for slot, _ in uses), dict(uses)
    for slot in sorted(read_here.keys() - written):
        yield f"v{slot} = row[{slot}]"
        if plan.readers[slot] == 1 and chain.batch == 1:
            yield f"row[{slot}] = None"  # A frame is freed as soon as its last reader is done.
    for index, step in enumerate(chain.steps):
        yield from _call(index, step, plan, names, several_streams)
        for slot in step.writes:
            if plan.readers[slot] > read_here[slot]:
                yield f"row[{slot}] = v{slot}"
        for slot in sorted({slot for port in step.reads for slot in port}):
            if last_use[slot] == index and plan.types[slot].name not in SCALARS:
                yield f"del v{slot}"


def _call(index: int, step: Step, plan: Plan, names: dict[str, Any], several_streams: bool) -> Iterator[str]:
    kind = step.node.type
    arguments, stops, inputs = [], [], []
    for at, (port, slots, feeds) in enumerate(zip(kind.inputs, step.reads, step.node.feeds)):
        # Each reader of a list or dict gets its own, so that none can spoil it for another.
        shared = [plan.readers[slot] > 1 and plan.types[slot].name in _CHANGEABLE for slot in slots]
        values = [f"detached(v{slot})" if copy else f"v{slot}" for slot, copy in zip(slots, shared)]
        extra = f"extra{index}_{at}"
        if port.type == ITEM:
            arguments.append("row[0]")
        elif port.type == RESULT:
            keys = [str(feed.origin) for feed in feeds]
            places = {key: place for place, key in enumerate(keys, start=1)}
            types = {key: plan.types[slot] for key, slot in zip(keys, slots)}
            names[extra] = Layout(places, types, several_streams=several_streams)
            arguments.append(f"Result([row[0], {', '.join(values)}], {extra})")
        else:
            names[extra] = port.default
            inputs += [f"v{slot}" for slot in slots]
            for slot, value in zip(slots, values):
                stops += [f"v{slot} is SKIP"] * (not port.optional) + [f"type(v{slot}) is Failure"]
                arguments.append(f"{extra} if v{slot} is SKIP else {value}" if port.optional else value)
            arguments += [extra] * (not slots and not port.many)

    parallel = kind.mode is Mode.PARALLEL
    names[f"seal{index}"] = sealer(kind.outputs, copy=not parallel)
    names[f"fail{index}"] = partial(_fail, step)
    outputs = [f"v{slot}" for slot in step.writes] or ["_"]
    call = f"process{index}({', '.join(arguments)})"
    if kind.sink:
        yield "WRITER.item = row[0]"
    yield f"if {' or '.join(stops) or False}:"
    yield f"    {' = '.join(outputs)} = absent({', '.join(inputs)})"
    if kind.sink:
        yield f"    tell(told[{index}], {outputs[0]}, row, fail{index})"
    yield "else:"
    yield "    try:"
    if len(kind.outputs) == 1 and (unusual := _unusual(outputs[0], kind.outputs[0].type.name, parallel)):
        yield f"        {outputs[0]} = {call}"
        yield f"        if {unusual}:"
        yield f"            {outputs[0]} = seal{index}({outputs[0]})"
    else:
        yield f"        {', '.join(outputs)} = seal{index}({call})"
    yield "    except BaseException as error:"
    yield f"        {' = '.join(outputs)} = fail{index}(row, error)"
    if kind.sink:
        yield "WRITER.item = None"


def _unusual(variable: str, type_name: str, parallel: bool) -> str | None:
    """A quick test that is false for the values which sealing would leave as they are."""
    if type_name in SCALARS:
        return f"type({variable}) is not {SCALARS[type_name].__name__}"
    if type_name in ("image", "tensor"):
        wrong_rank = f" or not 2 <= {variable}.ndim <= 3" if type_name == "image" else ""
        return f"type({variable}) is not ndarray or {variable}.flags.writeable{wrong_rank}"
    if type_name in ("json", "any") and parallel:
        return f"type({variable}) not in NEEDS_NO_SEAL"
    return None


def _absent(*inputs: Any) -> Any:
    """What a node gives without being called: an error flows on before a skip does."""
    for value in inputs:
        if type(value) is Failure:
            return value
    return SKIP


def _tell(on_error: Callable[[Item], None] | None, absent: Any, row: Row, fail: Callable[..., Any]) -> None:
    if on_error and type(absent) is Failure:
        try:
            on_error(row[0])
        except BaseException as error:
            fail(row, error)


def _fail(step: Step, row: Row, error: BaseException) -> Failure:
    if isinstance(error, ElementError):
        message = f"element {error.item.element[-1]}: {error.failure.message}"
        failure = replace(error.failure, message=message, rank=step.rank)
    else:
        failure = Failure(step.node.name, message_of(error), frames_of(error), step.rank)
    row.append(failure)
    return failure


def _run_batches(bind: Callable[..., Runner], instance: Instance, size: int, rows: Sequence[Row]) -> None:
    """Runs the chain twice: once to collect the calls, and once to hand out their answers."""
    assert instance.process_batch
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        calls: list[tuple[Any, ...]] = []
        bind(partial(_collect, calls))(batch)
        try:
            answers = list(instance.process_batch(calls)) if calls else []
        except Exception:
            bind(instance.process)(batch)  # One by one, so that only the item at fault fails.
        else:
            bind(partial(_answer, iter(answers), len(answers) == len(calls)))(batch)


def _collect(calls: list[tuple[Any, ...]], *arguments: Any) -> Any:
    calls.append(arguments)
    return SKIP


def _answer(answers: Iterator[Any], one_each: bool, *_: Any) -> Any:
    if not one_each:
        raise ValueError("process_batch must return one answer for each item")
    return next(answers)


def tap_runner(chain: Chain, row_at: Callable[[int], Row | None]) -> Runner:
    """`row_at` gives the row of an item in the same stream, or None beyond the stream's ends."""
    tap = chain.tap
    assert tap

    def previous(rows: Sequence[Row]) -> None:
        (row,) = rows
        before = row_at(row[0].index - 1)
        if before is None:
            row[tap.writes] = detached(tap.feed.initial)
        else:
            value = before[tap.reads]
            row[tap.writes] = before[tap.writes] if value is SKIP or type(value) is Failure else value

    def window(rows: Sequence[Row]) -> None:
        (row,) = rows
        assert tap.feed.window
        first, last = (row[0].index + offset for offset in tap.feed.window)
        values = [other[tap.reads] for other in map(row_at, range(first, last + 1)) if other]
        failure = _absent(*values)
        row[tap.writes] = values if failure is SKIP else failure
        if failure is not SKIP:
            row.append(failure)

    return previous if tap.feed.previous else window
