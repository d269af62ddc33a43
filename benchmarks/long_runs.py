"""Whether a run stays flat from 100,000 files to 1,000,000, and what the journal costs a classification.

    python benchmarks/long_runs.py flat [COUNT ...]
    python benchmarks/long_runs.py journal build/networks/mobilenet_v2.onnx

The files are hard links, in build/long-runs. `flat` times tiny images, to show pvp's own cost.
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

import pvp
from pvp.outputs import JOURNAL, OutputFolder
from pvp.pipeline.run import Run

HOME = Path(__file__).parents[1] / "build/long-runs"


@pvp.node
def corner(image: pvp.Image) -> int:
    return image[0, 0, 0]


def folder_of(count, image, suffix):
    root = HOME / f"{count}{suffix}"
    for start in range(0, count, 1000):
        last = root / f"{start}/{min(1000, count - start) - 1}{suffix}"
        if not last.exists():
            last.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(first := last.with_stem("0"), image)
            for number in range(1, int(last.stem) + 1):
                os.link(first, last.with_stem(str(number)))
    return root


def pipeline_of(folder, func, sink="write_jsonl", **params):
    nodes = [{"name": "src", "data": {"type": "image", "source": str(folder)}}]
    nodes += [{"name": "node", "func": func, "params": params}, {"name": "log", "func": sink}]
    return pvp.load({"nodes": nodes, "edges": ["src -> node -> log"]})


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def flat_row(count, images):
    folder = folder_of(count, np.zeros((8, 8, 3), np.uint8), ".bmp")
    pipeline = (
        pipeline_of(folder, "resize", "write_images", size=4) if images else pipeline_of(folder, corner)
    )
    with tempfile.TemporaryDirectory(dir=HOME) as out:
        began = time.perf_counter()
        run = pipeline.run(out=out, overwrite=True)
        marks = [(time.perf_counter(), megabytes())]
        marks += [(time.perf_counter(), megabytes()) for at, _ in enumerate(run, 1) if not at % (count // 10)]
        (listed, held), ended = marks[0], time.perf_counter()
        size = Path(out, JOURNAL).stat().st_size / count
        again = pipeline.run(out=out, resume=True).wait()
        assert run.items == again.skipped == count and not run.failed
        seconds = [
            listed - began,
            ended - listed,
            10 * (marks[-1][0] - marks[-2][0]),
            time.perf_counter() - ended,
        ]
    cells = [*(1e6 * part / count for part in seconds), held, max(mark[1] for mark in marks) - held, size]
    return f"| {count:,} | " + " | ".join(f"{cell:.0f}" for cell in cells) + " |"


def flat(counts, images):
    print("| files | µs to list | µs to run | last tenth | µs to skip | MB listed | MB more | journal B |")
    print("| ---: " * 8 + "|")
    for count in counts:
        with ProcessPoolExecutor(1) as fresh:
            print(fresh.submit(flat_row, count, images).result(), flush=True)


def journal(model, count=400, pairs=21):
    """Runs alternate, and each pair gives a ratio. Both sides write the log and make each item's line.

    The model "none" leaves only the journal to time, whose cost noise would otherwise hide.
    """
    if model == "none":
        pipeline = pipeline_of(folder_of(count, np.zeros((8, 8, 3), np.uint8), ".bmp"), corner)
    else:
        texture = np.random.default_rng(0).integers(0, 256, (47, 63, 3), np.uint8)
        photo = cv2.resize(texture, (500, 375), interpolation=cv2.INTER_CUBIC)
        pipeline = pipeline_of(folder_of(count, photo, ".jpg"), "classify", model=model, size=224, top_k=5)

    def seconds(journaled):
        with tempfile.TemporaryDirectory(dir=HOME) as out:
            bare = OutputFolder(Path(out))
            run = pipeline.run(out=out) if journaled else Run(pipeline.graph, pipeline.streams(), None, bare)
            times = [time.perf_counter() for result in run if result.to_json()]
        assert not run.failed
        return (times[-1] - times[20]) / (count - 21)  # After the model has been planned.

    rounds = [{on: seconds(on) for on in (at % 2 == 0, at % 2 == 1)} for at in range(pairs)]
    low, middle, high = statistics.quantiles(100 * (pair[True] / pair[False] - 1) for pair in rounds)
    plain = 1e3 * statistics.median(pair[False] for pair in rounds)
    print(f"{plain:.3f} ms an item. The journal adds {middle:.1f}% (quartiles {low:.1f}% and {high:.1f}%).")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["flat", "journal"])
    parser.add_argument("values", nargs="*")
    parser.add_argument("--images", action="store_true", help="With flat: write a file for each item.")
    given = parser.parse_args()
    if given.what == "flat":
        flat(list(map(int, given.values)) or [100_000, 1_000_000], given.images)
    else:
        journal(given.values[0], *map(int, given.values[1:]))
