"""Exported models: their size, their start-up, their speed against Python, and their results on AArch64.

python benchmarks/exports.py speed|arm [NETWORK]...

`arm` needs aarch64-linux-gnu-gcc and qemu-aarch64. It times nothing: neon_loops.py estimates speed.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from networks import TUNED_ON, model_path
from standalone import demo_command, link, run_demo
from stopwatch import in_turns, timed

import pvp.nn
from pvp.nn.export import export_net

# For each number that it reads, it runs that many times and prints each time in ms.
TIMER = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"
int main(int argc, char **argv) {
    model_net *net;
    float *x = malloc(model_inputs[0].bytes);
    if (!fread(x, 1, model_inputs[0].bytes, fopen(argv[2], "rb"))) return 1;
    if (model_create(argv[1], atoi(argv[4]), &net)) return 1;
    for (int runs; scanf("%d", &runs) == 1; puts(""), fflush(stdout))
        while (runs--) {
            struct timespec a, b;
            clock_gettime(CLOCK_MONOTONIC, &a), model_run(net, x), clock_gettime(CLOCK_MONOTONIC, &b);
            printf("%f ", (b.tv_sec - a.tv_sec) * 1e3 + (b.tv_nsec - a.tv_nsec) / 1e6);
        }
}
"""


def side_by_side(export, net, inputs, threads):
    """Median times of a run in C and in Python, which take turns."""
    command, in_c, in_python = demo_command(export, inputs, threads), [], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:
        for _ in range(4):
            print(7, file=timer.stdin, flush=True)
            in_c += map(float, timer.stdout.readline().split()[2:])
            in_python += [1e3 * timed(lambda: net.run(inputs, threads)) for _ in range(7)][2:]
    return statistics.median(in_c), statistics.median(in_python)


def speed(net, inputs, folder):
    export = export_net(net, folder)
    link(export)
    command = demo_command(export, inputs)
    whole = 1e3 * in_turns([lambda: subprocess.run(command, check=True)], 5, warm=False)[0]
    (folder / "timer.c").write_text(TIMER)
    link(export, main="timer.c")
    one, two = (side_by_side(export, net, inputs, threads) for threads in (1, 2))
    return export, f"{whole - one[0]:.1f} | {one[0]:.2f} / {one[1]:.2f} | {two[0]:.2f} / {two[1]:.2f}"


def arm(net, inputs, folder):
    export = export_net(net, folder, target="aarch64-linux-gnu")
    link(export)
    expected, one, two = net.run(inputs), run_demo(export, inputs, 1), run_demo(export, inputs, 2)
    error = max(abs(one[name] - y).max() / abs(y).max() for name, y in expected.items())
    return export, f"{error:.1e} | {all(np.array_equal(one[name], two[name]) for name in one)}"


REPORTS = {
    "speed": (speed, "ms from exec to exit, less a run | 1 thread, C / Python ms | 2 threads"),
    "arm": (arm, "error, as a share of the largest value | same bits on 2 threads"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=REPORTS)
    parser.add_argument("networks", nargs="*", default=TUNED_ON)
    options = parser.parse_args()
    measure, columns = REPORTS[options.report]
    print(f"network | model.o KB | weights MB | {columns}")
    for network in options.networks:
        loaded, random = pvp.nn.load(model_path(network)), np.random.default_rng(0)
        noise = {name: random.random(x.example_shape(), np.float32) for name, x in loaded.inputs.items()}
        with tempfile.TemporaryDirectory() as scratch:
            made, figures = measure(loaded, noise, Path(scratch))
            code, weights = (path.stat().st_size for path in made.files[:2])
        print(f"{network} | {code / 1e3:.0f} | {weights / 1e6:.0f} | {figures}", flush=True)
