import json
import subprocess
import sys
import tracemalloc
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice

import agreement
import cv2
import numpy as np
import onnx
import pytest
from builder import Builder
from doc_examples import run_page
from model_files import caffe_input, caffe_layer, write_caffe
from onnx_models import model_of, run_in_onnxruntime, saved

import pvp
from pvp.nn.codegen.targets import host_target
from pvp.nn.formats.onnx.writer import to_onnx
from pvp.nn.kernels.elements import BF16, integer_products
from pvp.nn.quantization import quantizer
from pvp.nn.quantization.balancing import balanced
from pvp.nn.quantization.calibration import Calibration
from pvp.nn.quantization.network import Network, as_model

SHAPE = (1, 3, 24, 32)
SCALING = {"mean": 127.5, "std": 64}
TWO_CONVS = """net (float[1, 3, 24, 32] x) => (float[1, 8, 24, 32] y) {
    [first] a = Conv(x, w1)
    b = Relu(a)
    [second] y = Conv(b, w2)
}"""


def noise(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def samples(count=12):
    return [noise(seed=seed) for seed in range(count)]


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.fixture
def model(tmp_path):
    net = Builder(*SHAPE[2:])
    x = net.max_pool(net.conv(net.input, 16, 3), 2, 2)
    y = net.conv(net.conv(net.conv(x, 32, 1, activation="relu6"), 32, 3, groups=32), 16, 1, activation=None)
    x = net.conv(net.add(x, y, relu=True), 16, 1, activation="silu")
    x = net.concat(net.conv(x, 16, 1), net.conv(x, 16, 3, groups=2))
    return saved(net.to_onnx(net.dense(net.global_average(net.conv(x, 32, 3, 2)), 10)), tmp_path)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    paths = [files("skimage.data") / name for name in agreement.PHOTOS.split()]
    for index, crop in enumerate(islice(agreement.crops(paths, 0), 16)):
        cv2.imwrite(str(tmp_path / "photos" / f"{index}.jpg"), crop)
    return tmp_path / "photos"


def test_the_file_is_standard_qdq_that_onnxruntime_runs_alike(model, tmp_path):
    result = pvp.nn.quantize(model, samples=samples(), to=tmp_path / "int8.onnx")
    written = onnx.load(result.path)
    onnx.checker.check_model(written, full_check=True)
    writers = {node.output[0]: node for node in written.graph.node}
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in written.graph.initializer}
    products = [node for node in written.graph.node if node.op_type in ("Conv", "Gemm")]
    assert [node.name for node in products] == result.int8_layers
    for node in products:
        assert {writers[name].op_type for name in node.input} == {"DequantizeLinear"}
        weight, scales, _ = (constants[name] for name in writers[node.input[1]].input)
        assert (weight.dtype, scales.shape) == (np.int8, weight.shape[:1])
    x = noise((2, 3, 40, 28), 99)
    (ours,) = pvp.nn.load(result.path, precision="int8").run(x).values()
    assert error(ours, *run_in_onnxruntime(written, {"data": x}).values()) < 0.01
    assert error(ours, *pvp.nn.load(model).run(x).values()) < 0.03


def test_the_error_is_that_of_the_file_on_samples_that_did_not_calibrate(model, tmp_path):
    given = samples(8)
    usual = pvp.nn.quantize(model, samples=given, to=tmp_path / "a.onnx")
    given[3] = given[3] * 9
    result = pvp.nn.quantize(model, samples=given, to=tmp_path / "b.onnx")
    assert result.path.read_bytes() == usual.path.read_bytes()
    assert (result.calibrated_on, result.checked_on) == (6, 2)
    inputs = {"data": np.concatenate([given[3], given[7]])}
    (actual,), (expected,) = (run_in_onnxruntime(onnx.load(x), inputs).values() for x in (result.path, model))
    (accuracy,) = result.accuracy.values()
    assert accuracy.error == pytest.approx(error(actual, expected), rel=0.02)
    assert accuracy.rms_error == pytest.approx(
        np.linalg.norm(actual - expected) / np.linalg.norm(expected), 0.02
    )


