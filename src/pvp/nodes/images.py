"""Operations on images."""

from typing import Annotated, Literal

import cv2
from pydantic import AfterValidator

import pvp


def _positive(size: pvp.Size) -> pvp.Size:
    if min(size) < 1:
        raise ValueError("both sides should be at least 1")
    return size


PositiveSize = Annotated[pvp.Size, AfterValidator(_positive)]


@pvp.node
def blur(image: pvp.Image, *, ksize: PositiveSize = pvp.Size(3, 3)) -> pvp.Image:  # noqa: B008
    """Average each pixel with its neighbours in a box of `ksize`."""
    return cv2.blur(image, ksize)


@pvp.node
def canny(
    image: pvp.Image,
    *,
    threshold1: float = 100,
    threshold2: float = 200,
    aperture: Literal[3, 5, 7] = 3,
    l2_gradient: bool = False,
) -> pvp.Image:
    """Find edges, as a grey image of 0 and 255.

    A gradient above the larger threshold starts an edge, and one above the smaller continues it.
    """
    if image.dtype != "uint8":
        raise pvp.PvpError(f"canny needs an 8-bit image, but got {image.dtype}.")
    return cv2.Canny(image, threshold1, threshold2, apertureSize=aperture, L2gradient=l2_gradient)
