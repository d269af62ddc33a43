from pathlib import Path

import numpy as np
import pytest
import videos

from pvp.datatypes import IMAGE
from pvp.nodes.sources import file_tracks
from pvp.nodes.tracks import Track
from pvp.video.addresses import Reading
from pvp.view.reels import reel_of


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi", ".h264"])
def test_any_frame_is_the_one_that_a_run_reads(tmp_path, suffix):
    count = 300  # More than one key frame's worth.
    images = [np.roll(videos.bars(), at, 1) // 2 + at // 3 for at in range(count)]
    path = tmp_path / f"clip{suffix}"
    videos.write(path, images, stamps=None if suffix == ".avi" else videos.uneven(count))
    (track,) = file_tracks(path, Path(), IMAGE, Reading())
    expected = [(frame.time, frame.image()) for frame in track.decode(1)]
    reel = reel_of(track, 4)
    assert reel.span == range(count)
    for index in (280, 281, 3, 299, 250, 249, 0, 120, 119, 125):
        assert reel[index].time == expected[index][0]
        np.testing.assert_array_equal(reel[index].image(), expected[index][1])


class Ticks:
    """A live source whose frames are numbers."""

    now, stopped = 0, False

    def start(self): ...

    def wait(self):
        return True

    def take(self, *, newest):
        return self.now

    def stop(self):
        self.stopped = True


def test_a_live_frame_holds_still_until_the_next_is_asked_for():
    live = Ticks()
    reel = reel_of(Track("camera", (), int, live=live), 2)
    seen = []
    for live.now, index in enumerate([0, 0, 1, 0, 2, 2]):
        seen.append(reel[index])
    reel.close()
    assert (seen, reel.span, live.stopped) == ([0, 0, 2, 0, 4, 4], range(1, 4), True)
