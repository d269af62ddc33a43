"""How the benchmarks time, print and find their inputs."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

HERE = Path(__file__).resolve().parent
PVP = Path(sys.executable).with_name("pvp")
_UNITS = {"s": 1, "ms": 1e3, "µs": 1e6}


def timed(job, at_least=0.0):
    """The seconds of one call: the mean of as many as fill `at_least` seconds."""
    start, calls = time.perf_counter(), 0
    while True:
        job()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= at_least:
            return elapsed / calls


def medians(measures, rounds):
    """Of what each function returns. They take turns, so that a noisy moment falls on all of them."""
    figures = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*figures)]


def in_turns(jobs, rounds, *, warm=True, at_least=0.0):
    """Each job's median seconds."""
    for job in jobs if warm else ():
        job()
    return medians([partial(timed, job, at_least) for job in jobs], rounds)


def output_of(*command, **options):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True, **options).stdout


def print_table(titles, rows):
    """As Markdown. Rows are printed as they come, and floats to about three figures."""

    def line(cells):
        print("|", " | ".join(_shown(cell) for cell in cells), "|", flush=True)

    line(titles)
    line(["---", *["---:"] * (len(titles) - 1)])
    for row in rows:
        line(row)
    print()


def print_gaps(title, unit, rows, rival="by hand"):
    """Rows are a name, the rival's seconds and pvp's. Where pvp is furthest behind comes first."""
    scale, ranked = _UNITS[unit], sorted(rows, key=lambda row: row[1] / row[2])
    cells = ([name, scale * theirs, scale * ours, f"{theirs / ours:.2f}×"] for name, theirs, ours in ranked)
    print_table([f"{title}, {unit}", rival, "pvp", "pvp's speed"], cells)


def _shown(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if abs(cell) >= 99.95 else f"{cell:#.3g}"


def real_data(what):
    """The folder of trained models and media. Without it this says that `what` is left out."""
    if root := os.environ.get("PVP_TEST_DATA"):
        return Path(root, "data").resolve()
    print(f"Leaving out {what}: PVP_TEST_DATA does not name a folder of trained models.\n", file=sys.stderr)
    return None


def photo(width, height, seed=0):
    """Part of a real photograph at this size, with a sensor's noise so that it compresses like one."""
    import cv2
    import numpy as np
    import skimage.data

    random = np.random.default_rng(seed)
    whole = getattr(skimage.data, ("coffee", "astronaut", "chelsea", "rocket")[seed % 4])()
    top, left = random.integers(60, size=2)
    image = cv2.resize(whole[top:, left:, ::-1], (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.add(image, random.integers(0, 6, image.shape, np.uint8))


def photo_folder(folder, count, size, suffix=".jpg"):
    """Up to 40 different pictures, and then hard links to them."""
    import cv2

    folder.mkdir()
    for at in range(count):
        path = folder / f"{at:06}{suffix}"
        if at < 40:
            cv2.imwrite(path, photo(*size, at), [cv2.IMWRITE_JPEG_QUALITY, 90] * (suffix == ".jpg"))
        else:
            path.hardlink_to(path.with_stem(f"{at % 40:06}"))
    return folder


def chain(source, *nodes, **top):
    """The config of nodes in a row, which are named n0, n1 and so on."""
    named = [{"name": "src", "data": source}, *({"name": f"n{at}", **node} for at, node in enumerate(nodes))]
    return {"nodes": named, "edges": [" -> ".join(node["name"] for node in named)], **top}
