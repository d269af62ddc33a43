import numpy as np
import pytest
from caffe_cases import CASES
from flatbuffers import encode as wire
from flatbuffers import number_types, packer
from flatbuffers.table import Table
from model_files import assert_close, caffe_input, caffe_layer, noise, write_caffe

import pvp.nn
from pvp.nn.formats.feather import schema
from pvp.nn.formats.feather.flatbuffer import decode, encode
from pvp.nn.loading import read_model
from pvp.nn.net import Net, Reference

X = caffe_input("x", (1, 4, 6, 7))
# Types that the layout has a table for. It has no place for a fork's fields, or a blob's true shape.
FORK_FIELDS = ("ceil_mode", "round_mode", "scale_bias", "use_global_stats", "num_axes")
IN_LAYOUT = [
    name
    for name, case in CASES.items()
    if case.type in schema.BLOCKS
    and not any(field in case.parameters for field in FORK_FIELDS)
    and all(len(x if isinstance(x, tuple) else x.shape) == 4 for x in case.inputs)
]


def run(inputs, *files, **options):
    return Net(read_model(*files, **options), Reference()).run(inputs)


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)


@pytest.mark.parametrize("name", CASES)
def test_every_layer_survives_the_round_trip(name, tmp_path):
    files, inputs = CASES[name].write(tmp_path)
    written = pvp.nn.convert(*files, to=tmp_path / "net.feathermodel").path
    assert_same(run(inputs, written), run(inputs, *files))


@pytest.mark.parametrize("name", IN_LAYOUT)
def test_the_original_fields_say_the_same_without_the_appendix(name, tmp_path):
    files, inputs = CASES[name].write(tmp_path)
    written = pvp.nn.convert(*files, to=tmp_path / "net.feathermodel").path
    net = decode(written.read_bytes(), schema.NET)
    for layer in net["layer"]:
        del layer["appendix"]
    written.write_bytes(encode(net, schema.NET))
    for top, expected in run(inputs, *files).items():
        assert_close(run(inputs, written)[top], expected)


def test_every_real_caffe_model_survives_the_round_trip(data, tmp_path, pytestconfig):
    layers = [pytestconfig.rootpath / "examples/layers/waifu2x.py"]
    folders = sorted((data / "models/caffe").iterdir())
    assert len(folders) >= 11
    for folder in folders:
        files = [*folder.glob("*.prototxt"), *folder.glob("*.caffemodel")]
        case = np.load(folder / "case.npz")
        inputs = {key[3:]: case[key] for key in case if key.startswith("in:")}
        written = pvp.nn.convert(*files, to=tmp_path / "net.feathermodel", layers=layers).path
        assert_same(run(inputs, written, layers=layers), run(inputs, *files, layers=layers))


def layers_by_the_library(path):
    """What FeatherCNN reads of each layer, through the flatbuffers package and no schema of ours."""
    contents = path.read_bytes()

    def items(table, slot):
        offset = table.Offset(4 + 2 * slot)
        return [table.Vector(offset) + 4 * i for i in range(table.VectorLen(offset))] if offset else []

    def children(table, slot):
        return [Table(contents, table.Indirect(position)) for position in items(table, slot)]

    def words(table, slots):
        return [table.GetSlot(4 + 2 * slot, 0, number_types.Int32Flags) for slot in slots]

    def fields(layer, slot, slots):
        offset = layer.Offset(4 + 2 * slot)
        return offset and words(Table(contents, layer.Indirect(layer.Pos + offset)), slots)

    return [
        {
            "name and type": [layer.String(layer.Pos + layer.Offset(entry)) for entry in (4, 6)],
            "wiring": [[layer.String(position) for position in items(layer, slot)] for slot in (2, 3)],
            "blobs": [
                (
                    words(blob, range(1, 5)),
                    blob.GetVectorAsNumpy(number_types.Float32Flags, blob.Offset(4)).tobytes(),
                )
                for blob in children(layer, 4)
            ],
            "convolution": fields(layer, 10, range(6, 13)),
            "pooling": fields(layer, 23, range(8)),
            "filter": fields(layer, 34, [0]),
        }
        for layer in children(Table(contents, wire.Get(packer.uoffset, contents, 0)), 3)
    ]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("feather/filter", "filter"),
        ("caffe/mtcnn_det2", "mtcnn_det2"),
        ("caffe/hyperlpr_char", "hyperlpr_char"),
    ],
)
def test_the_file_holds_what_the_original_converter_wrote(data, tmp_path, source, name):
    folder = data / "models" / source
    ours = pvp.nn.convert(
        *folder.glob("*.prototxt"), *folder.glob("*.caffemodel"), to=tmp_path / "a.feathermodel"
    )
    theirs = layers_by_the_library(data / "models/feather" / name / f"{name}.feathermodel")
    for layer in theirs:
        if layer["name and type"][1] in (b"ReLU", b"Pooling", b"Softmax", b"Flatten"):
            layer["blobs"] = []  # Strays.
    assert layers_by_the_library(ours.path) == theirs


