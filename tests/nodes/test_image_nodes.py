import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipelines import call, column, load, problems, source

import pvp
from pvp.nodes.images import canny, contours, to_image
from pvp.nodes.tiles import stitch, stitch_boxes, tile

IMAGE = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
GREY = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY)


def output_of(func, image, **keys):
    pipeline = load([source("src", "image"), call("op", func, **keys)], "src -> op", outputs={"out": "op"})
    return column(pipeline, "out", {"src": image})[0]


def eroded(image):
    padded = np.pad(image, 1, constant_values=255)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).min((2, 3))


@pytest.mark.parametrize(
    "func, params, image, expected",
    [
        ("resize", {"scale": 2, "interpolation": "nearest"}, GREY, GREY.repeat(2, 0).repeat(2, 1)),
        ("resize", {"size": [40, 36], "fit": "letterbox"}, GREY, np.pad(GREY, [(3, 3), (0, 0)])),
        ("resize", {"size": 30, "fit": "center_crop"}, IMAGE, IMAGE[:, 5:35]),
        ("convert_color", {"to": "rgb"}, IMAGE, IMAGE[..., ::-1]),
        ("convert_color", {"to": "gray"}, np.dstack([IMAGE, GREY]), GREY),
        ("convert_color", {"to": "bgr"}, GREY, np.dstack([GREY] * 3)),
        ("convert_color", {"start": "rgb", "to": "ycrcb"}, IMAGE, cv2.cvtColor(IMAGE, cv2.COLOR_RGB2YCrCb)),
        ("threshold", {"level": 99}, IMAGE, (GREY > 99) * 255),
        ("threshold", {"level": 0.5, "invert": True}, np.float32(GREY / 255), (GREY < 128) * 255),
        ("threshold", {}, np.uint16([[300, 310, 9000, 9100]]), [[0, 0, 255, 255]]),
        ("morphology", {"operation": "erode"}, GREY, eroded(GREY)),
        ("morphology", {"operation": "open"}, GREY, ~eroded(~eroded(GREY))),
        ("warp", {"matrix": [[1, 0, -3], [0, 1, -2]], "size": 9}, IMAGE, IMAGE[2:11, 3:12]),
        ("warp", {"corners": [[39, 0], [39, 29], [0, 29], [0, 0]], "size": [30, 40]}, IMAGE, np.rot90(IMAGE)),
    ],
)
def test_operations(func, params, image, expected):
    np.testing.assert_array_equal(output_of(func, image, params=params), expected)


@pytest.mark.parametrize(
    "name, params, expected",
    [
        ("GaussianBlur", {"ksize": [5, 5], "sigmaX": 0}, cv2.GaussianBlur(GREY, (5, 5), 0)),
        ("Sobel", {"ddepth": "CV_32F", "dx": 1, "dy": 0}, cv2.Sobel(GREY, cv2.CV_32F, 1, 0)),
        ("cvtColor", {"code": "COLOR_GRAY2BGR"}, np.dstack([GREY] * 3)),
        ("rotate", {"rotateCode": "cv2.ROTATE_180"}, GREY[::-1, ::-1]),
        ("flip", {"flipCode": 0}, GREY[::-1]),
        ("resize", {"dsize": [20, 10]}, cv2.resize(GREY, (20, 10))),
        ("equalizeHist", {}, cv2.equalizeHist(GREY)),
        ("inRange", {"lowerb": 9, "upperb": 99}, ((GREY >= 9) & (GREY <= 99)) * 255),
        ("inRange", {"lowerb": [9], "upperb": [99]}, ((GREY >= 9) & (GREY <= 99)) * 255),
        ("erode", {"kernel": [[1, 1, 1]] * 3}, eroded(GREY)),
        ("filter2D", {"ddepth": -1, "kernel": [[0, 0, 0], [0, 1.0, 0], [0, 0, 0]]}, GREY),
        ("warpAffine", {"M": [[1, 0, -3], [0, 1, 0]], "dsize": [9, 9]}, GREY[:9, 3:12]),
        ("fillPoly", {"pts": [[[0, 0], [39, 0], [39, 29], [0, 29]]], "color": 7}, GREY * 0 + 7),
    ],
)
def test_opencv_functions_are_nodes(name, params, expected):
    ports = {"data": {"src": "image"}, "output": {"dst": "image"}}
    np.testing.assert_array_equal(
        output_of({"library": "cv2", "name": name}, GREY, params=params, **ports), expected
    )


