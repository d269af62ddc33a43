"""`pvp run --ray` on a real cluster of two machines. The oracle is the same command without it."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import videos
from clusters import PVP, Cluster, network
from doc_examples import ROOT
from native_plugins import require_compiler
from onnx_models import model_of
from pipelines import call, source

from pvp.plugins.native.build import build_plugin

PLUGIN = """
#include "type.hpp"
extern "C" pvp::DataBucket& scale(pvp::DataBucket& data, pvp::Params& params) {
    data.set_int("scaled", data.get_int("level") * params.get_int("by"));
    return data;
}
"""
NODES = '''
import ctypes, os, time
from pathlib import Path
import numpy as np
import pvp

@pvp.node
def meet(image: pvp.Image, *, at: Path, pause: float = 0) -> pvp.Image:
    """Waits until two processes have work, and leaves word of where each found this file."""
    (at / str(os.getpid())).write_text(__file__)
    while len(list(at.iterdir())) < 2:
        time.sleep(0.02)
    time.sleep(pause)
    return image

@pvp.node
def level(image: pvp.Image) -> int:
    from neighbour import OFFSET
    return int(image.mean()) + OFFSET

@pvp.node
def bright(image: pvp.Image) -> pvp.Detections:
    y, x = np.nonzero(image[..., 0] > 128)
    return pvp.Detections([[x.min(), y.min(), x.max(), y.max()]], score=[0.9])

@pvp.node
class Count:
    count = 0
    def process(self, found: pvp.Detections) -> int:
        self.count += len(found)
        return self.count
    def close(self) -> int:
        return self.count

@pvp.node(shared=True, stateless=True, sink=True)
class Table:
    def __init__(self, *, context: pvp.Context):
        self.file = context.files.open(context.files.locate("table.csv"))
        self.file.write("item,level\\n")
    def process(self, level: int, item: pvp.Item) -> None:
        self.file.write(f"{item.index},{level}\\n")
    def close(self) -> None:
        self.file.write("end\\n")

@pvp.node
def crash(x: int) -> int:
    return x if x != 3 else len(ctypes.string_at(0))
'''
PHOTOS = 80


def mine(name, func=None, **keys):
    return call(name, {"library": "nodes.py", "name": func or name}, **keys)


@pytest.fixture(scope="module")
def inside():
    with network() as words:
        yield words


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Configs, code and a model, which the second machine cannot see, and media that it can."""
    require_compiler()
    folder, media = tmp_path_factory.mktemp("private"), tmp_path_factory.mktemp("media")
    (folder / "nodes.py").write_text(NODES)
    (folder / "neighbour.py").write_text("OFFSET = 1000")
    (folder / "scale.cpp").write_text(PLUGIN)
    build_plugin([folder / "scale.cpp"], folder / "libscale.so", ["-O0"], opencv=False)
    random = np.random.default_rng(0)
    net = "net (float[1,3,16,16] x) => (float[1,8,1,1] y) { c = Conv(x, w) y = GlobalAveragePool(c) }"
    model = model_of(net, w=random.normal(0, 0.001, (8, 3, 3, 3)).astype(np.float32))
    onnx.save(model, folder / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    inner = {"inputs": {"image": "image"}, "outputs": {"top": "label.labels"}, "edges": ["image -> label"]}
    inner["nodes"] = [call("label", "classify", params={"model": str(folder / "net.onnx")})]
    (folder / "label.json").write_text(json.dumps(inner))

    (media / "photos").mkdir()
    for number in range(PHOTOS):
        cv2.imwrite(media / f"photos/{number}.png", random.integers(0, 9 + 3 * number, (24, 32, 3), np.uint8))
    (media / "photos/7.png").write_bytes(b"not an image")
    (media / "clips").mkdir()
    for number in range(3):
        frames = np.zeros((40, 48, 64, 3), np.uint8)
        for at, frame in enumerate(frames):
            frame[8 * number : 8 * number + 20, at : at + 20] = 255
        videos.write(media / f"clips/{number}.mp4", frames)

    meet = mine("meet", params={"at": "${MEETING}", "pause": 0})
    native = {"data": {"level": "int"}, "output": {"scaled": "int"}, "params": {"by": 3}, "parallel": True}
    photos = [
        source("src", "image", str(media / "photos")),
        meet,
        mine("level"),
        mine("table", "Table"),
        call("scale", {"library": "libscale.so", "name": "scale"}, **native),
        call("net", {"library": "label.json"}),
        call("save", "write_images"),
        call("log", "write_jsonl"),
    ]
    edges = ["src -> meet -> level, net, save", "level -> scale, table", "scale, net -> log"]
    outputs = {"scaled": "scale", "top": "net", "saved": "save"}
    (folder / "photos.json").write_text(json.dumps({"nodes": photos, "edges": edges, "outputs": outputs}))
    clips = [source("src", "video", str(media / "clips")), meet, mine("bright"), call("tracks", "track")]
    clips += [mine("count", "Count"), call("film", "write_video"), call("save", "write_images")]
    edges = ["src -> meet -> bright -> tracks -> count", "meet -> film, save"]
    outputs = {"tracks": "tracks", "count": "count"}
    (folder / "clips.json").write_text(json.dumps({"nodes": clips, "edges": edges, "outputs": outputs}))
    return folder


@pytest.fixture(scope="module")
def cluster(inside, project):
    with Cluster(inside, project) as running:
        yield running


class Runs:
    """Commands in a folder of their own. Each writes to "out"."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.out = cluster, folder, folder / "out"
        self.meeting = folder / "meeting"
        self.meeting.mkdir()

    def start(self, config, *words, ray=True):
        command = [*self.cluster.inside, *PVP, "run", self.cluster.private / config, "--out", "out", *words]
        command += ["--ray", self.cluster.address] * ray
        env = {**self.cluster.env, "MEETING": str(self.meeting)}
        with (self.folder / "stderr").open("w") as log:
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, stderr=log)

    def finish(self, process, lines=()):
        with process:
            lines = [*lines, *process.stdout]
        self.said = (self.folder / "stderr").read_text()
        return process.returncode, sorted(map(json.loads, lines), key=lambda line: line.get("stream") or "")

    def run(self, config, *words, ray=True):
        return self.finish(self.start(config, *words, ray=ray))

    def take_files(self):
        """All but the journal, hidden ones too."""
        paths = [path for path in self.out.rglob("*") if path.is_file() and "journal" not in path.name]
        files = {str(path.relative_to(self.out)): path.read_bytes() for path in paths}
        shutil.rmtree(self.out)
        return files

    def assert_as_local(self, config, outcome):
        said, files = self.said, self.take_files()
        assert outcome == self.run(config, ray=False), said
        assert files == self.take_files()

    def until_both_work(self, process, least=20):
        lines = [process.stdout.readline() for _ in range(least)]
        assert all(lines) and len(list(self.meeting.iterdir())) == 2
        return lines


@pytest.fixture
def runs(cluster, tmp_path):
    return Runs(cluster, tmp_path)


SLOWLY = ("--set", "meet.pause=0.03")


def test_a_folder_with_a_plug_in_and_a_model_gives_the_local_results(runs, project):
    status, lines = outcome = runs.run("photos.json")
    assert (status, len(lines)) == (1, PHOTOS) and "1 of 80 items failed" in runs.said, runs.said
    assert [at for at, line in enumerate(lines) if "error" in line] == [7]
    found = {Path(word.read_text()).parent for word in runs.meeting.iterdir()}
    assert project in found and len(found) == 2  # One ran the code in place, and the other a copy.
    assert (runs.out / "table.csv").read_text().count("level") == 1
    runs.assert_as_local("photos.json", outcome)


def test_videos_with_a_tracker_give_the_local_results(runs):
    status, lines = outcome = runs.run("clips.json")
    assert (status, len(lines)) == (0, 3 * 41), runs.said
    assert lines[39]["tracks"][0]["track_id"] is not None and lines[40]["summary"]["count"] > 30
    runs.assert_as_local("clips.json", outcome)


@pytest.mark.parametrize("config", ["photos.json", "clips.json"])
def test_a_killed_machine_loses_and_repeats_nothing(runs, cluster, config):
    process = runs.start(config, *SLOWLY)
    lines = runs.until_both_work(process)
    cluster.kill_second()
    outcome = runs.finish(process, lines)
    cluster.add_second()
    assert "A worker was lost" in runs.said
    runs.assert_as_local(config, outcome)


@pytest.mark.parametrize(("config", "ray"), [("photos.json", True), ("clips.json", False)])
def test_a_killed_driver_is_resumed_with_or_without_ray(runs, config, ray):
    process = runs.start(config, *SLOWLY)
    runs.until_both_work(process, 50 if ray else 95)
    process.kill()
    runs.finish(process)
    runs.run(config, *SLOWLY, "--resume", ray=ray)
    assert re.search(r"Skipped \d+ items", runs.said)
    lines = subprocess.check_output([*PVP, "results", runs.out]).splitlines()
    whole = sorted(map(json.loads, lines), key=lambda line: line.get("stream") or "")
    runs.assert_as_local(config, (int(config == "photos.json"), whole))


def test_ctrl_c_finishes_the_videos_and_ray_resumes_them(runs):
    process = runs.start("clips.json", *SLOWLY)
    lines = runs.until_both_work(process, 10)
    process.send_signal(signal.SIGINT)
    status, lines = runs.finish(process, lines)
    films = [line["summary"]["film"] for line in lines if "film" in line.get("summary", ())]
    assert status == 130 and films and not list(runs.out.rglob("*partial*"))
    for film in films:
        assert len(videos.frames(runs.folder / film["path"])) == film["frames"] < 40
    runs.assert_as_local("clips.json", runs.run("clips.json", *SLOWLY, "--resume"))


def test_storage_that_is_not_shared_is_found_before_the_run(runs, project):
    cv2.imwrite(project / "only_here.png", np.zeros((4, 4), np.uint8))
    assert runs.run("photos.json", "--set", f"src.source={project}/*.png") == (2, [])
    assert f'cannot read "{project}/only_here.png"' in runs.said and not runs.out.exists()
    assert runs.run("photos.json", "--out", project / "out") == (2, [])
    assert f'does not share the folder "{project}/out"' in runs.said and not (project / "out").exists()


def test_no_file_is_replaced_by_another_worker_or_without_overwrite(runs):
    (runs.out / "save").mkdir(parents=True)
    (runs.out / "save/0.png").write_text("mine")
    status, lines = runs.run("photos.json", "--keep-going", "--set", "save.name={stem:.1}")
    messages = [line["error"]["message"] for line in lines if line.get("error", {}).get("node") == "save"]
    assert status == 1 and (runs.out / "save/0.png").read_text() == "mine"
    assert "already exists" in messages[0] and all("written twice" in text for text in messages[1:])
    assert sum("saved" in line for line in lines) == len(list(runs.out.glob("save/*"))) - 1 == 9


def test_an_item_that_kills_every_worker_stops_the_run(runs, project):
    config = {"nodes": [source("src", "int", [3]), mine("crash")], "edges": ["src -> crash"]}
    (project / "crash.json").write_text(json.dumps(config))
    assert runs.run("crash.json") == (1, [])
    assert "3 workers died at item 0" in runs.said and '"isolate": true' in runs.said


@pytest.mark.parametrize(("address", "reason"), [("127.0.0.1:9", "No Ray cluster answers"), ("head", "PORT")])
def test_a_wrong_address_is_refused(runs, address, reason):
    assert runs.run("photos.json", "--ray", address, ray=False) == (2, [])
    assert reason in runs.said and not runs.out.exists()


def test_the_pages_example_keeps_to_loopback_and_leaves_nothing_running(inside, tmp_path):
    if not shutil.which("strace"):
        pytest.skip("install strace")
    (tmp_path / "photos").mkdir()
    for name in ("cat.jpg", "dog.jpg"):
        cv2.imwrite(tmp_path / "photos" / name, np.zeros((8, 8), np.uint8))
    # strace returns only when every process that it follows has ended.
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=%network", "-o", tmp_path / "calls"]
    page = f"import doc_examples as d; d.run_page('docs/cluster.md', d.Path({str(tmp_path)!r}))"
    subprocess.run([*inside, *trace, sys.executable, "-c", page], cwd=ROOT / "tests", check=True)
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "listen(" in calls and "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
