"""What a new input size costs: MTCNN's first net over 300 sizes, starting with an empty kernel cache.

python benchmarks/new_sizes.py
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from stopwatch import real_data, timed

import pvp.nn


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def sweep(net, sizes):
    """Milliseconds that a first run takes beyond a second, on average."""
    extra = 0
    for height, width in sizes:
        run = partial(net.run, np.ones((1, 3, height, width), np.float32))
        extra += timed(run) - timed(run)
    return 1e3 * extra / len(sizes)


if __name__ == "__main__" and (data := real_data("new sizes")):
    folder, random = data / "models/caffe/mtcnn_det1", np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as os.environ["PVP_CACHE_DIR"]:
        net = pvp.nn.load(folder / "det1.prototxt", folder / "det1.caffemodel")
        for name in ("first", "second", "third"):
            widths = np.geomspace(16, 640, 300)  # As in image pyramids.
            sizes = [(max(int(x * random.uniform(0.5, 1)), 12), int(x) + random.integers(8)) for x in widths]
            print(f"{name} 300 sizes: {sweep(net, sizes):.2f} ms a new size, {resident_megabytes():.0f} MB")
