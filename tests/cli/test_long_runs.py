"""Commands that are killed, interrupted, or run out of room."""

import json
import resource
import signal
import time
from functools import partial
from pathlib import Path

import cv2
import kills
import pytest
import videos
from kills import assert_as_if_left_alone, files_in, finish, make_job, start


def test_killed_and_resumed_it_has_every_good_file_once_and_in_order(tmp_path):
    log = kills.campaign(tmp_path, "photos", 6, seed=1)
    good = [line["item"] for line in log if "error" not in line]
    assert good == [f"in/{number}.jpg" for number in range(360) if number % 17 != 5]


def test_killed_and_resumed_its_videos_and_state_start_again(tmp_path):
    assert len(kills.campaign(tmp_path, "videos", 3, seed=0)) == 7 * 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_videos_and_the_log(tmp_path, number):
    make_job(tmp_path, "videos", 1)
    process = start(tmp_path, "out", pause=0.2, preexec_fn=partial(signal.signal, number, signal.SIG_DFL))
    first = process.stdout.readline()
    process.send_signal(signal.SIGSTOP)  # However long the second run takes to start, this one is not done.
    try:
        assert "in use by another run" in finish(start(tmp_path, "out", "--resume"))[2]
    finally:
        process.send_signal(signal.SIGCONT)
    process.send_signal(number)
    process.send_signal(number)  # As `timeout` does.
    *lines, summary = [first, *process.stdout]
    status, _, told = finish(process)
    assert status == 130 and "--out out --resume" in told
    files = files_in(tmp_path / "out")
    assert sorted(files) == ["log.jsonl", "save/0.mp4"] and files["log.jsonl"].count(b"\n") == len(lines)
    frames = json.loads(summary)["summary"]["save"]["frames"]
    assert len(lines) <= frames == len(videos.frames(tmp_path / "out/save/0.mp4")) < 20
    assert finish(start(tmp_path, "out", "--resume"))[0] == 0
    assert len(videos.frames(tmp_path / "out/save/0.mp4")) == 20


def test_a_second_signal_does_not_wait_for_a_node_that_hangs(tmp_path):
    make_job(tmp_path, "photos", 3)
    process = start(tmp_path, "out", pause=1000)
    while process.poll() is None:
        if list(tmp_path.glob("out/.*-wal")):
            time.sleep(0.4)
            process.terminate()
        time.sleep(0.01)
    assert finish(process)[0] == 130


@pytest.mark.parametrize("first_to_fill", ["journal", "image", "stdout"])
def test_a_full_disk_stops_the_run_and_commits_nothing_false(tmp_path, first_to_fill):
    make_job(tmp_path, "photos", 100 if first_to_fill == "journal" else 5)
    if first_to_fill == "image":
        cv2.imwrite(tmp_path / "in/2.png", videos.noise(100).reshape(-1, 640, 3))
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (500_000, 500_000))
    with Path("/dev/full").open("w") as full:
        options = {"stdout": full} if first_to_fill == "stdout" else {"preexec_fn": limit}
        status, _, told = finish(start(tmp_path, "out", **options))
    cause = {"journal": "The journal", "image": "for want of room", "stdout": "No space left"}[first_to_fill]
    assert status == 1 and cause in told and "--resume" in told and 'File "' not in told, told
    assert not list(tmp_path.glob("out/**/*.partial*"))
    finish(start(tmp_path, "out", "--resume"))
    assert_as_if_left_alone(tmp_path)


def test_a_reader_that_leaves_ends_the_run_with_one_message(tmp_path):
    make_job(tmp_path, "photos", 100)
    process = start(tmp_path, "out", pause=0.02)
    process.stdout.readline()
    process.stdout.close()
    told = process.stderr.read()
    assert process.wait() == 1 and "Broken pipe" in told and "Exception" not in told
