import gc

import cv2
import numpy as np
import pytest
from native_plugins import opened

from pvp.errors import PvpError

PHOTO = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def node(mats, name, kind="image", **params):
    return opened(mats, f"mat_{name}", {"x": kind}, {"y": kind, "address": "int"}, **params)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("image", [PHOTO, PHOTO[..., 0], PHOTO[1:5, 2:7], PHOTO[:1, :1]])
def test_images_survive(mats, dtype, image):
    image = image.astype(dtype, copy=False)
    np.testing.assert_array_equal(node(mats, "echo")(image)[0], image, strict=True)


def test_a_tensor_is_a_mat_of_as_many_axes(mats):
    tensor = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    np.testing.assert_array_equal(node(mats, "echo", "tensor")(tensor)[0], tensor, strict=True)


def test_a_mat_that_nothing_else_holds_is_adopted_and_outlives_its_node(mats):
    result, address = node(mats, "echo")(PHOTO)
    assert result.ctypes.data == address != PHOTO.ctypes.data
    corner = result[2:, 2:]
    del result
    gc.collect()
    node(mats, "in_place")(PHOTO)
    np.testing.assert_array_equal(corner, PHOTO[2:, 2:])


def test_a_view_is_no_copy_until_it_is_an_output(mats):
    result, address = node(mats, "view")(PHOTO)
    assert address == PHOTO.ctypes.data != result.ctypes.data
    np.testing.assert_array_equal(result, PHOTO)


def test_changing_a_mat_spoils_no_other_branch(mats):
    image = PHOTO.copy()
    assert (node(mats, "in_place")(image)[0] == 7).all()
    np.testing.assert_array_equal(image, PHOTO)


def test_reusing_a_mat_spoils_no_earlier_output(mats):
    reused = node(mats, "reused")
    np.testing.assert_array_equal([reused(PHOTO)[0], reused(~PHOTO)[0]], [PHOTO, ~PHOTO])


def test_a_kept_mat_outlives_its_input(mats):
    previous = node(mats, "previous")
    results = [previous(np.full((2, 2), number, np.uint8))[0] for number in range(4)]
    assert [result[0, 0] for result in results] == [0, 0, 1, 2]


def test_mats_over_the_stack_regions_and_empty_mats(mats):
    assert node(mats, "on_stack")(PHOTO)[0].tolist() == [[1, 2], [3, 4]]
    np.testing.assert_array_equal(node(mats, "crop", region=[1, 2, 3, 4])(PHOTO)[0], PHOTO[2:6, 1:4])
    assert node(mats, "empty")(PHOTO)[0].shape == (0, 0)


def test_one_mat_in_two_outputs_is_two_arrays(mats):
    first, second = opened(mats, "mat_twice", {"x": "image"}, {"y": "list[image]"})(PHOTO)
    assert not np.shares_memory(first, second)
    np.testing.assert_array_equal([first, second], [PHOTO, PHOTO])


@pytest.mark.parametrize("kernel", [[[0, -1, 0], [-1, 5, -1], [0, -1, 0]], [[0.5, 0, 1.5]]])
def test_a_parameter_can_be_a_mat(mats, kernel):
    image = PHOTO.astype(np.float32)
    expected = cv2.filter2D(image, -1, np.float32(kernel))
    np.testing.assert_array_equal(node(mats, "filter", kernel=kernel)(image)[0], expected)


def test_an_opencv_exception_is_an_error(mats):
    with pytest.raises(PvpError, match="Assertion failed"):
        node(mats, "blur", ksize=0)(PHOTO)
