"""What exporters write and the node cases do not try, beside ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from model_files import assert_close, noise
from onnx_models import check_against_onnxruntime, model_of, saved

import pvp.nn

REAL = (
    "deeplabv3_mnv2 espcn_super_resolution ppocrv3_det ultraface_rfb320 vittrack yolox_nano yunet_n_dynamic"
)
IMAGES = noise(1, 3, 9, 12), noise(2, 3, 16, 7)


def of_image(nodes, opset=17, outputs="float[?, ?, ?, ?] y", **weights):
    return model_of(f"net (float[n, 3, h, w] x) => ({outputs}) {{ {nodes} }}", opset, **weights)


@pytest.mark.parametrize("name", REAL.split())
def test_real_model_matches_its_case(data, name):
    folder = data / "models/onnx" / name
    case = np.load(folder / "case.npz")
    results = pvp.nn.load(*folder.glob("*.onnx")).run({k[3:]: case[k] for k in case if k.startswith("in:")})
    expected = [key.split(":") for key in case if key.startswith("out")]
    assert len(expected) == len(results)
    for kind, output in expected:
        result = results[output][:, ::4, ::4] if kind == "out_strided" else results[output]
        assert_close(result, case[f"{kind}:{output}"])


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Clip <min = -0.5, max = 0.7> (x)"),
        (7, "y = Slice <starts = [1, -5], ends = [99, -1], axes = [2, 3]> (x)"),
        (7, 'y = Pad <pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = "reflect"> (x)'),
        (7, "y = Pad <pads = [0, 0, -1, 2, 0, 0, 3, -2], value = 1.5> (x)"),
        (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 3.0], mode = "linear"> (x)'),
        (7, "y, rest = Split <axis = 1, split = [2, 1]> (x)"),
        (7, "y = GlobalLpPool <p = 3> (x)"),
        (9, "y, places = TopK <k = 3> (x)"),
        (9, "s = Constant <value = float[4] {1, 1, 1.5, 2}> () y = Upsample(x, s)"),
        (10, "s = Constant <value = float[4] {1, 1, 0.6, 0.7}> () y = Resize(x, s)"),
        (10, "s = Constant <value = float[4] {1, 1, 0.6, 1.7}> () y = Resize(x, s)"),
        (10, 's = Constant <value = float[4] {1, 1, 0.6, 2}> () y = Resize <mode = "linear"> (x, s)'),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 2> (x)"),
        (11, "m = ReduceMean <axes = [-1], keepdims = 0> (x) y = Unsqueeze <axes = [1]> (m)"),
        (11, 'y = AveragePool <kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)'),
        (11, "r = Round(x) i = ArgMin <axis = 1> (r) y = Cast <to = 1> (i)"),
        (13, "y = LRN <size = 3, alpha = 0.5> (x)"),
    ],
)
def test_earlier_opsets_keep_their_meaning(tmp_path, opset, nodes):
    check_against_onnxruntime(of_image(nodes, opset), tmp_path, *IMAGES)


@settings(max_examples=40)
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    st.tuples(*[st.sampled_from([0.25, 0.5, 0.75, 1.5, 2, 3, 4])] * 2),
)
def test_resizing_by_scales(tmp_path_factory, mode, coordinates, rounding, scales):
    attributes = (
        f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
    )
    model = of_image(f'y = Resize <{attributes}> (x, "", s)', s=np.float32([1, 1, *scales]))
    check_against_onnxruntime(model, tmp_path_factory.getbasetemp(), *IMAGES)


@settings(max_examples=40)
@given(
    st.sampled_from(["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1,"]),
    *[st.lists(st.integers(1, 4), min_size=2, max_size=2)] * 2,
    st.lists(st.integers(0, 2), min_size=4, max_size=4),
    st.integers(0, 1),
)
def test_pooling(tmp_path_factory, start, kernel, strides, pads, ceil):
    assume(max(pads) < min(kernel))
    nodes = (
        f"y = {start} kernel_shape = {kernel}, strides = {strides}, pads = {pads}, ceil_mode = {ceil}> (x)"
    )
    check_against_onnxruntime(of_image(nodes, 22), tmp_path_factory.getbasetemp(), *IMAGES)


@pytest.mark.parametrize(
    "attributes",
    [
        "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]",
        "strides = [3, 2], output_padding = [2, 0], dilations = [1, 2], group = 3",
        'strides = [2, 2], auto_pad = "SAME_UPPER"',
        'strides = [2, 2], auto_pad = "SAME_LOWER"',
    ],
)
def test_transposed_convolution(tmp_path, attributes):
    model = of_image(f"y = ConvTranspose <{attributes}> (x, k)", k=noise(3, 2, 3, 3))
    check_against_onnxruntime(model, tmp_path, *IMAGES)


def test_tensorflow_layout_with_same_padding(tmp_path):
    text = """net (float[n, h, w, 3] x) => (float[n, ?, ?, 5] y) {
        planes = Transpose <perm = [0, 3, 1, 2]> (x)
        mixed = Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (planes, k)
        y = Transpose <perm = [0, 2, 3, 1]> (mixed)
    }"""
    model = model_of(text, k=noise(5, 3, 3, 3))
    check_against_onnxruntime(model, tmp_path, noise(1, 8, 9, 3), noise(2, 7, 12, 3))


@pytest.mark.parametrize(
    ("layer", "gates"),
    [
        ("LSTM <", 4),
        ("LSTM <clip = 0.4, input_forget = 1,", 4),
        ("GRU <", 3),
        ("GRU <linear_before_reset = 1,", 3),
        ('RNN <activations = ["Relu", "Tanh"],', 1),
    ],
)
def test_recurrent_layers_in_both_directions_over_ragged_batches(tmp_path, layer, gates):
    text = f"""net (float[t, n, 6] x, int32[n] lengths) => (float[t, 2, n, 5] y, float[2, n, 5] last) {{
        y, last = {layer} hidden_size = 5, direction = "bidirectional"> (x, w, r, b, lengths)
    }}"""
    model = model_of(text, w=noise(2, 5 * gates, 6), r=noise(2, 5 * gates, 5) / 3, b=noise(2, 10 * gates))
    feeds = ({"x": noise(max(ends), len(ends), 6), "lengths": np.int32(ends)} for ends in ([4, 7, 1], [3]))
    check_against_onnxruntime(model, tmp_path, *feeds)


def test_a_detector_with_its_own_suppression_finds_many_or_none(tmp_path):
    text = """net (float[1, p, 4] boxes, float[1, 3, p] scores) => (float[?, 4] y, float[?] best)
    <int64[1] limit = {20}, float[1] overlap = {0.3}, float[1] least = {0.5},
     int64 two = {2}, int64[1] five = {5}> {
        kept = NonMaxSuppression(boxes, scores, limit, overlap, least)
        which = Gather <axis = 1> (kept, two)
        found = GatherND(scores, kept)
        count = Shape(found)
        k = Min(count, five)
        best, order = TopK(found, k)
        chosen = Gather(which, order)
        flat = Flatten <axis = 2> (boxes)
        y = Gather(flat, chosen)
    }"""
    feeds = [
        {"boxes": noise(1, p, 4), "scores": noise(1, 3, p, seed=1) - less}
        for p, less in ((400, 0), (9, 9), (3, 0))
    ]
    check_against_onnxruntime(model_of(text), tmp_path, *feeds)


@pytest.mark.parametrize("largest", [0, 1])
def test_a_few_of_very_many_with_ties(tmp_path, largest):
    text = f"net (float[2, n] x) => (float[] y, int64[] i) {{ y, i = TopK <largest = {largest}> (x, k) }}"
    check_against_onnxruntime(model_of(text, k=[30]), tmp_path, noise(2, 3000).round(1))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MaxRoiPool <pooled_shape = [3, 2], spatial_scale = 0.5> (x, rows)",
        "y = RoiAlign <output_height = 3, output_width = 2, spatial_scale = 0.5> (x, corners, images)",
    ],
)
def test_regions_that_are_tiny_or_partly_outside(tmp_path, nodes):
    corners = np.float32(
        [[1, 2, 11, 23], [-9, -3, 6, 7], [3, 3, 3.5, 3.5], [8, 20, 40, 60], [50, 50, 60, 60]]
    )
    images = np.array([0, 1, 1, 0, 1])
    model = of_image(nodes, corners=corners, images=images, rows=np.float32(np.c_[images, corners]))
    check_against_onnxruntime(model, tmp_path, IMAGES[1])


def test_a_branch_on_a_size_is_decided_before_running(tmp_path):
    nodes = """shape = Shape(x) height = Gather(shape, two) tall = Greater(height, ten)
        y = If (tall) <
            then_branch = high () => (float[?, ?, ?, ?] out) { out = Conv(x, k) },
            else_branch = low () => (float[?, ?, ?, ?] out) { out = Neg(x) }>"""
    net = check_against_onnxruntime(of_image(nodes, two=2, ten=10, k=noise(4, 3, 3, 3)), tmp_path, *IMAGES)
    assert not net.stage({"x": (1, 3, 20, 20)}).waiting


def test_a_branch_on_the_data(tmp_path):
    nodes = """mean = ReduceMean <keepdims = 0> (x) bright = Greater(mean, zero)
        y = If (bright) <
            then_branch = high () => (float[?, ?] out) {
                on = Less(zero, x) at = NonZero(on) out = Cast <to = 1> (at) },
            else_branch = low () => (float[?, ?] out) { out = Flatten(x) }>"""
    model = of_image(nodes, outputs="float[?, ?] y", zero=np.float32(0))
    check_against_onnxruntime(model, tmp_path, IMAGES[0] + 1, IMAGES[0] - 1, IMAGES[0] + 2)


def test_a_loop_over_the_batch(tmp_path):
    nodes = """shape = Shape(x) count = Gather(shape, zero)
        y = Loop (count, "") <body = each (int64 i, bool go) => (bool again, float[3, ?, ?] out) {
            again = Identity(go) image = Gather(x, i) out = Tanh(image) }>"""
    check_against_onnxruntime(of_image(nodes, zero=0), tmp_path, *IMAGES)


def test_local_functions_nest_and_pass_attributes_on(tmp_path):
    text = """net (float[n, 3, h, w] x) => (float[n, 3, h, w] y) {
        t = local.Twice <slope = 0.3> (x)
        y = local.Leak(t)
    }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Twice <slope> (x) => (y) { t = local.Leak <slope: float = @slope> (x) y = local.Leak <slope = 2.0> (t) }
    <domain: "local", opset_import: ["": 17]>
    Leak <slope: float = 0.7> (x) => (y) { t = LeakyRelu <alpha: float = @slope> (x) y = Add(t, x) }"""
    check_against_onnxruntime(model_of(text), tmp_path, *IMAGES)


def test_a_half_precision_model_is_computed_in_float32(tmp_path):
    text = "net (float16[1, 4096] x) => (float16[1, 2] y) { big = MatMul(x, w) y = Div(big, d) }"
    model = model_of(text, w=np.full((4096, 2), 100, np.float16), d=np.float16(4096))
    result = pvp.nn.load(saved(model, tmp_path)).run(np.full((1, 4096), 3, np.float16))["y"]
    np.testing.assert_array_equal(result, np.float16([[300, 300]]), strict=True)  # The sum overflows float16.


@pytest.mark.parametrize(
    "split", ["<axis = 1, keepdims = 0> (x)", "<axis = -1> (x, five)", "<axis = 1> (x, parts)"]
)
def test_a_sequence_that_is_only_indexed(tmp_path, split):
    nodes = f"all = SplitToSequence {split} y = SequenceAt(all, zero) z = SequenceAt(all, last)"
    model = of_image(nodes, outputs="float[] y, float[] z", five=5, parts=[1, 2], zero=0, last=-1)
    check_against_onnxruntime(model, tmp_path, *IMAGES)
