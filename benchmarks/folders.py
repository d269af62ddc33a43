"""Times `pvp run` over a folder of 720p JPEGs, beside the scripts in by_hand.py.

A figure is a whole process, from start to exit: the median of rounds taken in turns, with a warm kernel
cache. All sides decode at full size, and must give the same top class or the same edges.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
from by_hand import MEAN, STD
from networks import model_path
from stopwatch import HERE, PVP, chain, in_turns, output_of, photo_folder, print_table

from pvp.cores import available_cores


def classify(home):
    """A job is pvp's nodes, the script's argument, and what of a result the two must agree on."""
    model = str(model_path("mobilenet_v2"))
    params = {"model": model, "size": 224, "mean": MEAN, "std": STD, "top_k": 5}
    return [{"func": "classify", "params": params}], model, lambda labels: labels[0]["class"]


def edges(home):
    nodes = [
        {"func": "blur", "params": {"ksize": 5}},
        {"func": "canny", "params": {"threshold1": 40, "threshold2": 120}},
        {"func": "write_images", "params": {"format": "png"}},
    ]
    return nodes, home / "edges", lambda path: cv2.imread(path).tobytes()


JOBS = {"classify": (classify, 3000), "edges": (edges, 1000)}


def row(name, count, rounds, home):
    nodes, argument, essence = JOBS[name][0](home)
    config, printed = home / "config.json", {}
    config.write_text(json.dumps(chain({"type": "image", "source": "few"}, *nodes)))
    ours = [PVP, "run", config, "--out", home / "out", "--overwrite"]
    photo_folder(home / "few", 4, (1280, 720))
    output_of(*ours)
    photos = photo_folder(home / "photos", count, (1280, 720))
    script = [sys.executable, HERE / "by_hand.py", name]
    commands = [[*script, workers, photos, argument] for workers in (1, available_cores())]
    commands.append([*ours, "--set", f"src.source={photos}"])

    def run(side):
        printed[side] = output_of(*commands[side]).splitlines()

    loop, threads, own = in_turns([partial(run, side) for side in range(3)], rounds, warm=False)
    assert [len(lines) for lines in printed.values()] == [count] * 3
    for lines in list(zip(*printed.values()))[:40]:
        assert len({essence(list(json.loads(line).values())[1]) for line in lines}) == 1, lines
    return f"{name}, {count:,} images", loop, threads, own, f"{loop / own:.2f}×", f"{threads / own:.2f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--images", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    def rows():
        for name in given.jobs:
            with tempfile.TemporaryDirectory() as home:
                yield row(name, given.images or JOBS[name][1], given.rounds, Path(home))

    titles = [
        "whole process, s",
        "plain loop",
        "worker threads",
        "pvp",
        "against the loop",
        "against threads",
    ]
    print_table(titles, rows())


if __name__ == "__main__":
    main()
