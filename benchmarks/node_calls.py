"""Times one node call in a chain of ten trivial nodes, beside the same chain in a TBB flow graph.

A figure is a whole run, from source to results, divided by the calls in it: the median of several rounds,
taken in turns. TBB's is the better of its serial and its unlimited nodes. Every chain's results are checked.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from stopwatch import HERE, chain, medians, print_table

import pvp
from pvp.plugins.native.build import build_plugin

LENGTH = 10
TBB = "TBB flow graph, a map"


@pvp.node
def increment(x: int) -> int:
    return x + 1


@pvp.node
def increment_in_map(bucket: pvp.Json) -> pvp.Json:
    return {"x": bucket["x"] + 1}


def increment_in_bucket(data: pvp.DataBucket, params: pvp.Params) -> pvp.DataBucket:
    data.set_int("x", data.get_int("x") + 1)
    return data


def timer(func, kind, message, *, declares_ports=False, **keys):
    """A function that times a run of the chain. `message` makes a value that carries a number."""
    ports = {"data": {"x": kind}, "output": {"x": kind}} if declares_ports else {}
    pipeline = pvp.load(chain({"type": kind}, *[{"func": func, **ports, **keys}] * LENGTH))
    last = f"n{LENGTH - 1}.{'x' if declares_ports else kind}"

    def seconds(items, threads):
        messages = [message(number) for number in range(items)]
        start = time.perf_counter()
        with pipeline.run(inputs={"src": messages}, workers=threads) as run:
            results = [result[last] for result in run]
        elapsed = time.perf_counter() - start
        assert np.array_equal(results, [message(number + LENGTH) for number in range(items)])
        return elapsed

    return seconds


def python_chains(_folder):
    return {
        "Python, typed, an int": timer(increment, "int", int),
        "Python, typed, a dict": timer(increment_in_map, "json", lambda number: {"x": number}),
        "Python, DataBucket": timer(increment_in_bucket, "int", int, declares_ports=True),
    }


def native_chains(folder):
    library = folder / "libtrivial.so"
    build_plugin([HERE / "trivial_nodes.cpp"], library, opencv=False)

    kinds = {
        "int": ("increment", int),
        "image": ("increment_pixel", partial(np.full, (1, 1), dtype=np.int32)),
    }
    return {
        f"C++ plug-in, {'parallel' if parallel else 'in order'}, an {kind}": timer(
            {"library": str(library), "name": name}, kind, message, declares_ports=True, parallel=parallel
        )
        for kind, (name, message) in kinds.items()
        for parallel in (False, True)
    }


def tbb_chains(folder):
    program = folder / "tbb_chain"
    subprocess.run(["c++", "-std=c++17", "-O2", HERE / "tbb_chain.cpp", "-ltbb", "-o", program], check=True)

    def seconds(items, threads):
        command = [program, str(LENGTH), str(items), str(threads)]
        return min(float(subprocess.check_output([*command, nodes])) for nodes in ("serial", "unlimited"))

    return {TBB: seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        chains = {}
        for make in (tbb_chains, python_chains, native_chains):
            try:
                chains |= make(Path(folder))
            except (OSError, subprocess.CalledProcessError, pvp.PvpError) as error:
                print(f"Leaving out {make.__name__}, which need g++ and libtbb-dev: {error}", file=sys.stderr)
        cases = [(name, threads) for name in chains for threads in arguments.threads]
        timers = [partial(chains[name], arguments.items, threads) for name, threads in cases]
        seconds = dict(zip(cases, medians(timers, arguments.rounds)))

    def cell(name, threads):
        ratio = f" ({seconds[name, threads] / seconds[TBB, threads]:.1f}×)" if TBB in chains else ""
        return f"{1e6 * seconds[name, threads] / arguments.items / LENGTH:.2f}{ratio}"

    titles = ["a node call, µs (and against TBB)", *(f"threads {threads}" for threads in arguments.threads)]
    print_table(titles, ([name, *(cell(name, threads) for threads in arguments.threads)] for name in chains))


if __name__ == "__main__":
    main()
