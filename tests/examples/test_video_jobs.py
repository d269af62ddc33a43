from collections import Counter
from contextlib import ExitStack

import cascades
import cv2
import numpy as np
import servers
import videos
from pipelines import results

import pvp


def test_faces_are_blurred_and_timing_and_sound_are_kept(data, tmp_path):
    home = cascades.staged("blur_faces", data, tmp_path)
    photo = cv2.imread(data / "media/astronaut.png")
    upright = [photo[:320, 2 * at : 2 * at + 384].copy() for at in range(20)]
    for image in upright[9:11]:  # No detector finds a face in these.
        image[:] = np.indices(image.shape[:2]).sum(0)[..., None] // 4 % 2 * 255
    stored = [np.rot90(image) for image in upright]
    clip = videos.write(home / "clip.mp4", stored, stamps=videos.uneven(20), turn=-90, sound=True)
    results(pvp.load(home / "blur_faces.json5"), out=tmp_path)
    blurred = tmp_path / "clip_blurred.mp4"
    assert videos.times(blurred) == videos.times(clip)
    assert videos.sound_packets(blurred) == videos.sound_packets(clip)
    for at, (frame, before) in enumerate(zip(videos.frames(blurred), upright)):
        after, face = frame.to_ndarray(format="bgr24"), np.s_[80:160, 190 - 2 * at : 260 - 2 * at]
        detail = [cv2.Laplacian(image[face], cv2.CV_32F).std() for image in (before, after)]
        assert detail[1] < detail[0] / 3, at
        assert at in (9, 10) or cv2.absdiff(after[240:], before[240:]).mean() < 8


def test_four_cameras_count_on_their_own_lines_and_one_may_die(data, tmp_path, monkeypatch):
    home = cascades.staged("count_crossings", data, tmp_path)
    cat = cv2.resize(cv2.imread(data / "media/cat.jpg"), (200, 150))
    scenes = np.full((21, 432, 768, 3), 114, np.uint8)
    for at, scene in enumerate(scenes):
        scene[14 * at : 14 * at + 150, 280:480] = cat
    scenes = [*scenes, *scenes[::-1]]  # Down and up again.
    with servers.rtsp_server(tmp_path, "hunter2") as url, ExitStack() as others, ExitStack() as east:
        monkeypatch.setenv("CAMERAS", url)
        for name in ("north", "south", "west"):
            others.enter_context(servers.camera(f"{url}/{name}", scenes))
        east.enter_context(servers.camera(f"{url}/east", scenes))
        seen, counts, phase, crossed = Counter(), {}, "up", ("north", "south", "east")
        with pvp.load(home / "count_crossings.json5").run(workers=2) as run:
            for result in run:
                assert run.items < 3000
                seen[result.item.stream] += 1
                counts[result.item.stream] = result["count.counts"]
                if phase == "up" and len(seen) == 4:
                    east.close()
                    seen, phase = Counter(), "down"
                elif phase == "down" and min(seen[name] for name in ("north", "south", "west")) > 15:
                    east.enter_context(servers.camera(f"{url}/east", scenes))
                    seen, phase = Counter(), "back"
                elif (
                    phase == "back"
                    and seen["east"] > 12
                    and all(min(counts[name].values()) for name in crossed)
                ):
                    break
    assert counts["west"] == {"in": 0, "out": 0}
    reconnects = {name: summary["src"]["reconnects"] for name, summary in run.summaries.items()}
    assert reconnects == {"north": 0, "south": 0, "east": 1, "west": 0}
    assert run.dropped == sum(summary["src"]["dropped"] for summary in run.summaries.values())
