"""Times what isolation adds to a call on a 1080p frame, and what it gains for a node in pure Python.

A figure is the median time between results, with one item in flight, so nothing hides behind other work.
"""

import statistics
import time
from itertools import pairwise

import numpy as np
from stopwatch import chain, print_table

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
    pipeline = pvp.load(chain({"type": kind}, {"func": func, "isolate": isolate}, **top))
    with pipeline.run(inputs={"src": values}, workers=workers) as run:
        times = [time.perf_counter() for _ in run]
    assert not run.failed
    return times


def rows():
    frames = np.random.default_rng(0).integers(0, 256, (4, 1080, 1920, 3), np.uint8)
    frames.flags.writeable = False
    for name, func in {"1080p in, a number out": corner, "1080p in, 1080p out": invert}.items():
        runs = [arrivals(func, "image", [*frames] * 75, isolate=on, max_in_flight=1) for on in (False, True)]
        plain, isolated = (1e3 * statistics.median(b - a for a, b in pairwise(times)) for times in runs)
        yield name, plain, isolated, isolated - plain
    cores = available_cores()
    runs = [
        arrivals(count_up, "int", [200_000] * 100 * cores, isolate=on, workers=cores) for on in (False, True)
    ]
    plain, isolated = (1e3 * (times[-1] - times[-50 * cores - 1]) / (50 * cores) for times in runs)
    yield f"pure Python, {cores} workers", plain, isolated, isolated - plain


if __name__ == "__main__":
    print_table(["an item, ms", "in the process", "isolated", "more"], rows())
