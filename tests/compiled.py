"""Runs a graph as generated code with guard pages around every buffer, and compares it with the reference."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np
from emulation import run_emulated

from pvp.nn.backends import Compiler
from pvp.nn.builder import Builder
from pvp.nn.codegen import targets
from pvp.nn.codegen.targets import runnable_targets
from pvp.nn.graph import Graph, Value
from pvp.nn.ops import TensorType
from pvp.nn.runtime.executable import Executable

BEST = next(iter(runnable_targets().values()))
TARGETS = {"neon": targets.TARGETS["neon"]} | runnable_targets()  # If need be, it is exported and emulated.


def cramped(target):
    """With so small a cache, small test images take the paths of large ones: bands, chains and chunks."""
    return replace(target, l2_bytes=48 << 10)


def graph_of(function, *arrays):
    builder = Builder()
    inputs = {f"x{i}": Value(builder, TensorType(x.shape, x.dtype)) for i, x in enumerate(arrays)}
    results = function(builder, *inputs.values())
    outputs = {f"y{i}": y for i, y in enumerate(results if isinstance(results, list | tuple) else [results])}
    return Graph(inputs, builder.nodes, outputs).without_dead_nodes(), dict(zip(inputs, arrays))


def guarded(size, at_end):
    """Bytes that touch an unreadable page at one end. Unwritten, they read as NaN."""
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    usable = pages[mmap.PAGESIZE :][:room]
    usable[:] = 0xFF
    return usable[room - size :] if at_end else usable[:size]


def run_guarded(graph, feeds, target, threads, at_end, precision="fp32"):
    plan = Compiler(target, precision).plan(graph, threads)
    for name, view in plan.inputs.items():
        view.buffer.contents = feeds[name]
    ends = [view.buffer for view in (*plan.inputs.values(), *plan.outputs.values())]
    for buffer in {*ends, *(buffer for step in plan.steps for buffer in step.buffers())}:
        memory = guarded(buffer.size, at_end)
        if buffer.contents is not None:
            memory[:] = np.ravel(buffer.contents).view(np.uint8)
        buffer.space, buffer.contents = "packed", memory  # Such buffers are used where they lie.
    Executable(replace(plan, inputs={}, outputs={}), target, [])({})
    return {name: x.buffer.contents.view(x.dtype).reshape(x.shape).copy() for name, x in plan.outputs.items()}


def run_each_way(graph, feeds, target, threads=()):
    """The outputs on one thread, and then on each number of `threads`."""
    if target.name not in runnable_targets():
        return run_emulated(graph, feeds, Compiler(target), sorted({1, *threads}))
    others = (run_guarded(graph, feeds, target, count, at_end=i % 2 == 0) for i, count in enumerate(threads))
    return [Compiler(target).prepare(graph, 1)(feeds), *others]


def assert_close(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (found[name].shape, found[name].dtype) == (wanted.shape, wanted.dtype)
        largest = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        np.testing.assert_allclose(
            found[name], wanted, rtol=0, atol=tolerance * largest + 1e-30, err_msg=name
        )


def check(function, *arrays, target=BEST, threads=(1, 3), tolerance=1e-4):
    """The outputs, which must match the reference and be the same bits in every way of running."""
    graph, feeds = graph_of(function, *arrays)
    first, *others = run_each_way(graph, feeds, target, threads)
    assert_close(first, graph.evaluate(feeds), tolerance)
    for other in others:
        assert_close(other, first, tolerance=0)
    return first


def methods(function, *arrays, target=BEST):
    """For each step of the plan, how its layers are computed."""
    plan = Compiler(target).plan(graph_of(function, *arrays)[0], 1)
    return [[label.method for label in step.labels] for step in plan.steps]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weights(*shape, seed=1):
    return normal(*shape, seed=seed) * np.float32(np.sqrt(2 / np.prod(shape[1:])))
