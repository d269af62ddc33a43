import numpy as np
import pytest
import videos
from pipelines import call, column, load, results, source

import pvp


def reading(path):
    return load([source("src", "image", str(path))])


def saving(clip, through=None, **params):
    nodes = [source("src", "image", str(clip)), call("save", "write_video", params=params)]
    return load([*nodes, call("f", through)], "src -> f -> save") if through else load(nodes, "src -> save")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov"])
def test_uneven_timestamps_and_sound_are_kept(tmp_path, suffix):
    clip = videos.write(tmp_path / f"a{suffix}", videos.noise(30), stamps=videos.uneven(30), sound=True)
    found, times = results(saving(clip), out=tmp_path), videos.times(clip)
    assert [result.item.time for result in found] == [float(time - times[0]) for time in times]
    assert videos.times(tmp_path / "save" / clip.name) == times
    assert videos.sound_packets(tmp_path / "save" / clip.name) == videos.sound_packets(clip)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_frames_are_upright_and_the_output_has_no_stale_tag(tmp_path, turn, mirror):
    stored = videos.bars()
    stored[:16] //= 2
    clip = videos.write(tmp_path / "a.mp4", [stored] * 2, turn=turn, mirror=mirror)
    upright = np.rot90(stored, turn // 90)[:, :: -1 if mirror else 1].astype(int)
    results(saving(clip), out=tmp_path)
    written = videos.frames(tmp_path / "save/a.mp4")[0]
    assert written.rotation == 0
    for image in (column(reading(clip), "src.image")[1], written.to_ndarray(format="bgr24")):
        assert np.abs(image - upright).mean() < 6


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", [1, 6])
def test_colour_bars_are_read_and_written_by_their_tags(tmp_path, matrix, full):
    clip = videos.write(tmp_path / "a.mp4", [videos.bars()] * 2, colours=(matrix, full))
    image = column(reading(clip), "src.image")[0]
    np.testing.assert_allclose(image[16, 8::16].astype(int), videos.BARS, atol=3)
    results(saving(clip), out=tmp_path)
    written = videos.frames(tmp_path / "save/a.mp4")[0]
    assert (written.colorspace, written.color_range) == (matrix, 1 + full)
    luma = videos.to_yuv(videos.bars(), matrix, full)[0, 16, 8::16]
    np.testing.assert_allclose(written.to_ndarray()[16, 8::16].astype(int), luma, atol=3)


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_cut_off_video_is_an_error_and_the_others_go_on(tmp_path, name):
    options = {"movflags": "faststart"} if name == "fast.mp4" else None
    whole = videos.write(tmp_path / name, videos.noise(40), options=options)
    whole.with_stem("cut").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    found = results(reading(tmp_path))
    assert [result.error for result in found if result.item.stream == whole.stem] == [None] * 40
    assert "cut off" in [result for result in found if result.item.stream == "cut"][-1].error.message


def test_repeated_timestamps_lose_no_frame(tmp_path):
    clip = videos.write(tmp_path / "a.mkv", videos.noise(4), stamps=[0, 3600, 3601, 7200])
    assert len(set(videos.times(clip))) == 3
    results(saving(clip, path="b.mp4"), out=tmp_path)
    assert len(set(videos.times(tmp_path / "b.mp4"))) == 4


def test_a_failed_frame_stops_the_video_and_nothing_takes_its_name(tmp_path):
    def fail(image: pvp.Image, item: pvp.Item) -> pvp.Image:
        assert item.index != 5
        return image

    clip = videos.write(tmp_path / "a.mp4", videos.noise(80))
    run = saving(clip, fail, path="b.mp4").run(out=tmp_path / "out", workers=2)
    with pytest.raises(pvp.RunError, match="frame 5 of"):
        run.wait()
    (kept,) = (tmp_path / "out").glob("*.mp4")
    assert (kept.name, len(videos.frames(kept))) == ("b.incomplete.mp4", 5) and run.items < 80


def test_an_interrupted_video_is_finished(tmp_path):
    clip = videos.write(tmp_path / "a.mp4", videos.noise(80), sound=True)
    with pytest.raises(KeyboardInterrupt), saving(clip, path="b.mp4").run(out=tmp_path, workers=1) as run:
        next(run)
        assert not (tmp_path / "b.mp4").exists()
        raise KeyboardInterrupt
    count = run.summaries["a"]["save"]["frames"]
    assert 0 < count < 80 and videos.times(tmp_path / "b.mp4") == videos.times(clip)[:count]
    assert 0 < len(videos.sound_packets(tmp_path / "b.mp4")) < 30


@pytest.mark.parametrize("name", ["b.mp4", "b.webm"])
def test_images_of_odd_and_changing_sizes_make_a_video(tmp_path, name):
    images = [np.full(shape, 200, np.uint8) for shape in [(33, 65, 3), (50, 50), (20, 90, 4)]]
    results(saving("", path=name, fps=10), {"src": images}, out=tmp_path)
    frames = videos.frames(tmp_path / name)
    assert [(frame.time, frame.width) for frame in frames] == [(0, 65), (0.1, 65), (0.2, 65)]
    np.testing.assert_allclose(frames[1].to_ndarray(format="bgr24")[16, [2, 32], 0], [0, 200], atol=6)
