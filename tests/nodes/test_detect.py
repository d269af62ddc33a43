import cascades
import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import model_of, saved
from pipelines import call, load, results, source

import pvp
from pvp.nn.ops.detection import overlap_of


def result_of(func, image, **params):
    pipeline = load([source("src", "image"), call("net", func, params=params)], "src -> net")
    return results(pipeline, {"src": image}, workers=1)[0]


def detected(image, **params):
    return result_of("detect", image, **params)["net.detections"]


def constant_model(folder, size=(96, 64), **outputs):
    """A model that gives these outputs for any image."""
    declared = ", ".join(f"float{list(np.shape(table))} {name}" for name, table in outputs.items())
    sums = "\n".join(f"{name} = Add(nothing, {name}_table)" for name in outputs)
    text = f"""net (float[1, 3, {size[1]}, {size[0]}] x) => ({declared}) {{
        mean = ReduceMean<keepdims = 0>(x)  nothing = Sub(mean, mean)  {sums} }}"""
    return saved(model_of(text, **{f"{name}_table": np.float32(x) for name, x in outputs.items()}), folder)


def cell_model(folder, family):
    """One convolution: a cell of 8×8 pixels is a box, whose classes score its red and its green."""
    weights = np.zeros((7, 3, 8, 8), np.float32)
    weights[5, 0] = weights[6, 1] = 1 / 64
    rows, columns = np.indices((8, 12)) * 8 + 4
    grid = np.float32([columns, rows, *(np.full((8, 12), value) for value in (8, 8, 0.9, 0, 0))])
    features, axes = (range(7), [0, 2, 1]) if family == "yolov5" else ([0, 1, 2, 3, 5, 6], [0, 1, 2])
    text = f"""net (float[1, 3, 64, 96] x) => (float[1, A, B] y) {{
        scores = Conv<strides = [8, 8]>(x, w)  cells = Add(scores, grid)
        table = Reshape(cells, shape)  y = Transpose<perm = {axes}>(table) }}"""
    kept = list(features)
    return saved(model_of(text, w=weights[kept], grid=grid[kept], shape=[1, len(kept), 96]), folder)


@pytest.mark.parametrize("family, objectness", [("yolov5", 0.9), ("yolov8", 1)])
def test_yolo_sees_rgb_from_0_to_1_and_undoes_the_letterbox(tmp_path, family, objectness):
    image = np.zeros((64, 192, 3), np.uint8)  # Halved, with 16 rows of grey above and below.
    image[16:32, 32:48, 2], image[48:64, 160:176, 1] = 255, 204
    found = detected(image, model=cell_model(tmp_path, family), decoder=family, labels=["red", "green"])
    assert found.xyxy.tolist() == [[32, 16, 48, 32], [160, 48, 176, 64]]
    assert found.label.tolist() == ["red", "green"]
    np.testing.assert_allclose(found.score, np.multiply([1, 0.8], objectness), atol=1e-5)


def test_blob_chooses_the_output_to_decode(tmp_path):
    tables = {name: np.zeros((1, 378, 6)) for name in ("left", "right")}
    tables["left"][0, 0], tables["right"][0, 0] = [10, 10, 4, 4, 1, 1], [50, 10, 4, 4, 1, 1]
    model, image = constant_model(tmp_path, **tables), np.zeros((64, 96, 3), np.uint8)
    assert detected(image, model=model, decoder="yolov5", blob="right").xyxy.tolist() == [[48, 8, 52, 12]]


@pytest.mark.parametrize("family, other", [("yolov5", "yolov8"), ("yolov8", "yolov5"), ("yolov8", "yunet")])
def test_the_wrong_decoder_is_an_error(tmp_path, family, other):
    image = np.zeros((64, 96, 3), np.uint8)
    result = result_of("detect", image, model=cell_model(tmp_path, family), decoder=other)
    assert f'The decoder "{other}" needs' in result.error.message


@pytest.mark.parametrize("form", ["plain", "transposed", "with masks"])
def test_suppression_is_by_class_unless_told_otherwise(tmp_path, form):
    table = np.zeros((126, 6))
    table[:3] = [[40, 30, 20, 20, 0.9, 0], [41, 30, 20, 20, 0.8, 0], [40, 31, 20, 20, 0.1, 0.7]]
    outputs = {
        "plain": {"y": [table.T]},
        "transposed": {"y": [table]},
        "with masks": {"y": [np.c_[table, np.full((126, 32), 3)].T], "masks": np.zeros((1, 32, 16, 24))},
    }
    model = constant_model(tmp_path, **outputs[form])
    image = np.zeros((64, 96, 3), np.uint8)
    assert detected(image, model=model, decoder="yolov8").label.tolist() == [0, 1]
    assert detected(image, model=model, decoder="yolov8", per_label=False).xyxy.tolist() == [[30, 20, 50, 40]]


