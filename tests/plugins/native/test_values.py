import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from native_plugins import opened

from pvp.detections import Detections
from pvp.errors import PvpError
from pvp.plugins.native.abi import DTYPES
from pvp.values import SKIP, Rect, Size

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.text(st.characters(min_codepoint=1, codec="utf-8")), inner)
    ),
    max_leaves=12,
)


def unary(library, name, kind, result=None):
    return opened(library, name, {"x": kind}, {"y": result or kind})


@pytest.mark.parametrize(
    ("name", "kind", "value", "expected"),
    [
        ("int", "int", np.int16(-7), -7),
        ("float", "float", 3, 3.0),
        ("float", "float", np.float32(0.5), 0.5),
        ("bool", "bool", np.True_, True),
        ("string", "string", "naïve\0 猫 \udcff", "naïve\0 猫 \udcff"),
        ("string", "string", "", ""),
        ("size", "size", (3, 4), Size(3, 4)),
        ("rect", "rect", Rect(-1, 2, 3, 4), Rect(-1, 2, 3, 4)),
        ("floats", "list[float]", [1, 2.5], [1.0, 2.5]),
        ("nested", "list[list[int]]", [[], [1, SKIP, 3]], [[], [1, SKIP, 3]]),
        ("json", "any", {"a": (np.int8(1), Size(1, 2))}, {"a": [1, Size(1, 2)]}),
    ],
)
def test_values_survive_their_cpp_types(values, name, kind, value, expected):
    assert repr(unary(values, f"echo_{name}", kind)(value)) == repr(expected)


@given(JSON_VALUES)
def test_json_survives(values, value):
    assert repr(unary(values, "echo_json", "json")(value)) == repr(value)


@given(hnp.arrays(st.sampled_from(DTYPES), hnp.array_shapes(min_dims=0, max_dims=8, min_side=0, max_side=3)))
def test_tensors_survive_in_any_layout(values, array):
    echo = unary(values, "echo_tensor", "tensor")
    for view in (array, array.T, np.flip(array), array.astype(array.dtype.newbyteorder())):
        result = echo(view)
        assert result.dtype == array.dtype
        np.testing.assert_array_equal(result, view.astype(array.dtype), strict=True)


def test_a_gotten_tensor_is_the_plugins_own(values):
    tensor = np.float32([1, -2])
    assert unary(values, "negate", "tensor")(tensor).tolist() == [-1, 2]
    assert tensor.tolist() == [1, -2]


def test_json_can_be_walked_built_and_given_as_text(values):
    user = {"name": "Ada", "tags": ["a", {"b": None}]}
    assert unary(values, "describe_user", "json")(user) == {"name": "Ada", "tags": [{"b": None}, 2.5, "!"]}
    assert unary(values, "parse", "string", "json")('{"a": [1]}') == {"a": [1]}


@pytest.mark.parametrize("rows", [[], [0], [0, 1, 2]])
def test_detections_keep_columns_that_the_plugin_never_heard_of(values, rows):
    found = Detections(
        [[0, 0, 2, 9], [1, 1, 9, 3], [0, 0, 5, 1]],
        score=[0.1, 0.2, 0.3],
        label=["cat", "dög", "eel"],
        keypoints=np.arange(12).reshape(3, 2, 2),
        track_id=[2**40, 5, 6],
        notes=[{"a": 1}, {"b": [2]}, None],
    )[np.array(rows, int)]
    widths = found.xyxy[:, 2] - found.xyxy[:, 0]
    assert unary(values, "echo_detections", "detections")(found) == found
    assert unary(values, "wide_boxes", "detections")(found) == found.replace(width=widths)[widths > 2]


@pytest.mark.parametrize(
    ("name", "kind", "written", "expected"),
    [
        ("int", "int", "10", 10),
        ("float", "float", 2, 2.0),
        ("float", "float", 1e30, 1e30),
        ("string", "string", "10", "10"),
        ("size", "size", 10, Size(10, 10)),
        ("size", "size", [3, 4], Size(3, 4)),
        ("rect", "rect", [1, 2, 3, 4], Rect(1, 2, 3, 4)),
        ("floats", "list[float]", [3, 4], [3.0, 4.0]),
        ("json", "json", [3, 4], [3, 4]),
    ],
)
def test_a_parameter_without_a_type_is_read_as_the_getter_asks(values, name, kind, written, expected):
    assert repr(opened(values, f"echo_{name}", {}, {"y": kind}, x=written)()) == repr(expected)


def test_a_parameter_is_never_rounded(values):
    with pytest.raises(PvpError, match='"x" is a float, but is read as an int'):
        opened(values, "echo_int", {}, {"y": "int"}, x=10.5)()


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "value", "message"),
    [
        ("echo_int", {"w": "int"}, {"y": "int"}, 1, 'There is no input "x". There are: "w".'),
        ("echo_int", {"x": "string"}, {"y": "int"}, "1", '"x" is a string, but is read as an int.'),
        ("echo_int", {"x": "int"}, {"y": "int"}, 2**31, '"x" is 2147483648, which does not fit int32.'),
        ("echo_int", {"x": "int"}, {"z": "int"}, 1, 'The output "z" was not set. There are: "y".'),
        ("echo_int", {"x": "int"}, {"y": "image"}, 1, '"y" is declared as image, but was set to an int.'),
        ("echo_int", {"x": "int"}, {"y": "int"}, 1.5, 'The input "x" (float) cannot be given'),
        ("echo_json", {"x": "any"}, {"y": "any"}, [object()], "has no form in C"),
        ("echo_image", {"x": "image"}, {"y": "image"}, np.zeros(3), "it has 1 axes, not 2 to 3"),
        ("echo_tensor", {"x": "tensor"}, {"y": "tensor"}, np.zeros(1, complex), "not real numbers"),
        ("echo_floats", {"x": "list[float]"}, {"y": "list[int]"}, [0.5], "was set to a float"),
        ("negate", {"x": "tensor"}, {"y": "tensor"}, np.zeros(1), "holds float64, but is read as float32"),
        ("parse", {"x": "string"}, {"y": "json"}, "{", 'The output "y" is not valid JSON'),
        ("describe_user", {"x": "json"}, {"y": "json"}, {"nom": 1}, '"x" has no "name". There are: "nom".'),
        (
            "short_column",
            {"x": "detections"},
            {"y": "detections"},
            Detections([[0, 0, 1, 1]]),
            'Column "age"',
        ),
    ],
)
def test_a_mistake_names_its_key(values, name, inputs, outputs, value, message):
    with pytest.raises(PvpError) as raised:
        opened(values, name, inputs, outputs)(value)
    assert message in str(raised.value)