def test_max_error_keeps_the_layer_that_loses_most(tmp_path):
    text = TWO_CONVS.replace("b = Relu(a)", "b = Add(a, far)")
    w2 = noise((8, 8, 1, 1))
    weights = {"w1": noise((8, 3, 1, 1)), "far": np.float32(200), "w2": w2 - w2.mean(1, keepdims=True)}
    path, options = (
        saved(model_of(text, **weights), tmp_path),
        {"samples": samples(), "to": tmp_path / "q.onnx"},
    )
    assert pvp.nn.quantize(path, **options).accuracy["y"].error > 0.05
    result = pvp.nn.quantize(path, max_error=0.05, **options)
    assert (result.kept_layers, result.int8_layers, next(iter(result.losses))) == (
        ["second"],
        ["first"],
        "second",
    )
    assert result.accuracy["y"].error <= 0.05
    used = {x.name: x.precision for x in pvp.nn.summarize(pvp.nn.load(result.path)).layers if x.precision}
    assert used == {"first": "int8" if integer_products(host_target()) else "fp32", "second": "fp32"}
    written = result.path.read_bytes()
    with pytest.raises(pvp.nn.ModelError, match='"first", which loses least'):
        pvp.nn.quantize(path, max_error=1e-5, **options)
    assert result.path.read_bytes() == written


def test_balancing_changes_no_result(model):
    net = pvp.nn.load(model)
    network = Network(to_onnx(net))
    written = pvp.nn.Net(as_model(network.proto), net.backend)
    seen = Calibration(written, {x.input: 1 for x in network.products.values()}, [{"data": noise()}])
    evened = balanced(network, seen).proto
    assert sum(node.input[0].endswith(":balanced") for node in evened.graph.node) > 4
    assert error(*run_in_onnxruntime(evened, {"data": noise()}).values(), *net.run(noise()).values()) < 1e-5