@pytest.mark.parametrize(
    "fit, box",
    [
        ("stretch", [48, 48, 96, 96]),
        ("letterbox", [24, 48, 96, 96]),
        ("pad", [72, 48, 144, 96]),
        ("center_crop", [48, 64, 96, 96]),
    ],
)
def test_every_fit_leads_back_to_source_pixels(tmp_path, fit, box):
    model = constant_model(tmp_path, y=[[[[0, 2, 0.9, 0.25, 0.25, 0.5, 0.5], [0, -1, -1, -1, -1, -1, -1]]]])
    found = detected(np.zeros((192, 192, 3), np.uint8), model=model, decoder="ssd", fit=fit)
    assert (found.xyxy.tolist(), found.label.tolist()) == ([box], [2])


def test_the_size_that_a_file_states_is_not_rounded(tmp_path):
    text = "net (float[1, 3, 2, 1] x) => (float[1, 6, 1] y) { flat = Reshape(x, shape)  y = Add(flat, box) }"
    model = saved(
        model_of(text, shape=[1, 6, 1], box=np.float32([[0.5], [1], [1], [2], [0], [0.9]])), tmp_path
    )
    found = detected(np.zeros((20, 10, 3), np.uint8), model=model, decoder="yolov8")
    assert (found.xyxy.tolist(), found.label.tolist()) == ([[0, 0, 10, 20]], [1])


@pytest.mark.usefixtures("opencv_5")
def test_yunet_agrees_with_opencv_at_any_size(data):
    model = data / "models/onnx/yunet_n_dynamic/yunet_n_dynamic.onnx"
    photo = cv2.imread(data / "media/astronaut.png")
    image = np.hstack([photo[:301, :333], photo[20:321, 400:100:-1]])
    _, expected = cv2.FaceDetectorYN.create(model, "", image.shape[1::-1], 0.6).detect(image)
    found = detected(image, model=model, decoder="yunet")
    assert len(found) == 2
    table = np.c_[found.xyxy[:, :2], found.sizes, found.keypoints.reshape(-1, 10), found.score]
    np.testing.assert_allclose(table, expected, atol=0.01)


@pytest.mark.parametrize("scale", [4, 8])
def test_yunet_finds_the_whole_of_a_close_up(data, scale):
    image = cv2.resize(cv2.imread(data / "media/astronaut.png")[32:208, 144:304], None, fx=scale, fy=scale)
    found = detected(image, model=data / "models/onnx/yunet_n_dynamic/yunet_n_dynamic.onnx", decoder="yunet")
    np.testing.assert_allclose(found.xyxy / scale, [[35, 30, 125, 147]], atol=8)


def test_ultraface_is_the_same_in_three_formats(data):
    """The ONNX file decodes its own boxes, so it checks the priors that the other two need."""
    image = cv2.imread(data / "media/astronaut.png")[:288, 64:448]
    case = np.load(data / "models/onnx/ultraface_rfb320/case.npz")
    expected = case["out:boxes"][0, case["out:scores"][0, :, 1].argmax()] * [384, 288, 384, 288]
    forms = {
        "onnx": ["version-RFB-320.onnx"],
        "caffe": ["RFB-320.prototxt", "RFB-320.caffemodel"],
        "ncnn": ["RFB-320.param", "RFB-320.bin"],
    }
    for form, names in forms.items():
        files = dict(
            zip(["model", "weights"], (data / f"models/{form}/ultraface_rfb320/{name}" for name in names))
        )
        np.testing.assert_allclose(detected(image, decoder="ultraface", **files).xyxy, [expected], atol=0.1)


def test_yolox_agrees_with_a_plain_loop(data):
    folder = data / "models/onnx/yolox_nano"
    image = np.hstack(
        [cv2.resize(cv2.imread(data / f"media/{name}"), (400, 300)) for name in cascades.PHOTOS[:2]]
    )
    found = detected(image, model=folder / "yolox_nano.onnx", decoder="yolox")
    assert len(found) >= 2
    np.testing.assert_allclose(
        np.c_[found.xyxy, found.score, found.label], cascades.plain_yolox(folder, 1)(image), atol=0.01
    )


