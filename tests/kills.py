"""Kills a run at random moments and resumes it, until its folder must equal that of a run left alone.

For a longer campaign: python tests/kills.py photos|videos KILLS SEED
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import videos
from pipelines import call, source

from pvp.outputs import JOURNAL

PVP = [sys.executable, "-m", "pvp"]
NODES = """
import os
import time
import pvp

PAUSE = float(os.environ.get("PAUSE", 0))

@pvp.node
def dawdle(image: pvp.Image) -> pvp.Image:
    time.sleep(PAUSE)
    return image

@pvp.node
def mean(image: pvp.Image) -> float:
    return image.mean()

@pvp.node
class Total:
    total = 0.0

    def process(self, image: pvp.Image) -> float:
        self.total += image.mean()
        return self.total

    def close(self):
        return self.total
"""


def make_job(folder, kind, count):
    """So many photos, of which each 17th is cut off, or so many videos, which pass a node with state."""
    (folder / "in").mkdir()
    images = videos.noise(30)
    for number in range(count):
        if kind == "videos":
            videos.write(folder / f"in/{number}.mp4", images[number % 10 :][:20])
        else:
            data = cv2.imencode(".jpg", images[number % 30])[1].tobytes()
            (folder / f"in/{number}.jpg").write_bytes(data[: 700 if number % 17 == 5 else None])
    (folder / "nodes.py").write_text(NODES)
    measure, save = ("Total", "write_video") if kind == "videos" else ("mean", "write_images")
    nodes = [source("src", "image", "in"), call("slow", {"library": "nodes.py", "name": "dawdle"})]
    nodes += [call("measure", measure), call("save", save), call("log", "write_jsonl")]
    edges = ["src -> slow -> measure -> log", "slow -> save"]
    (folder / "job.json").write_text(json.dumps({"nodes": nodes, "edges": edges}))


def start(folder, out, *more, pause=0, **options):
    command = ["env", f"PAUSE={pause}", *PVP, "run", "job.json", "--workers", "2", "--out", out, *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, **(pipes | options))


def finish(process):
    stdout, stderr = process.communicate(timeout=100)
    assert "Traceback" not in stderr, stderr
    return process.returncode, stdout, stderr


def files_in(folder):
    found = [path for path in folder.rglob("*") if path.is_file() and path.name != JOURNAL]
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def assert_as_if_left_alone(folder, out="out"):
    if not (folder / "alone").exists():
        finish(start(folder, "alone"))
    sides = []
    for name in (out, "alone"):
        files = files_in(folder / name)
        lines = map(json.loads, files["log.jsonl"].splitlines())
        files["log.jsonl"] = sorted(lines, key=lambda line: line.get("stream", ""))  # Each keeps its order.
        results = subprocess.run([*PVP, "results", name], cwd=folder, text=True, capture_output=True).stdout
        sides.append((files, results.replace(f'"{name}/', '"').splitlines()))
    assert sides[0] == sides[1]
    return sides[0][0]["log.jsonl"]


def campaign(folder, kind, kills, seed):
    """Returns the log's lines."""
    pick = random.Random(seed)
    make_job(folder, kind, kills + 4 if kind == "videos" else 60 * kills)
    finish(start(folder, "alone"))
    whole = files_in(folder / "alone")
    for _ in range(kills):
        with start(folder, "out", "--resume", pause=0.004) as process:
            if pick.random() < 0.25:  # While it starts, and clears up after the last one.
                time.sleep(pick.uniform(0.2, 0.9))
            else:
                process.stdout.readline()
                time.sleep(pick.uniform(0, 0.15))
            process.kill()
        for name, data in files_in(folder / "out").items():
            assert name == "log.jsonl" or Path(name).name.startswith(".") or data == whole[name], name
    status, _, told = finish(start(folder, "out", "--resume"))
    assert status == (kind == "photos") and "Skipped" in told, told
    return assert_as_if_left_alone(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        logged = campaign(Path(scratch), sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    print(f"{len(logged)} items, each once and in order, and every file as if the run had been left alone.")
