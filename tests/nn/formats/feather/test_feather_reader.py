import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_files import assert_close, noise

import pvp.nn
from pvp.nn.formats import feather
from pvp.nn.formats.feather import schema
from pvp.nn.formats.feather.flatbuffer import decode, encode

CASES = ["filter", "hyperlpr_char", "mtcnn_det2", "yoloface_50k", "yoloface_50k_layout_b"]


def blob(array, sizes=None):
    return {"data": array, **dict(zip(schema.BLOB_SIZES, sizes or (*np.shape(array), 1, 1, 1)))}


def layer(type, *blobs, bottom=("x",), top="y", **more):
    return {"name": top, "type": type, "bottom": bottom, "top": [top], "blobs": blobs, **more}


@pytest.fixture
def original(tmp_path):
    """Loads layers written as FeatherCNN's converter writes them."""

    def load(*layers, name="x", shape=(1, 4, 5, 6), **options):
        first = {"name": "input_layer", "type": "Input", "table": {"name": [name], "dim": shape}}
        (tmp_path / "net.feathermodel").write_bytes(encode({"layer": [first, *layers]}, schema.NET))
        return pvp.nn.load(tmp_path / "net.feathermodel", **options)

    return load


@pytest.mark.parametrize("name", CASES)
def test_the_original_converters_file_matches_its_case(data, name):
    case = np.load(data / "models/feather" / name / "case.npz")
    results = pvp.nn.load(data / "models/feather" / name / f"{name}.feathermodel").run(case["in:data"])
    assert {f"out:{name}" for name in results} == {key for key in case if key.startswith("out:")}
    for output, result in results.items():
        assert_close(result, case[f"out:{output}"])


@pytest.mark.parametrize("table", [{"table": {"num_output": 2}}, {"moved_table": {"num_output": 2}}, {}])
def test_filter_takes_batches_in_either_layout_or_without_a_table(original, table):
    x = noise(3, 4, 7, 2)
    assert np.array_equal(original(layer("Filter", blob([0, 1, 0, 1]), **table)).run(x)["y"], x[:, [1, 3]])


@pytest.mark.parametrize("slot", ["table", "moved_table"])
@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 0.5, 0, 1], "0s and 1s, but has 0.5 for channel 1"),
        ([1, np.nan, 0, 1], "0s and 1s, but has nan"),
        ([1, 1, 0, 1], "keeps 3 channels, but num_output is 2"),
        ([1, 0, 1], "mask is for 3 channels"),
    ],
)
def test_filter_refuses_a_wrong_mask(original, mask, message, slot):
    with pytest.raises(pvp.nn.ModelError, match=f'layer "y" .*{message}'):
        original(layer("Filter", blob(mask), **{slot: {"num_output": 2}}))


def test_a_users_filter_takes_the_place_of_the_built_in_one(original):
    @pvp.nn.layer("Filter")
    class Last(pvp.nn.Layer):
        num_output: int

        def lower(self, graph, x):
            return x[:, -self.num_output :]

    x = noise(1, 4, 5, 6)
    assert np.array_equal(original(layer("Filter", blob([1, 0, 0, 0])), layers=Last).run(x)["y"], x[:, 3:])


def test_what_the_converter_garbles_is_recovered(original):
    x, kernel, stray = noise(1, 1, 5, 6), noise(2, 3, seed=1), blob(noise(2, 2, 3, 3))
    net = original(
        layer("Convolution", blob(kernel), top="a", table={"kernel_h": 2, "kernel_w": 3, "group": 0}),
        layer("PReLU", blob([0.25], (0, 0, 0, 0)), bottom=["a"], top="b"),
        layer("Scale", stray, bottom=["b", "b"], top="c", table={"axis": 0}),
        layer("Eltwise", stray, bottom=["c", "a"], table={"coeff": []}),
        name="the input layer's name",
        shape=x.shape,
    )
    a = (np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3)) * kernel).sum((4, 5))
    assert_close(net.run({"x": x})["y"], np.where(a < 0, a / 4, a) ** 2 * a)


@pytest.mark.parametrize("type", ["Reshape", "Permute", "Crop", "Power", "DepthwiseConvolution"])
def test_a_layer_whose_parameters_were_dropped_is_refused(original, type):
    with pytest.raises(pvp.nn.ModelError, match=rf"\({type}\).*dropped its parameters"):
        original(layer(type))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (layer("Convolution", blob(noise(4), (1, 2, 3, 4)), table={}), "holds 4 values"),
        (layer("Convolution", table={}), "no weights"),
        (layer("Pooling", table={"pool": 7}), "pool is 7"),
        (layer("ReLU", appendix='{"version": 2}'), "later version"),
        (layer("ReLU", appendix="[1"), "damaged"),
        (layer("Unheard"), "(?s)Unheard.*class Unheard"),
    ],
)
def test_an_inconsistent_layer_is_named(original, bad, message):
    with pytest.raises(pvp.nn.ModelError, match=message):
        original(bad)


@pytest.fixture(scope="module")
def contents():
    first = {"type": "Input", "table": {"name": ["x"], "dim": (1, 2, 5, 6)}}
    layers = [
        layer("Convolution", blob(noise(2, 2, 1, 1)), top="a", table={"kernel_h": 1, "kernel_w": 1}),
        layer("Filter", blob([1, 0]), bottom=["a"], table={"num_output": 1}),
    ]
    return encode({"layer": [first, *layers]}, schema.NET)


def test_a_file_cut_anywhere_is_refused(contents):
    for length in range(len(contents.rstrip(b"\0"))):
        with pytest.raises(pvp.nn.ModelError, match="points to bytes"):
            decode(contents[:length], schema.NET)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_reads_or_is_refused(contents, tmp_path_factory, changes):
    damaged, path = bytearray(contents), tmp_path_factory.getbasetemp() / "damaged.feathermodel"
    for position, byte in changes:
        damaged[position % len(damaged)] = byte
    path.write_bytes(damaged)
    try:
        assert feather.read(path, None, {}, ()).layers
    except pvp.nn.ModelError as error:
        assert str(error)


def test_layers_that_share_one_blob_cannot_multiply_a_file():
    count = 64
    large = layer("ReLU", blob(noise(10_000)))
    contents = bytearray(encode({"layer": [large, *[layer("ReLU")] * count]}, schema.NET))
    words = np.frombuffer(contents, "<u4")
    first = 1 + list(words).index(count + 1)
    words[first : first + count] = words[first] - 4 * np.arange(count)
    with pytest.raises(pvp.nn.ModelError, match="overlap"):
        decode(bytes(contents), schema.NET)
