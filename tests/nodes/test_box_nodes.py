import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import call, column, load, problems, results, source

import pvp
from pvp.nodes.boxes import attach, concat, crop, keep, nms
from pvp.nodes.drawing import draw, redact

NOISE = np.random.default_rng(0).integers(0, 256, (100, 120, 3), np.uint8)
THREE = pvp.Detections(
    [[0, 0, 20, 20], [2, 2, 22, 22], [60, 50, 100, 90]],
    score=[0.5, 0.75, 0.25],
    label=["cat", "cat", "dog"],
    age=[1, 2, 3],
)


def at(*centres, **columns):
    return pvp.Detections([(x - 10, y - 10, x + 10, y + 10) for x, y in centres], **columns)


def through(frames, *nodes, **edge):
    names = [node["name"] for node in nodes]
    edges = [{"source": "src", "receiver": names[0], **edge}, *[" -> ".join(names)] * (len(names) > 1)]
    pipeline = load([source("src", "detections"), *nodes], *edges, outputs={"last": names[-1]})
    return column(pipeline, "last", {"src": frames})


@pytest.mark.parametrize(
    "params, ages",
    [
        ({}, [1, 2, 3]),
        ({"labels": "dog"}, [3]),
        ({"min_score": 0.5}, [1, 2]),
        ({"top_k": 2}, [2, 1]),
        ({"min_size": 30}, [3]),
        ({"max_size": 30, "between": {"age": [2, None]}}, [2]),
        ({"region": [[50, 40], [120, 40], [80, 99]]}, [3]),
    ],
)
def test_filter(params, ages):
    some, none = through([THREE, pvp.Detections()], call("few", "filter", params=params))
    assert some["age"].tolist() == ages and not none


def test_a_filter_that_could_never_match_is_an_error():
    with pytest.raises(pvp.PvpError, match="labels are names"):
        keep(THREE, labels=[15])
    with pytest.raises(pvp.PvpError, match="labels are numbers"):
        keep(THREE.replace(label=[1, 1, 2]), labels=["cat"])
    with pytest.raises(pvp.PvpError, match='no column "height"'):
        keep(THREE, between={"height": (1, 2)})


@given(st.integers(0, 400), st.sampled_from([0.1, 0.45, 0.8]))
def test_nms_agrees_with_opencv(count, overlap):
    random = np.random.default_rng(count)
    corners, sizes = np.float32(random.uniform(5, 80, (2, count, 2)))
    score, label = np.float32(random.uniform(0.1, 1, count)), random.integers(0, 3, count)
    found = pvp.Detections(np.c_[corners, corners + sizes], score=score, label=label, row=range(count))
    expected = cv2.dnn.NMSBoxesBatched(np.c_[corners, sizes].tolist(), score, label, 0, overlap)
    assert nms(found, overlap=overlap)["row"].tolist() == list(expected)


def test_crop_gives_an_image_for_every_box():
    boxes = pvp.Detections([[10.2, 20.7, 30.1, 40], [-5, -8, 10, 10], [500, 500, 510, 520]])
    inside, partly, outside = crop(NOISE, boxes)
    assert np.array_equal(inside, NOISE[20:40, 10:31]) and np.shares_memory(inside, NOISE)
    assert np.array_equal(partly, NOISE[:10, :10]) and outside.shape == (1, 1, 3)
    _, partly, outside = crop(NOISE, boxes, pad=True)
    assert np.array_equal(partly, np.pad(NOISE[:10, :10], [(8, 0), (5, 0), (0, 0)]))
    assert outside.shape == (20, 10, 3) and not outside.any()
    (wide,) = crop(NOISE, pvp.Detections([[40, 40, 50, 60]]), square=True, margin=0.25)
    assert np.array_equal(wide, NOISE[35:65, 30:60])


def test_attach_takes_any_values():
    for values in ([1, 2, 3], ["a", 2, "c"], [[1], [2, 3], []], [{"a": 1}, {}, {}]):
        assert attach(THREE, values, column="new")["new"].tolist() == values
    assert attach(THREE, [1, pvp.SKIP, 3], column="new")["new"].tolist() == [1, None, 3]
    with pytest.raises(pvp.PvpError, match="3 detections, but 1 values"):
        attach(THREE, [1], column="new")


def test_concat_keeps_every_column():
    joined = concat(THREE[:1], [pvp.Detections(), pvp.SKIP, at((5, 5), keypoints=[[[1, 2]]])])
    assert joined["age"].tolist() == [1, None] and joined.label.tolist() == ["cat", ""]
    np.testing.assert_equal(joined.keypoints, [[[np.nan, np.nan]], [[1, 2]]])
    assert concat([]) == pvp.Detections()


@pytest.mark.parametrize("func", ["filter", "nms", "concat", "track", "hold_boxes"])
def test_a_users_columns_survive(func):
    mine = at((20, 20), (90, 90), score=[0.9, 0.8], outline=[[1], [2, 3]], vector=np.eye(2), note=["a", "b"])
    window = {"window": [-1, 1]} if func == "hold_boxes" else {}
    for found in through([mine, mine], call("node", func), **window):
        assert found.replace(track_id=None) == mine


