import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes

import pvp
from pvp.datatypes import ANY, IMAGE, TENSOR, list_of
from pvp.view.pictures import show


def pixels_of(picture):
    return cv2.imdecode(np.frombuffer(picture.png(10_000), np.uint8), cv2.IMREAD_UNCHANGED)


@settings(max_examples=40)
@given(array_shapes(max_dims=4, max_side=7) | array_shapes(max_dims=2, max_side=60))
def test_every_number_of_a_tensor_has_one_pixel_of_its_colour(shape):
    tensor = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    shown = show(tensor, TENSOR)
    if tensor.size <= 8:
        assert shown.text == str(tensor)
        return
    assert shown.range == f"0 to {tensor.size - 1}"
    pixels, found = pixels_of(shown.picture), []
    viridis = (
        cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS).reshape(256, 3).astype(int)
    )
    for y, x in np.ndindex(pixels.shape[:2]):
        place, _, number = shown.picture.probe(x, y).partition("  ")
        assert bool(place) == bool(pixels[y, x, 3])
        if place:
            found.append(int(number))
            assert tensor[tuple(json.loads(place))] == found[-1]
            assert abs(viridis[round(255 * found[-1] / (tensor.size - 1))] - pixels[y, x, :3]).max() < 4
    assert sorted(found) == list(range(tensor.size))


def test_a_deep_image_is_stretched_but_tells_its_own_values():
    shown = show(np.array([[1000, 3000]], np.uint16), IMAGE)
    assert pixels_of(shown.picture).tolist() == [[0, 255]]
    assert (shown.range, shown.picture.probe(1, 0).split()[-1]) == ("1000 to 3000", "3000")


@pytest.mark.parametrize("kind", [ANY, IMAGE, TENSOR, list_of(IMAGE)])
def test_awkward_values_can_all_be_shown(kind):
    grey = np.zeros((3, 5), np.uint8)
    arrays = [np.full((4, 4), np.nan), np.ones((4, 4), bool), np.ones((4, 4, 4), np.float16), grey[:0]]
    arrays += [np.ones((4, 4, 2), np.uint8), np.ones((1, 9000, 1), np.int64), np.array(["a"]), np.array(3.0)]
    found = pvp.Detections([[0, 0, np.nan, 1], [0, 0, 2, 2]], label=["a", "b"], keypoints=np.ones((2, 1, 3)))
    others = [[grey, np.ones((300, 2, 4), np.uint16)], [grey, pvp.SKIP], [], [{}], {1: object()}, None, found]
    for value in [*arrays, *others, pvp.Detections(), pvp.SKIP]:
        shown = show(value, kind, grey)
        assert shown.caption
        if shown.picture:
            assert pixels_of(shown.picture).shape[:2] == (shown.picture.height, shown.picture.width)
            assert shown.picture.probe(0, 0)
