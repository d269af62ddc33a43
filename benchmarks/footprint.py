"""What the engine costs besides its runs: start-up, memory, idle threads, and sharing its cores.

python benchmarks/footprint.py [NETWORK]
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from networks import model_path
from stopwatch import in_turns

from pvp.cores import available_cores

FIRST_RUN = """
import pathlib, sys, numpy
x = numpy.ones((1, 3, 224, 224), numpy.float32)
{}
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
ENGINES = {
    "pvp": "import pvp.nn; pvp.nn.load(sys.argv[1]).run(x)",
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession(sys.argv[1]).run(None, {'data': x})",
}


def first_run(label, engine, path):
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", FIRST_RUN.format(ENGINES[engine]), path]))
    print(f"{label}: {time.perf_counter() - start:.2f} s to the first result, peak {kilobytes / 1024:.0f} MB")


def milliseconds(net, threads):
    x = np.ones((1, 3, 224, 224), np.float32)
    return 1e3 * in_turns([lambda: net.run(x, threads)], 1, at_least=0.5)[0]


def threads_report(path):
    import pvp.nn

    net, cores = pvp.nn.load(path), available_cores()
    print(f"{cores} threads: {milliseconds(net, cores):.1f} ms")
    print(f"{4 * cores} threads on {cores} cores: {milliseconds(net, 4 * cores):.1f} ms")
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        print(f"{cores} threads beside {cores} busy processes: {milliseconds(net, cores):.1f} ms")
    finally:
        for rival in rivals:
            rival.kill()
    start = time.process_time()
    time.sleep(1)
    print(f"idle: {1e3 * (time.process_time() - start):.1f} ms of CPU in a second")


if __name__ == "__main__":
    model = model_path(sys.argv[1] if sys.argv[1:] else "resnet50")
    with tempfile.TemporaryDirectory() as os.environ["PVP_CACHE_DIR"]:
        first_run("pvp, empty cache", "pvp", model)
        first_run("pvp, warm cache", "pvp", model)
        first_run("ONNX Runtime", "onnxruntime", model)
        threads_report(model)