def test_a_users_parameters_and_blobs_are_kept_and_names_stay_caffes(tmp_path):
    @pvp.nn.layer("Mine")
    class Mine(pvp.nn.Layer):
        label: str
        steps: list[float]
        inner: dict

        def init(self, weights):
            assert (self.label, self.inner, weights[0].shape) == ("é", {"mode": "FAST"}, (4, 1, 1))
            self.gain = weights[0]

        def lower(self, graph, x):
            return x * self.gain + sum(self.steps)

    block = 'mine_param { label: "é" steps: 0.1 steps: 2 inner { mode: FAST } }'
    text = X + caffe_layer("Mine", block) + caffe_layer("ReLU", bottoms="y", name="x")
    files, x = write_caffe(tmp_path, text, {"y": [noise(4, 1, 1)]}), noise(2, 4, 3, 3)
    first = pvp.nn.convert(*files, to=tmp_path / "a.feathermodel", layers=Mine).path
    second = pvp.nn.convert(first, to=tmp_path / "b.feathermodel", layers=Mine).path
    assert first.read_bytes() == second.read_bytes()
    assert_same(run(x, second, layers=Mine), run(x, *files, layers=Mine))
    assert layers_by_the_library(first)[2]["wiring"] == [[b"y"], [b"x_"]]


def test_outputs_cut_the_net(tmp_path):
    text = X + caffe_layer("TanH") + caffe_layer("AbsVal", "", "y", "z") + caffe_layer("Odd", "", "z", "end")
    written = pvp.nn.convert(*write_caffe(tmp_path, text), to=tmp_path / "a.feathermodel", outputs=["z", "y"])
    assert pvp.nn.load(written.path).outputs == ("z", "y")


def conv(fields, *shape):
    return caffe_layer("Convolution", f"convolution_param {{ bias_term: false {fields} }}"), [noise(*shape)]


def pool(fields):
    return caffe_layer("Pooling", f"pooling_param {{ {fields} }}"), None


@pytest.mark.parametrize(
    ("layers", "blobs", "note"),
    [
        (*conv("num_output: 2 kernel_size: 3", 2, 4, 3, 3), None),
        (*conv("num_output: 2 kernel_size: 2 dilation: 2", 2, 4, 2, 2), "ignores dilation"),
        (*conv("num_output: 2 kernel_size: 1 group: 2", 2, 2, 1, 1), "one channel in each group"),
        (*conv("num_output: 4 kernel_size: 3 group: 4", 4, 1, 3, 3), "unset memory"),
        (*conv("num_output: 4 kernel_size: 3 group: 4 pad: 1", 4, 1, 3, 3), None),
        (*pool("kernel_size: 3 stride: 2"), None),
        (*pool("kernel_size: 2 stride: 2 pad: 1"), "rounds a pooled size up"),
        (*pool("pool: AVE kernel_size: 3 pad: 1"), "divides an average"),
        (*pool("pool: AVE kernel_size: 3 stride: 2"), "divides an average"),
        (*pool("pool: AVE kernel_size: 2 stride: 2"), None),
        (caffe_layer("ReLU", "relu_param { negative_slope: 0.1 }"), None, "negative_slope"),
        (caffe_layer("Softmax"), None, "whole blob"),
        (caffe_layer("Eltwise", "eltwise_param { operation: MAX }", "x x"), None, "plain sum"),
        (caffe_layer("Concat", "concat_param { axis: 2 }", "x x"), None, "only along channels"),
        (
            caffe_layer("BatchNorm", "batch_norm_param { eps: 0.001 }"),
            [np.ones(4), np.ones(4), np.ones(1)],
            "eps",
        ),
        (caffe_layer("TanH"), None, "has no TanH layer"),
        (caffe_layer("ReLU") + caffe_layer("ReLU", "", "y", name="again"), None, 'under the name "again"'),
        (
            caffe_layer("Eltwise", "", "x x")
            + caffe_layer("ReLU", "", "y", "z")
            + caffe_layer("LRN", "", "y", "w"),
            None,
            "other readers",
        ),
    ],
)
def test_it_says_where_the_original_runtime_differs(tmp_path, layers, blobs, note):
    files = write_caffe(tmp_path, X + layers, blobs and {"y": blobs})
    notes = pvp.nn.convert(*files, to=tmp_path / "a.feathermodel").notes
    assert [note in each for each in notes] == [True] if note else notes == []
