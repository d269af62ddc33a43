from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from numpy.typing import NDArray
from pipelines import call, column, load, problems, results, source

import pvp
from pvp.plugins.contract import Declared
from pvp.plugins.python import describe

N = source("n", "int", 4)

type Mask = pvp.Image
type Masks = list[Mask] | None
type Tree = int | list[Tree]
type Box = pvp.Size
type Second[A, B] = list[B] | None


@pytest.mark.parametrize(
    ("annotation", "name", "kind"),
    [
        (pvp.Image, "image", "image"),
        (pvp.Image | pvp.Skip, "image", "image"),
        (pvp.Detections | None, "detections", "detections"),
        (pvp.Size, "size", "size"),
        (list[pvp.Image], "list", "list[image]"),
        (dict[str, int], "json", "json"),
        (dict[str, pvp.Image], "value", "any"),
        (NDArray[np.uint8], "array", "array"),
        (set, "value", "any"),
        (Mask, "image", "image"),
        (Masks, "list", "list[image]"),
        (Tree, "value", "any"),
        (Second[int, Mask], "list", "list[image]"),
    ],
)
def test_a_lone_output_is_named_after_its_type(annotation, name, kind):
    def function() -> annotation: ...

    (port,) = describe("f", function, Declared()).outputs
    assert (port.name, str(port.type)) == (name, kind)


def test_annotations_may_name_aliases_and_what_is_defined_later():
    @pvp.node
    def area(n: int, *, box: Box) -> Later:
        return Later(n * box.width * box.height)

    class Later(NamedTuple):
        total: int

    assert column(load([N, call("area", area, params={"box": 3})], "n -> area"), "area.total") == [36]


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, 2.5, "should be int, but is the float 2.5"),
        (pvp.Image, None, "Return pvp.SKIP"),
        (pvp.Image, np.zeros(3), "array of shape (3,)"),
        (list[int], [1, "2"], "should be list[int]"),
        (NamedTuple("Pair", [("a", int), ("b", int)]), 1, "has 2 outputs"),
    ],
)
def test_an_output_of_the_wrong_type_fails_the_item(annotation, value, message):
    def function() -> annotation:
        return value

    assert message in results(load([call("f", function)]))[0].error.message


def test_any_object_passes_between_python_nodes_and_numpy_numbers_become_plain():
    def make(x: int) -> set:
        return {x}

    def total(things) -> int:
        return np.sum(list(things))

    (value,) = column(load([N, call("m", make), call("t", total)], "n -> m -> t"), "t.int")
    assert (value, type(value)) == (4, int)


def test_parameters_take_any_type_that_pydantic_can_check():
    @dataclass
    class Line:
        start: tuple[int, int]

    def function(*, line: Line, sizes: list[pvp.Size] | None = None) -> str:
        return f"{line.start} {sizes[0].height}"

    node = call("f", function, params={"line": {"start": [1, "2"]}, "sizes": [3]})
    assert column(load([node]), "f.string") == ["(1, 2) 3"]


def test_the_config_may_name_the_parts_of_a_plain_tuple():
    def halves(x: int) -> tuple[int, int]:
        return divmod(x, 3)

    (result,) = results(load([N, call("h", halves, output={"whole": "int", "rest": "int"})], "n -> h"))
    assert dict(result) == {"h.whole": 1, "h.rest": 1}


def test_sys_exit_in_a_node_fails_only_the_item():
    def quits(x: int) -> int:
        raise SystemExit(3)

    assert results(load([N, call("q", quits)], "n -> q"))[0].error.message == "SystemExit: 3"


def area(data: pvp.DataBucket, params: pvp.Params) -> pvp.DataBucket:
    size = params.get_opencv_size("size")
    data.set_int("area", size.width * size.height * data.get_int("times"))
    return data


@pytest.mark.parametrize("size", [10, "10", [20, 5], "4x25"])
def test_the_universal_shape_converts_what_its_getters_read(size):
    node = call("a", area, data={"times": "int"}, output={"area": "int"}, params={"size": size})
    assert column(load([N, node], "n -> a"), "a.area") == [400]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": {"time": "int"}}, 'no "times" in DataBucket. Did you mean "time"?'),
        ({"output": {"volume": "int"}}, 'left its output "volume" unset'),
        ({"params": {"size": 1.5}}, '"size" was read as size'),
    ],
)
def test_the_universal_shape_names_its_mistakes(change, message):
    node = call("a", area, data={"times": "int"}, output={"area": "int"}, params={"size": 1}) | change
    assert message in results(load([N, node], "n -> a"))[0].error.message


def test_the_universal_shape_needs_its_ports_in_the_config():
    assert "does not describe its own ports" in problems([N, call("a", area)], "n -> a")[0]


def test_a_reserved_parameter_name_is_refused():
    def function(*, source: int = 0) -> int: ...

    assert 'No parameter may be called "source"' in problems([call("f", function)])[0]


def test_an_opencv_function_is_a_node_and_does_not_hide_the_built_in_of_its_name():
    image = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    ports = {"data": {"src": "image"}, "output": {"dst": "image"}}
    median = call("m", {"library": "cv2", "name": "medianBlur"}, params={"ksize": 3}, **ports)
    (got,) = column(
        load([source("i", "image"), median, call("b", "blur")], "i -> m -> b"), "b.image", {"i": image}
    )
    np.testing.assert_array_equal(got, cv2.blur(cv2.medianBlur(image, 3), (3, 3)))


def test_a_library_imports_its_neighbours_and_is_read_again_on_each_load(tmp_path):
    (tmp_path / "neighbour_of_lib.py").write_text("BASE = 10")
    for step in (1, 2):
        text = f"from neighbour_of_lib import BASE\ndef f() -> int: return BASE + {step}"
        (tmp_path / "lib.py").write_text(text)
        assert column(load([call("f", {"library": tmp_path / "lib.py", "name": "f"})]), "f.int") == [
            10 + step
        ]