def test_ssd_reads_caffe_and_ncnn_rows(data):
    folder, image = data / "models/caffe/wechat_qr_detect", cv2.imread(data / "media/qr_photo.png")
    files = {"model": folder / "detect.prototxt", "weights": folder / "detect.caffemodel"}
    row = np.load(folder / "case.npz")["out:detection_output"][0, 0, 0]
    found = detected(image, decoder="ssd", std=255, **files)
    np.testing.assert_allclose(found.xyxy, [row[3:] * (image.shape[1::-1] * 2)], atol=1)

    folder, image = data / "models/ncnn/yoloface_500k", cv2.imread(data / "media/astronaut.png")[:288, 64:448]
    files = {"model": folder / "yoloface-500k.param", "weights": folder / "yoloface-500k.bin"}
    found = detected(image, decoder="ssd", std=255, color="rgb", size=[320, 256], **files)
    expected = np.load(folder / "case.npz")["out:output"][:, 2:] * [384, 288, 384, 288]
    np.testing.assert_allclose(found.xyxy, expected, atol=0.1)
    assert not detected(image * 0, decoder="ssd", std=255, size=[320, 256], **files)


def test_segment_agrees_with_onnx_runtime_at_the_size_of_the_source(data):
    model, image = (
        data / "models/onnx/deeplabv3_mnv2/deeplab_v3_1_default_1.onnx",
        cv2.imread(data / "media/cat.jpg"),
    )
    blob = (cv2.resize(image, (257, 257))[None, ..., ::-1] - np.float32(127.5)) / 127.5
    ((scores,),) = onnxruntime.InferenceSession(model).run(None, {"sub_7": blob})
    mask = result_of("segment", image, model=model, layout="nhwc", mean=127.5, std=127.5)["net.mask"]
    assert 8 in mask  # A cat, in Pascal VOC.
    assert (mask == cv2.resize(scores, image.shape[1::-1]).argmax(2)).mean() > 0.999


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "pad", "center_crop"])
@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(x)",
        "y = Transpose<perm = [0, 2, 3, 1]>(x)",
        "y = ArgMax<axis = 1>(x)",
        "y = Gather<axis = 1>(x, one)",
    ],
)
def test_segment_takes_scores_classes_or_one_map(tmp_path, fit, tail):
    model = model_of(f"net (float[1, 3, 32, 32] x) => (float[1, A, B, C] y) {{ {tail} }}", one=[1])
    if "ArgMax" in tail:
        model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    image = np.full((64, 128, 3), (0, 0, 255), np.uint8)
    image[16:40, 48:80] = 0, 255, 0
    mask = result_of("segment", image, model=saved(model, tmp_path), std=255, fit=fit)["net.mask"]
    assert (mask != (image[..., 1] > 0)).sum() <= 12  # The corners are rounded.


def test_overlap_of_boxes():
    a, b = np.array([[0.0, 0, 4, 4]]).T, np.array([[2.0, 0, 4, 2], [9, 9, 9, 9]]).T
    assert overlap_of(a, b).tolist() == [0.25, 0]
    assert overlap_of(a, b, "smaller").tolist() == [1, 0]


@pytest.mark.parametrize(
    "classes, threshold, limit", [(80, 0.95, 100), (3, 0.2, 30), (9, 0.84, 5), (2, 2, 5)]
)
def test_the_onnx_operator_agrees_with_onnx_runtime_for_small_and_large_classes(classes, threshold, limit):
    random = np.random.default_rng(classes)
    corners = random.uniform(0, 60, (2, 400, 2))
    boxes = np.float32(np.concatenate([corners, corners + random.uniform(5, 40, corners.shape)], -1))
    scores = random.random((2, classes, 400), np.float32)
    model = model_of(
        "net (float[2, 400, 4] b, float[2, C, 400] s) => (int64[N, 3] y)"
        "{ y = NonMaxSuppression(b, s, n, o, t) }",
        n=[limit],
        o=np.float32([0.3]),
        t=np.float32([threshold]),
    )
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"b": boxes, "s": scores})
    np.testing.assert_array_equal(
        pvp.nn.ops.NonMaxSuppression(limit, 0.3, threshold).reference(boxes, scores), expected
    )