def test_channels_of_unequal_sizes_lose_less_for_being_balanced(tmp_path, monkeypatch):
    gains = np.geomspace(1, 30, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    text = TWO_CONVS.replace("y = Conv", "y = Conv <group = 8>")
    path = saved(model_of(text, w1=noise((8, 3, 1, 1)) * gains, w2=1 / gains), tmp_path)
    options = {"samples": samples(), "to": tmp_path / "q.onnx"}
    evened = pvp.nn.quantize(path, **options).accuracy["y"].rms_error
    monkeypatch.setattr(quantizer, "balanced", lambda network, seen: network)
    assert evened < pvp.nn.quantize(path, **options).accuracy["y"].rms_error / 2


def test_dead_channels_keep_their_bias(tmp_path):
    w2, bias = noise((8, 8, 1, 1)) * np.float32([0, 1e-30, 1e-9, 1, 1, 1, 1, 1]).reshape(8, 1, 1, 1), noise(8)
    text = TWO_CONVS.replace("b, w2", "b, w2, bias")
    path = saved(model_of(text, w1=noise((8, 3, 1, 1)), w2=w2, bias=bias), tmp_path)
    result = pvp.nn.quantize(path, samples=samples(), to=tmp_path / "q.onnx")
    np.testing.assert_allclose(pvp.nn.load(result.path).run(noise())["y"][0, :3, 0, 0], bias[:3], 1e-4)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    class Made(Sequence):
        def __init__(self, count):
            self.count = count

        def __len__(self):
            return self.count

        def __getitem__(self, index):
            return noise((1, 3, 96, 96), index)

    path = saved(model_of(TWO_CONVS, w1=noise((8, 3, 1, 1)), w2=noise((8, 8, 1, 1))), tmp_path)
    peaks = []
    for count in (8, 8, 200):
        tracemalloc.start()
        pvp.nn.quantize(path, samples=Made(count), to=tmp_path / "q.onnx")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_verify_names_the_layer_whose_results_are_rounded_worst(tmp_path):
    text = """net (float[1, 3, 24, 32] x) => (float[1, 8, 24, 32] y) {
        [good] a = Conv(x, w1)
        b = QuantizeLinear(a, fine, zero)
        c = DequantizeLinear(b, fine, zero)
        [bad] d = Conv(c, w2)
        e = QuantizeLinear(d, coarse, zero)
        y = DequantizeLinear(e, coarse, zero)
    }"""
    steps = {"fine": np.float32(0.05), "coarse": np.float32(2), "zero": np.uint8(128)}
    path = saved(model_of(text, w1=noise((8, 3, 1, 1)), w2=noise((8, 8, 1, 1)), **steps), tmp_path)
    result = pvp.nn.verify(pvp.nn.load(path, precision="int8"))
    assert result.passed
    assert list(result.losses) == ["bad", "good"]


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
def test_verify_names_the_layers_that_show_says_are_in_bf16(model):
    net = pvp.nn.load(model, precision="bf16")
    lowered = {x.name for x in pvp.nn.summarize(net, SHAPE).layers if x.precision == "bf16"}
    result = pvp.nn.verify(net, SHAPE)
    assert result.passed
    assert lowered <= result.losses.keys()
    assert bool(lowered) == bool(result.losses) == BF16.has_dot(host_target())
    assert not pvp.nn.verify(pvp.nn.load(model), SHAPE).losses


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
def test_a_node_feeds_a_quantised_caffe_model_as_it_fed_the_original(photos, tmp_path):
    layers = caffe_layer("Convolution", "convolution_param { num_output: 32 kernel_size: 3 }", tops="conv")
    layers += caffe_layer("Convolution", "convolution_param { num_output: 32 kernel_size: 1 }", "conv")
    (prototxt, *_) = write_caffe(tmp_path, caffe_input("x", SHAPE) + layers)
    saved(to_onnx(pvp.nn.load_untrained(prototxt)), tmp_path)
    source, path = tmp_path / "net.onnx", tmp_path / "int8.onnx"
    pvp.quantize(source, images=photos, to=path, **SCALING)

    def inferred(model, **params):
        nodes = [
            {"name": "src", "type": "source", "data": {"type": "image", "source": str(photos / "1.jpg")}},
            {"name": "net", "func": "infer", "params": {"model": str(model), **SCALING, **params}},
        ]
        with pvp.load({"nodes": nodes, "edges": ["src -> net"]}).run() as run:
            return next(iter(run))["net.tensor"]

    expected = inferred(source, color="bgr")
    assert error(inferred(source, color="rgb"), expected) > 0.1
    assert 1e-4 < error(inferred(path, precision="int8"), expected) < 0.05
    in_bf16 = error(inferred(source, precision="bf16"), expected)
    assert in_bf16 < 0.02
    assert (in_bf16 > 1e-4) == BF16.has_dot(host_target())
    with pytest.raises(pvp.PvpError, match="pvp model quantize"):
        inferred(source, precision="int8")


@pytest.mark.parametrize(
    ("files", "size", "compared"),
    [
        ("caffe/wechat_qr_detect/detect.prototxt detect.caffemodel", 128, ["mbox_loc", "mbox_conf_softmax"]),
        ("feather/yoloface_50k/yoloface_50k.feathermodel", None, ["layer33-conv"]),
        ("ncnn/fastestdet/FastestDet.param FastestDet.bin", 96, ["758"]),
    ],
)
def test_real_models_of_each_format(data, photos, tmp_path, files, size, compared):
    first, *weights = files.split()
    model = data / "models" / first
    paths = [model, *map(model.with_name, weights)]
    result = pvp.quantize(*paths, images=photos, to=tmp_path / "q.onnx", size=size, std=255, count=8)
    assert list(result.accuracy) == compared
    assert max(x.rms_error for x in result.accuracy.values()) < 0.15
    onnx.checker.check_model(result.path, full_check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "q.param"}, "must end in .onnx"),
        ({"to": "net.onnx"}, "write to another file"),
        ({"images": "photos/1.jpg"}, "at least two pictures"),
        ({"images": "nowhere"}, "nowhere"),
        ({"fit": "squash"}, "fit: .*letterbox"),
        ({"mean": [1, 2]}, "mean: .*three"),
        ({"std": 0}, "cannot be 0"),
        ({"size": (0, 4)}, "at least 1"),
        ({"layout": "nhwc", "size": 32}, "does not fit the model"),
        ({"keep": ["nothing"]}, 'no convolution or dense layer "nothing"'),
        ({"max_error": 0}, "above 0"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(model, photos, monkeypatch, options, message):
    monkeypatch.chdir(photos.parent)
    with pytest.raises(pvp.PvpError, match=message):
        pvp.quantize(model, **{"images": photos, "to": "q.onnx"} | options)
    assert {path.name for path in photos.parent.iterdir()} == {"photos", "net.onnx"}


def test_the_command_prints_json_and_will_not_quantise_twice(model, photos, tmp_path):
    def quantize(source, target):
        options = ["--images", photos, "-o", tmp_path / target, "--size", "32x24", "--count", "8", "--json"]
        command = [sys.executable, "-m", "pvp", "model", "quantize", source, *options]
        return subprocess.run(command, capture_output=True, text=True)

    first, second = quantize(model, "a.onnx"), quantize(tmp_path / "a.onnx", "b.onnx")
    assert json.loads(first.stdout)["checked_on"] == 2
    assert "--mean and --std" in first.stderr
    assert (second.returncode, "quantised already" in second.stderr) == (2, True)


def test_the_manual(model, photos, tmp_path):
    run_page("docs/precision.md", tmp_path)
