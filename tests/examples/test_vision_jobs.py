import shutil
import subprocess
import sys

import cascades
import cv2
import numpy as np
import pytest
from native_plugins import require_compiler
from pipelines import call, column, load, results, source

import pvp
from pvp.plugins.native.build import build_plugin

CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def with_photos(example, data, folder, *names):
    home = cascades.staged(example, data, folder)
    (home / "photos").mkdir()
    for name in names:
        shutil.copy(data / "media" / name, home / "photos")
    return home


@pytest.mark.usefixtures("opencv_5")
def test_mtcnn_finds_the_astronaut_and_finishes_without_a_face(data, tmp_path):
    home = with_photos("mtcnn", data, tmp_path, "astronaut.png", "rocket.jpg")
    cv2.imwrite(home / "photos/sky.png", np.full((60, 80, 3), 200, np.uint8))
    cv2.imwrite(home / "photos/tiny.png", np.zeros((5, 5, 3), np.uint8))
    faces = column(pvp.load(home / "faces.json5"), "faces", out=tmp_path / "out")
    assert [len(found) for found in faces] == [1, 0, 0, 0]
    image = cv2.imread(home / "photos/astronaut.png")
    rows, marks = cascades.plain_mtcnn(home / "models", 1)(image)
    np.testing.assert_allclose(faces[0].xyxy, rows[:, :4], atol=1.5)
    np.testing.assert_allclose(faces[0].keypoints, marks, atol=1.5)
    _, (other,) = cv2.FaceDetectorYN.create(home / "models/yunet_n_dynamic.onnx", "", (512, 512)).detect(
        image
    )
    np.testing.assert_allclose(faces[0].keypoints[0], other[4:14].reshape(5, 2), atol=6)


def test_detect_classify_and_draw(data, tmp_path):
    home = with_photos("classify_boxes", data, tmp_path, "cat.jpg", "fish-bike.jpg")
    cv2.imwrite(home / "photos/blank.png", np.zeros((50, 70, 3), np.uint8))
    blank, cat, bike = results(pvp.load(home / "classify_boxes.json5"), out=tmp_path / "out")
    assert not blank["things"] and not cv2.imread(blank["picture"]).any()
    assert cat["things"].label.tolist() == ["cat"]
    assert "person" in bike["things"].label
    image = cv2.imread(bike.item.path)
    odds = cascades.plain_classifier(home / "models", 1)(image, bike["things"].xyxy)
    assert bike["things"]["class"].tolist() == [CIFAR[at] for at in odds.argmax(1)]


def test_0_1_and_200_boxes_are_classified_alike_in_one_node_or_three(data):
    folder = data / "models/caffe/cifar10_full_v1"
    model = {
        "model": folder / "cifar10_full.prototxt",
        "weights": folder / "cifar10_full_iter_70000.caffemodel",
        "color": "rgb",
        "mean": [125.3, 123.0, 113.9],
        "labels": CIFAR,
    }
    pipeline = load(
        [
            source("src", "image"),
            source("boxes", "detections"),
            call("whole", "classify", params=model),
            call("cut", "crop"),
            call("each", "classify", params=model, for_each="image", batch=32),
            call("named", "attach", params={"column": "class", "pick": [0, "label"]}),
            call("show", "draw"),
        ],
        "src, boxes -> whole",
        "src, boxes -> cut -> each",
        "boxes, each.labels -> named",
        "src, named -> show",
        outputs={"one": "whole.detections", "three": "named", "picture": "show"},
    )
    image, random = cv2.imread(data / "media/fish-bike.jpg"), np.random.default_rng(0)
    corners = random.uniform(0, 200, (200, 2))
    boxes = pvp.Detections(np.c_[corners, corners + random.uniform(5, 120, (200, 2))], mine=range(200))
    odds = cascades.plain_classifier(folder, 1)(image, boxes.xyxy)
    done = results(pipeline, {"src": [image] * 3, "boxes": [boxes[:0], boxes[:1], boxes]})
    for count, result in zip([0, 1, 200], done, strict=True):
        for found in (result["one"], result["three"]):
            assert found["class"].tolist() == [CIFAR[at] for at in odds[:count].argmax(1)]
            assert found["mine"].tolist() == list(range(count))
        np.testing.assert_allclose(result["one"]["class_score"], odds[:count].max(1), atol=1e-4)
        assert np.array_equal(result["picture"], image) == (count == 0)


def test_the_detector_runs_only_while_the_face_is_lost(data, tmp_path):
    home = cascades.staged("follow", data, tmp_path)
    (home / "frames").mkdir()
    photo = cv2.imread(data / "media/astronaut.png")
    lefts = [*range(0, 60, 5), None, None, None, *range(150, 120, -5)]
    for at, left in enumerate(lefts):
        frame = np.zeros((256, 320, 3), np.uint8) if left is None else photo[:256, left : left + 320]
        cv2.imwrite(home / f"frames/{at}.png", frame)
    done = results(pvp.load(home / "follow.json5"), out=tmp_path / "out")
    assert [at for at, result in enumerate(done) if "found" in result] == [0, 13, 14, 15]
    assert [result["target"].track_id.tolist() for result in done] == [[1]] * 12 + [[]] * 3 + [[2]] * 6
    for left, result in zip(lefts, done):
        if left is not None:
            centre = result["target"].xyxy.reshape(2, 2).mean(0)
            np.testing.assert_allclose(centre, [224 - left, 120], atol=15)


PEAK = """
import re, sys, pathlib, pvp
run = pvp.load(sys.argv[1]).run(out=sys.argv[2], workers=2).wait()
print(run.failed, re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory from /proc")
def test_100_megapixels_of_16_bits_go_through_a_plug_in_tile_by_tile(tmp_path):
    require_compiler()
    home = cascades.staged("tiles", tmp_path, tmp_path)
    build_plugin([home / "sharpen.cpp"], home / "libsharpen.so", opencv=False)
    image = np.random.default_rng(0).integers(20_000, 36_000, (10_000, 10_000), np.uint16)
    (home / "scans").mkdir()
    cv2.imwrite(home / "scans/scan.tif", image, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    command = [sys.executable, "-c", PEAK, home / "tiles.json5", tmp_path / "out"]
    failed, kibibytes = map(int, subprocess.check_output(command).split())
    kernel = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
    untiled = cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_REPLICATE)
    assert not failed
    assert np.array_equal(cv2.imread(tmp_path / "out/sharp/scan.tif", cv2.IMREAD_UNCHANGED), untiled)
    assert kibibytes * 1024 / image.nbytes < 2.5  # The whole process, interpreter and all.
    shutil.rmtree(tmp_path)
