"""Times what isolation adds to a call on a 1080p frame, and what it gains for a node in pure Python.

A figure is the median time between results, with one item in flight, so nothing hides behind other work.
"""

import statistics
import time
from itertools import pairwise

import numpy as np

import pvp
from pvp.cores import available_cores


@pvp.node
def corner(image: pvp.Image) -> int:
    return image[0, 0, 0]


@pvp.node
def invert(image: pvp.Image) -> pvp.Image:
    return ~image


@pvp.node
def count_up(x: int) -> int:
    return sum(number * number for number in range(x))


def arrivals(func, kind, values, *, isolate, workers=1, **top):
    nodes = [{"name": "src", "data": {"type": kind}}, {"name": "node", "func": func, "isolate": isolate}]
    pipeline = pvp.load({"nodes": nodes, "edges": ["src -> node"], **top})
    with pipeline.run(inputs={"src": values}, workers=workers) as run:
        times = [time.perf_counter() for _ in run]
    assert not run.failed
    return times


def main():
    frames = np.random.default_rng(0).integers(0, 256, (4, 1080, 1920, 3), np.uint8)
    frames.flags.writeable = False
    print("| milliseconds for one item | in the process | isolated | more |\n| --- | ---: | ---: | ---: |")
    for name, func in {"1080p in, a number out": corner, "1080p in, 1080p out": invert}.items():
        runs = [arrivals(func, "image", [*frames] * 75, isolate=on, max_in_flight=1) for on in (False, True)]
        plain, isolated = (1e3 * statistics.median(b - a for a, b in pairwise(times)) for times in runs)
        print(f"| {name} | {plain:.2f} | {isolated:.2f} | {isolated - plain:.2f} |")
    cores = available_cores()
    runs = [
        arrivals(count_up, "int", [200_000] * 100 * cores, isolate=on, workers=cores) for on in (False, True)
    ]
    plain, isolated = (1e3 * (times[-1] - times[-50 * cores - 1]) / (50 * cores) for times in runs)
    print(f"| pure Python, {cores} workers | {plain:.2f} | {isolated:.2f} | {isolated - plain:.2f} |\n")


if __name__ == "__main__":
    main()
