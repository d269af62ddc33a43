"""Cameras on loopback: a real RTSP server, and senders for it."""

import itertools
import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from fractions import Fraction

import av
import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def rtsp_server(folder, password):
    """Gives its URL, with the login."""
    if not shutil.which("mediamtx"):
        pytest.skip("install mediamtx, which conda-forge has")
    port, rights = free_port(), [{"action": "publish"}, {"action": "read"}]
    settings = dict.fromkeys(["api", "hls", "metrics", "playback", "pprof", "rtmp", "srt", "webrtc"], False)
    settings |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"all_others": {}}}
    settings["authInternalUsers"] = [{"user": "admin", "pass": password, "permissions": rights}]
    (folder / "server.yml").write_text(json.dumps(settings))
    with subprocess.Popen(["mediamtx", "server.yml"], cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 20
            while not _answers(port):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield f"rtsp://admin:{password}@127.0.0.1:{port}"
        finally:
            server.kill()


def _answers(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextmanager
def camera(url, images, rate=15):
    """Sends `images` over and over, in real time."""
    stop = threading.Event()
    with av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
        stream = output.add_stream("libx264", rate, {"preset": "ultrafast", "tune": "zerolatency", "g": "8"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        output.start_encoding()

        def send():
            for at, image in enumerate(itertools.cycle(images)):
                frame = av.VideoFrame.from_ndarray(image, "bgr24")
                frame.pts, frame.time_base = at, Fraction(1, rate)
                output.mux(stream.encode(frame))
                if stop.wait(1 / rate):
                    return

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield
        finally:
            stop.set()
            sender.join()
