import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from pipelines import call, column, load, results, source

import pvp
from pvp.nodes.classify import _best
from pvp.nodes.fitting import place

MEAN, STD = [120, 110, 100], [50, 60, 70]
IMAGES = [np.random.default_rng(seed).integers(0, 256, (20 + seed, 30, 3), np.uint8) for seed in range(5)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph = parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        tiny (float[N, 3, 8, 12] x) => (float[N, 6] logits) {
            features = Conv(x, w)
            logits = Flatten(features)
        }""")
    weights = np.random.default_rng(0).normal(0, 0.2, (6, 3, 8, 12)).astype(np.float32)
    graph.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    path = tmp_path_factory.mktemp("model") / "tiny.onnx"
    onnx.save(graph, path)
    return path


def blob(image):
    pixels = (cv2.resize(image, (12, 8))[..., ::-1] - np.array(MEAN)) / STD
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def logits(model, image):
    return onnxruntime.InferenceSession(model).run(None, {"x": blob(image)})[0]


def pipeline(func, model, kind="image", params=(), **keys):
    params = {"model": model, "mean": MEAN, "std": STD, **dict(params)}
    return load([source("src", kind), call("net", func, params=params, **keys)], "src -> net")


@pytest.mark.parametrize("batch", [1, 4])
def test_infer_agrees_with_onnx_runtime(model, batch):
    got = column(pipeline("infer", model, batch=batch), "net.tensor", {"src": IMAGES}, workers=1)
    np.testing.assert_allclose(got, [logits(model, image) for image in IMAGES], atol=1e-4)


def test_infer_takes_a_tensor_and_gives_the_blobs_that_the_config_names(model):
    both = pipeline("infer", model, "tensor", output={"features": "tensor", "logits": "tensor"})
    (result,) = results(both, {"src": [blob(IMAGES[0])]})
    assert result["net.features"].shape == (1, 6, 1, 1)
    np.testing.assert_allclose(result["net.logits"], logits(model, IMAGES[0]), atol=1e-4)


def test_classify_ranks_and_names_the_classes(model, tmp_path):
    names = tmp_path / "names.txt"
    names.write_bytes("\ufeffa\r\nb\r\nc\r\nd\r\ne\r\nf\r\n\r\n".encode())
    (got,) = column(
        pipeline("classify", model, params={"labels": names, "top_k": 6}), "net.labels", {"src": IMAGES[0]}
    )
    odds = np.exp(logits(model, IMAGES[0])[0])
    assert [(each["class"], each["label"]) for each in got] == [
        (at, "abcdef"[at]) for at in np.argsort(-odds)
    ]
    np.testing.assert_allclose([each["score"] for each in got], np.sort(odds / odds.sum())[::-1], atol=1e-4)
    names.write_text("a\nb")
    (result,) = results(pipeline("classify", model, params={"labels": names}), {"src": IMAGES[0]})
    assert '6 classes, but "labels" has 2' in result.error.message


def test_draw_writes_the_labels_of_a_whole_image(model):
    nodes = [source("src", "image"), call("net", "classify", params={"model": model}), call("show", "draw")]
    black = np.zeros((60, 90, 3), np.uint8)
    (picture,) = column(load(nodes, "src -> net", "src, net -> show"), "show.image", {"src": black})
    assert picture[:10].any() and not picture[30:].any()


def test_grey_and_alpha_images_reach_a_colour_model(model):
    grey = IMAGES[0][..., 0]
    forms = [np.dstack([grey] * 3), grey, np.dstack([grey] * 3 + [~grey])]
    first, *rest = column(pipeline("infer", model), "net.tensor", {"src": forms})
    np.testing.assert_array_equal(rest, [first, first])


def fitted(image, size, fit):
    return place(image, size, fit).apply(image, 114)


def test_letterbox_pads_and_center_crop_cuts():
    image = np.arange(8, dtype=np.uint8).reshape(2, 4)
    assert fitted(image, pvp.Size(2, 2), "center_crop").tolist() == [[1, 2], [5, 6]]
    assert fitted(image, pvp.Size(4, 4), "letterbox").tolist() == [[114] * 4, *image.tolist(), [114] * 4]


def test_a_file_that_is_no_model_stops_the_run_before_it_starts(tmp_path):
    (tmp_path / "bad.onnx").write_text("not a model")
    with pytest.raises(pvp.PvpError, match='Node "net" cannot start'):
        pipeline("classify", tmp_path / "bad.onnx").run({"src": IMAGES})


def test_an_image_that_the_model_cannot_take_points_to_the_parameters(model):
    (result,) = results(pipeline("infer", model, params={"size": [5, 4]}), {"src": IMAGES[:1]})
    assert 'an image of 5×4 with 3 channels. Check "size"' in result.error.message


def test_a_size_with_a_comma_is_told_the_form(model):
    with pytest.raises(pvp.ConfigError, match=r"a size is \[width, height\]"):
        pipeline("infer", model, params={"size": "12,8"})


def test_one_file_of_layers_needs_no_list(model, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pvp.nn\n"
        "@pvp.nn.layer('Flatten', format='onnx')\n"
        "class Negated(pvp.nn.Layer):\n"
        "    def lower(self, graph, x): return -x.reshape(1, -1)\n"
    )
    mine = pipeline("infer", model, params={"layers": tmp_path / "mine.py"})
    (got,) = column(mine, "net.tensor", {"src": IMAGES[:1]})
    np.testing.assert_allclose(got, -logits(model, IMAGES[0]), atol=1e-4)


@pytest.mark.parametrize("count", [1, 5, 99, 100, 200])
def test_equal_scores_rank_in_order(count):
    scores = np.random.default_rng(0).integers(0, 30, (3, 100)) / 30
    scores[0, 3:] = -np.inf
    expected = [sorted(range(100), key=lambda at, row=row: -row[at])[:count] for row in scores]
    assert [_best(row, count) for row in scores] == expected


def test_a_score_that_is_no_number_ranks_last():
    assert _best(np.array([0.1, np.nan, 0.7, 0.2]), 4) == [2, 3, 0, 1]
