"""Times one light job through each interface, on many small files and on a few huge ones.

The job reads an image and finds its brightest sampled value, so nearly all that differs is pvp's own cost.
By hand it is a loop over `cv2.imread`, or a pool of processes beside an isolated node. A figure is a whole
run, with loading the config and starting any processes. All sides must give the same numbers.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import cv2
from stopwatch import HERE, PVP, chain, in_turns, output_of, photo_folder, print_gaps

import pvp
from pvp.plugins.native.build import build_plugin

LOADS = {"small": (10_000, (67, 45)), "huge": (6, (7001, 5003))}
LIBRARY = """
import pvp

@pvp.node
def peak(image: pvp.Image) -> int:
    return image.ravel()[::64].max()
"""
SCRIPT = """
import pathlib, sys, cv2
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    print(cv2.imread(path).ravel()[::64].max())
"""


def peak_of(path):
    return cv2.imread(path).ravel()[::64].max()


def rows(home, photos, rounds):
    python = {"func": {"library": str(home / "mine.py"), "name": "peak"}}
    native = {"func": {"library": str(home / "libtrivial.so"), "name": "peak"}, "parallel": True}
    native |= {"data": {"image": "image"}, "output": {"int": "int"}}
    source = {"type": "image", "source": str(photos)}
    (home / "config.json").write_text(json.dumps(chain(source, python)))

    def loop():
        return list(map(peak_of, sorted(photos.iterdir())))

    def pool():
        with multiprocessing.get_context("spawn").Pool() as processes:
            return processes.map(peak_of, sorted(photos.iterdir()))

    def script():
        return list(map(int, output_of(sys.executable, "-c", SCRIPT, photos).split()))

    def command():
        return [
            json.loads(line)["n0.int"] for line in output_of(PVP, "run", "config.json", cwd=home).splitlines()
        ]

    def logged(file):
        return [json.loads(line)["n0.int"] for line in file.read_text().splitlines()]

    def logging_loop():
        with (home / "log.jsonl").open("w", buffering=1) as log:
            for path in sorted(photos.iterdir()):
                print(json.dumps({"item": str(path), "n0.int": int(peak_of(path))}), file=log)
        return logged(home / "log.jsonl")

    def logging_run():
        pvp.load(chain(source, python, {"func": "write_jsonl"})).run(out=home / "out", overwrite=True).wait()
        return logged(home / "out/n1.jsonl")

    def running(node):
        return lambda: [result["n0.int"] for result in pvp.load(chain(source, node)).run()]

    pairs = {
        "command": (script, command),
        "Python": (loop, running(python)),
        "C++ plug-in": (loop, running(native)),
        "isolated C++ plug-in": (pool, running(native | {"isolate": True})),
        "isolated, in batches of 32": (pool, running(native | {"isolate": True, "batch": 32})),
        "Python, with write_jsonl": (logging_loop, logging_run),
    }
    expected = loop()

    def checked(job):
        def run():
            assert job() == expected

        return run

    return [(name, *in_turns(list(map(checked, pair)), rounds, warm=False)) for name, pair in pairs.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--files", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "mine.py").write_text(LIBRARY)
        build_plugin([HERE / "trivial_nodes.cpp"], home / "libtrivial.so", opencv=False)
        for name in given.loads:
            count, size = given.files or LOADS[name][0], LOADS[name][1]
            photos = photo_folder(home / name, count, size)
            print_gaps(f"{count:,} JPEGs of {size[0]}×{size[1]}", "s", rows(home, photos, given.rounds))


if __name__ == "__main__":
    main()