def test_tracks_keep_their_ids_through_a_crossing_and_a_gap():
    frames = [at((8 * t, 50), (200 - 8 * t, 56), who=[1, 2])[:: (-1) ** t] for t in range(25)]
    frames[5:9] = [pvp.Detections()] * 4
    for found in through(frames, call("ids", "track")):
        assert not found or found.track_id.tolist() == found["who"].tolist()


def test_a_thing_that_jumps_its_own_size_keeps_its_id():
    assert {
        found.track_id[0] for found in through([at((22 * t, 0)) for t in range(9)], call("ids", "track"))
    } == {1}


def test_old_tracks_end_and_unconfirmed_ones_are_left_out():
    frames = [at((0, 0))] * 2 + [at()] * 2 + [at((0, 0))] + [at()] * 3 + [at((0, 0))] * 2
    found = through(frames, call("ids", "track", params={"max_age": 2, "min_hits": 2}))
    assert [each.track_id.tolist() for each in found] == [[], [1], [], [], [1], [], [], [], [], [2]]


def test_a_missed_box_is_covered_from_before_and_after():
    truth = [at((30 + 12 * t, 50), (300, 20)) for t in range(9)]
    seen = [found[1:] if t in (0, 4, 5) else found for t, found in enumerate(truth)]
    truth[0] = truth[1]
    for held, real in zip(through(seen, call("hold", "hold_boxes"), window=[-2, 2]), truth):
        assert len(held) == 2
        for box in real.xyxy:
            assert ((held.xyxy[:, :2] <= box[:2]) & (held.xyxy[:, 2:] >= box[2:])).all(1).any()


@pytest.mark.parametrize(
    "path, counts",
    [
        ([(50, y) for y in range(10, 95, 7)], (1, 0)),
        ([(50, y) for y in (80, 50, 20, 50, 80, 20)], (1, 2)),
        ([(50, y) for y in (20, *[47, 53] * 9, 80)], (1, 0)),
        ([(50, y) for y in (20, *[47, 53] * 9, 20)], (0, 0)),
        ([(150, 20), (150, 80)], (0, 0)),
        ([(50, 20), (110, 48), (110, 52), (50, 80)], (0, 0)),
    ],
    ids=["once", "to and fro", "jitters over", "jitters back", "beside the line", "round its end"],
)
def test_count_line(path, counts):
    frames = [at(centre, track_id=[7]) for centre in path]
    *_, last = through(frames, call("count", "count_line", params={"line": [[0, 50], [100, 50]]}))
    assert (last["in"], last["out"]) == counts


def test_count_line_needs_real_ids_and_a_real_line():
    count = call("count", "count_line", params={"line": [0, 50, 100, 50]})
    assert through([at((50, y), track_id=[-1]) for y in (20, 80)], count)[-1] == {"in": 0, "out": 0}
    (result,) = results(load([source("src", "detections"), count], "src -> count"), {"src": [THREE]})
    assert "`track` node" in result.error.message
    count["params"]["line"] = [5, 5, 5, 5]
    assert "two different ends" in problems([source("src", "detections"), count], "src -> count")[0]


@pytest.mark.parametrize("method", ["blur", "pixelate", "fill"])
@pytest.mark.parametrize("image", [NOISE, NOISE[..., :1], NOISE[..., 0].astype(np.uint16)])
def test_redact_removes_the_detail_in_boxes_and_nothing_else(method, image):
    boxes = pvp.Detections([[-30, -9, 40, 40], [90, 70, 400, 400], [50, 50, 56, 56], [-50, -50, -5, -5]])
    hidden, covered = redact(image, boxes, method=method, margin=0), np.zeros(image.shape, bool)
    for where in (np.s_[:40, :40], np.s_[70:, 90:], np.s_[50:56, 50:56]):
        assert hidden[where].std() < image[where].std() / 4
        covered[where] = True
    assert np.array_equal(hidden[~covered], image[~covered])


@pytest.mark.usefixtures("opencv_5")
def test_a_redacted_face_is_no_longer_found(data):
    image = cv2.imread(data / "media/astronaut.png")
    finder = cv2.FaceDetectorYN.create(
        data / "models/onnx/yunet_n_dynamic/yunet_n_dynamic.onnx", "", (512, 512)
    )
    (x, y, width, height, *_), *_ = finder.detect(image)[1]
    assert finder.detect(redact(image, pvp.Detections([[x, y, x + width, y + height]])))[1] is None


def test_draw_paints_a_copy():
    grey, mask = np.zeros((100, 120), np.uint16), np.zeros((100, 120), np.uint8)
    mask[92:, :9] = 3
    picture = draw(grey, THREE.replace(keypoints=[[[80, 70]], [[np.nan] * 2], [[80, 70]]]), mask, {"in": 1})
    assert picture[89, 80].any() and picture[70, 80].any() and picture[95, 4].any()
    assert not picture[80, 70].any() and not picture[95, 20].any() and not grey.any()


def test_a_large_box_is_pixelated_to_its_cells_averages():
    cells = np.random.default_rng(0).integers(20, 236, (4, 4, 3))
    image = cells.repeat(50, 0).repeat(30, 1)
    striped = (image + np.resize([20, -20], 200)[:, None, None]).astype(np.uint8)
    hidden = redact(striped, pvp.Detections([[0, 0, 120, 200]]), method="pixelate", margin=0)
    assert np.array_equal(hidden, image)
