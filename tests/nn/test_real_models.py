"""Published Caffe and ncnn models, beside the outputs of the engines they were made for."""

from pathlib import Path

import numpy as np
import pytest
from model_files import assert_close, noise

import pvp.nn
from pvp.nn.registry import UnsupportedLayers

WAIFU2X_LAYERS = Path(__file__).parents[2] / "examples/layers/waifu2x.py"
CAFFE = "cifar10_full_v1 hyperlpr_char lenet_v1 mtcnn_det1 mtcnn_det2 mtcnn_det3 ultraface_rfb320"
MODELS = [
    *(f"caffe/{name}" for name in [*CAFFE.split(), "wechat_qr_detect", "wechat_qr_sr", "yoloface_500k"]),
    *(f"ncnn/{name}" for name in ["fastestdet", "ultraface_rfb320", "yoloface_500k"]),
]


def files(folder):
    return [
        path for suffix in ("prototxt", "caffemodel", "param", "bin") for path in folder.glob(f"*.{suffix}")
    ]


def check_case(folder, **options):
    case = np.load(folder / "case.npz")
    inputs, expected = (
        {k.removeprefix(p): case[k] for k in case if k.startswith(p)} for p in ("in:", "out:")
    )
    results = pvp.nn.load(*files(folder), outputs=list(expected), **options).run(inputs)
    for name, wanted in expected.items():
        is_padded = name == "detection_output"
        assert_close(results[name], wanted[:, :, wanted[0, 0].any(axis=1)] if is_padded else wanted)


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_its_case(data, name):
    check_case(data / "models" / name)


def test_waifu2x_runs_once_its_two_layers_are_given(data):
    folder = data / "models/caffe/waifu2x_upresnet10"
    with pytest.raises(UnsupportedLayers, match=r"(?s)class CropCenter.*crop_size: list\[int\].*class Axpy"):
        pvp.nn.load(*files(folder))
    check_case(folder, layers=[WAIFU2X_LAYERS])


def test_single_layers_match_their_cases(data):
    folder = data / "caffe-layers"
    texts = sorted(folder.glob("layer_*.prototxt"))
    assert len(texts) == 9
    for text in texts:
        given = next(path for path in (text.with_suffix(".input.npy"), folder / "blob.npy") if path.exists())
        net = pvp.nn.load(text, *folder.glob(f"{text.stem}.caffemodel"))
        assert_close(net.run(np.load(given))["output"], np.load(text.with_suffix(".npy")))
    x = noise(4, 3)
    assert_close(pvp.nn.load(folder / "reshape_and_slice_routines.prototxt").run(x)["output"], x)


def test_every_published_prototxt_has_shapes_or_names_what_it_lacks(data):
    lacking = {}
    for path in sorted((data / "prototxt").glob("*.prototxt")):
        shapes = {"pair_data": (1, 2, 28, 28)} if "siamese" in path.stem else {}
        try:
            net = pvp.nn.load_untrained(path, shapes=shapes)
        except UnsupportedLayers as error:
            lacking[path.stem] = error.types
            continue
        stage = net.stage({name: spec.example_shape() for name, spec in net.inputs.items()})
        assert tuple(stage.graph.outputs) == net.outputs
    assert lacking == {"faster_rcnn_mobilenet": ("Python",), "se_resnet50": ("Axpy",)}


@pytest.mark.parametrize("name", ["caffe/mtcnn_det1", "ncnn/fastestdet"])
def test_untrained_weights_follow_the_seed(data, name):
    folder = data / "models" / name
    case = np.load(folder / "case.npz")
    x = next(case[key] for key in case if key.startswith("in:"))
    first, again, other = (
        np.concatenate(
            [y.ravel() for y in pvp.nn.load_untrained(files(folder)[0], seed=seed).run(x).values()]
        )
        for seed in (1, 1, 2)
    )
    assert np.isfinite(first).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_one_net_takes_any_size_and_batch(data):
    net, x = pvp.nn.load(*files(data / "models/caffe/mtcnn_det1")), noise(3, 3, 50, 62)
    whole = net.run(x)["prob1"]
    assert_close(net.run(x[1:2, :, :12, 4:30])["prob1"], whole[1:2, :, :1, 2:10])


def test_an_ssd_finds_in_a_batch_what_it_finds_in_each_image(data):
    folder = data / "models/caffe/wechat_qr_detect"
    net, image = pvp.nn.load(*files(folder)), np.load(folder / "case.npz")["in:data"]
    alone, blank = (net.run(x)["detection_output"] for x in (image, image * 0))
    assert blank.tolist() == [[[[0, -1, -1, -1, -1, -1, -1]]]]
    together = net.run(np.concatenate([image * 0, image]))["detection_output"]
    assert_close(together, alone + np.eye(7)[0])
