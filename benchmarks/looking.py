"""What it costs to see inside a pipeline: a slider's delay in `pvp view`, and a trace's share of a run.

The delay runs, in headless Chromium, from the slider's input event to the frame after the new picture is in
the page. The image is 720p. A trace's cost is the median ratio of short runs, taken in turns with plain ones.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2
import skimage.data
from stopwatch import HERE, chain

import pvp

MOVE = """async (slider, value) => {
  const shown = () => document.querySelector("aside canvas").dataset.picture;
  const [before, start] = [shown(), performance.now()];
  slider.value = value;
  slider.dispatchEvent(new Event("input"));
  while (shown() === before) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def slider(folder):
    sys.path.append(str(HERE.parent / "tests"))
    from browser import chromium, served

    cv2.imwrite(folder / "photo.png", cv2.resize(skimage.data.coffee(), (1280, 720)))
    nodes = [
        {"name": "src", "data": {"type": "image", "source": "photo.png"}},
        {"name": "soft", "func": "blur"},
        {"name": "edges", "func": "canny", "params": {"threshold1": 40, "threshold2": 120}},
    ]
    (folder / "edges.json").write_text(json.dumps({"nodes": nodes, "edges": ["src -> soft -> edges"]}))
    with served(folder / "edges.json") as url, chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        control = page.locator('[data-key="edges.threshold1"] [type=range]')
        delays = [control.evaluate(MOVE, value) for value in range(41, 71)]
    print(f"slider to picture: median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms")


def tracing(folder, model, workers, rounds):
    pipeline = pvp.load(chain({"type": "image"}, {"func": "classify", "params": {"model": model}}))
    photo = cv2.resize(skimage.data.coffee(), (224, 224))  # No decoding or scaling hides the cost.
    photo.flags.writeable = False
    warm, count = 32, 256

    def seconds(trace):
        with pipeline.run(
            {"src": [photo] * (warm + count)}, workers=workers, trace=trace, overwrite=True
        ) as run:
            stamps = [time.perf_counter() for _ in run]
        return (stamps[-1] - stamps[warm - 1]) / count

    pairs = []
    for turn in range(rounds):
        order = 1 if turn % 2 else -1
        pairs.append([seconds(trace) for trace in [None, folder / "trace.json"][::order]][::order])
    cost = statistics.median(traced / plain for plain, traced in pairs) - 1
    each, size = statistics.median(plain for plain, _ in pairs), (folder / "trace.json").stat().st_size
    print(
        f"{model.stem}, {workers} workers: {1000 * each:.2f} ms an item, tracing {cost:+.1%}, "
        f"{size / (warm + count) / 1000:.1f} KB an item"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="classifiers to trace; none times the slider")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            tracing(Path(folder), model, arguments.workers, arguments.rounds)
        if not arguments.models:
            slider(Path(folder))


if __name__ == "__main__":
    main()
