import socket
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import islice

import pytest
import servers
import videos
from pipelines import call, load, problems, results, source

import pvp
from pvp.outputs import JOURNAL
from pvp.video.addresses import Address, of_remote
from pvp.video.frames import Frame
from pvp.video.live import Broadcast


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with servers.rtsp_server(tmp_path_factory.mktemp("server"), "hunter2") as url:
        yield url


@pvp.node
def slow_width(image: pvp.Image) -> int:
    time.sleep(0.1)
    return image.shape[1]


def widths(url, **keys):
    return load([source("src", "image", url, **keys), call("w", slow_width)], "src -> w")


def test_it_drops_and_reconnects_to_another_size_and_the_recording_goes_on(server, tmp_path, caplog):
    url, seen = f"{server}/one", []
    nodes = [source("src", "image", url), call("w", slow_width), call("save", "write_video")]
    with ExitStack() as sending:
        sending.enter_context(servers.camera(url, videos.noise(3), rate=50))
        with load(nodes, "src -> w, save").run(workers=2, out=tmp_path) as run:
            for result in islice(run, 200):
                seen.append(result)
                if len(seen) == 15:
                    sending.close()
                    sending.enter_context(servers.camera(url, [videos.bars()]))
                if result["w.int"] == 96:
                    break
    counts, saved = run.summaries["one"]["src"], run.summaries["one"]["save"]
    assert seen[-1]["w.int"] == 96 and counts["reconnects"] == 1 and counts["dropped"] > 0
    assert [result.item.index for result in seen] == list(range(len(seen)))
    times = [result.item.time for result in seen]
    assert times == sorted(set(times)) == [float(time) for time in videos.times(saved["path"])[: len(seen)]]
    told = caplog.text + "".join(result.to_json() + repr(result.item) for result in seen)
    assert "is back" in told and "hunter2" not in told


def test_joined_cameras_give_their_newest_frames(server):
    def both(a: pvp.Image, b: pvp.Image) -> pvp.Json:
        return [a.shape[1], b.shape[1]]

    nodes = [source("a", "image", f"{server}/a"), source("b", "image", f"{server}/b"), call("f", both)]
    with (
        servers.camera(f"{server}/a", videos.noise(2), rate=60),
        servers.camera(f"{server}/b", [videos.bars()], rate=15),
        load(nodes, "a, b -> f").run() as run,
    ):
        assert [result["f.json"] for result in islice(run, 12)] == [[64, 96]] * 12
    assert run.summaries["a"]["a"]["dropped"] > run.summaries["a"]["b"]["dropped"]


def test_a_wrong_password_and_a_silent_server_are_errors_that_show_no_password(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        quiet = f"rtsp://me:hunter3@127.0.0.1:{silent.getsockname()[1]}/x"
        wrong = f"{server.replace('hunter2', 'hunter3')}/x"
        for url, timeout, cause in [(wrong, 30, "401"), (quiet, 0.3, "cannot be read")]:
            with pytest.raises(pvp.RunError, match=cause) as caught:
                results(widths(url, timeout=timeout))
            assert "hunter" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.mkv", "download"])
def test_a_file_over_http_drops_nothing(tmp_path, name):
    videos.write(tmp_path / "a.mkv", videos.noise(20)).rename(tmp_path / name)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        found = results(widths(f"http://127.0.0.1:{web.server_port}/{name}"))
        web.shutdown()
    assert [result["w.int"] for result in found] == [64] * 20


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:hunter2@127.0.0.1/a",
        "rtsp://me:a#b/hunter2@127.0.0.1/a",
        "rtsp://me:a@hunter2@127.0.0.1/a",
        "http://127.0.0.1/a.cgi?user=me&pwd=hunter2",
        "rtsp://127.0.0.1/user=me_password=hunter2_channel=1",
    ],
)
def test_no_password_is_shown(url):
    assert "hunter2" not in repr(of_remote(url)) and "127.0.0.1" in of_remote(url).shown


@pytest.mark.parametrize("url", ["rtsp:/me:hunter2@host/a", "rtsp://me:hunter2@${NOT_SET}/a", 0])
def test_mistakes_with_a_live_source_are_check_errors_that_show_no_password(url):
    (problem,) = problems([source("src", "image", url)])
    assert "hunter2" not in problem and (url or "fill the disk" in problem)


def test_one_dead_camera_stops_no_other_and_no_password_is_kept(server, tmp_path, capfd):
    @pvp.node
    def tattle(item: pvp.Item, image: pvp.Image) -> pvp.Json:
        if item.index == 1:
            raise ValueError(f"{item!r} {item}")
        return [item, repr(item.stamp)]

    cameras = {"dead": f"{server}/nobody", "well": f"{server}/well?token=hunter2"}
    nodes = [source("src", "image", cameras), call("t", tattle), call("log", "write_jsonl")]
    pipeline = load(
        [*nodes, call("v", "write_video"), call("i", "write_images")], "src -> t, v, i", "t -> log"
    )
    with (
        servers.camera(f"{server}/well", videos.noise(3), rate=50),
        pipeline.run(out=tmp_path, trace=tmp_path / "trace.json") as run,
    ):
        assert [result.item.stream for result in islice(run, 10)] == ["well"] * 10
    with pytest.raises(pvp.PvpError, match="live source") as refusal:  # It would record over what it has.
        pipeline.run(out=tmp_path, resume=True)
    kept = {str(path): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert b"ValueError" in kept[str(tmp_path / JOURNAL)] and str(tmp_path / "v/well.mp4") in kept
    assert "hunter2" not in str([kept, capfd.readouterr(), run.summaries, run.failures.first, refusal.value])


def test_a_frame_that_comes_after_the_stop_changes_no_count():
    broadcast = Broadcast(Address("", "", "door"), threading.Event(), reconnect=False)
    broadcast._offer(damaged := Frame("damaged", None, 0.0))
    broadcast.stop()
    broadcast._offer(damaged)
    assert broadcast.counts() == {"frames": 0, "dropped": 1, "reconnects": 0}