def test_an_opencv_function_may_have_several_outputs_and_flags():
    node = call(
        "op",
        {"library": "cv2", "name": "threshold"},
        params={"thresh": 0, "maxval": 255, "type": "THRESH_BINARY_INV | THRESH_OTSU"},
        data={"src": "image"},
        output={"level": "float", "dst": "image"},
    )
    (mask,) = column(
        load([source("src", "image"), node], "src -> op"), "op.dst", {"src": np.uint8([[1, 2, 90]])}
    )
    assert mask.tolist() == [[255, 255, 0]]


def test_an_opencv_functions_ports_fill_the_arguments_that_parameters_leave():
    node = call("op", {"library": "cv2", "name": "addWeighted"}, data={"a": "image", "b": "image"})
    node |= {"output": {"dst": "image"}, "params": {"alpha": 1, "beta": 10, "gamma": 0}}
    nodes = [source("a", "image"), source("b", "image"), node]
    assert column(load(nodes, "a, b -> op"), "op.dst", {"a": np.uint8([[1]]), "b": np.uint8([[2]])}) == [
        [[21]]
    ]
    node["params"]["gama"] = node["params"].pop("gamma")
    assert 'Did you mean "gamma"' in problems(nodes, "a, b -> op")[0]


def test_contours_are_detections():
    mask = np.zeros((20, 30), np.int32)
    mask[1:4, 2:6], mask[8:19, 10:30], mask[0, 20] = 1, 256, 1
    found = contours(mask, min_area=1)
    assert found.xyxy.tolist() == [[10, 8, 30, 19], [2, 1, 6, 4]] and found["area"].tolist() == [190, 6]
    assert sorted(found["contour"][1]) == [[2, 1], [2, 3], [5, 1], [5, 3]]
    assert not contours(mask * 0)


def test_to_image():
    planes = IMAGE[..., ::-1].transpose(2, 0, 1)[None] / 255
    assert np.array_equal(to_image(planes, range=(0, 1), color="rgb"), IMAGE)
    assert to_image(np.array([[-2, np.nan, 0, 8, np.inf]])).tolist() == [[0, 0, 51, 255, 255]]
    with pytest.raises(pvp.PvpError, match="not one image"):
        to_image(np.zeros((1, 21, 9, 9)))


@given(st.integers(3, 45), st.integers(3, 45), st.integers(2, 9), st.integers(1, 3))
def test_tiles_leave_no_seams(width, height, overlap, scale):
    def work(image):
        return cv2.blur(image, (5, 5)).repeat(scale, 0).repeat(scale, 1)

    tiles, grid = tile(IMAGE, size=pvp.Size(width, height), overlap=overlap)
    assert all(np.shares_memory(each, IMAGE) for each in tiles)
    assert np.array_equal(stitch(list(map(work, tiles)), grid), work(IMAGE))


def test_stitch_leaves_the_tiles_to_their_other_readers():
    nodes = [source("src", "image"), call("cut", "tile", params={"size": 16}), call("whole", "stitch")]
    pipeline = load(nodes, "src -> cut -> whole", outputs={"tiles": "cut.tiles", "whole": "whole"})
    (result,) = pipeline.run({"src": IMAGE})
    assert len(result["tiles"]) == 6 and np.array_equal(result["whole"], IMAGE)


def test_stitch_refuses_tiles_that_do_not_fit():
    tiles, grid = tile(IMAGE, size=pvp.Size(16, 16), overlap=0)
    with pytest.raises(pvp.PvpError, match="Tile 5 came back"):
        stitch([cv2.resize(each, (16, 16)) for each in tiles], grid)


def test_boxes_in_tiles_move_to_the_whole_image():
    mask = np.zeros((30, 40), np.uint8)
    mask[20:25, 22:27] = 1
    tiles, grid = tile(mask, size=pvp.Size(16, 16), overlap=2)
    assert stitch_boxes(list(map(contours, tiles)), grid).rows()[0]["xyxy"] == [22, 20, 27, 25]


@pytest.mark.parametrize(
    "shape", [(1, 1, 3), (1, 9, 3), (9, 1, 4), (2, 2, 3), (64, 17, 3), (65, 40, 4), (200, 33, 3)]
)
def test_canny_in_colour_is_opencvs_to_the_bit(monkeypatch, shape):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    image = np.random.default_rng(0).integers(0, 4, shape, np.uint8) * 17  # Channels often tie.
    for view in (image, image[::-1, ::2]):
        assert np.array_equal(canny(view, threshold1=150, threshold2=60), cv2.Canny(view, 150, 60))
